"""Programs that run in a job's image, in a container of their own with no GPU."""
