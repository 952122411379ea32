"""The supervisor: a process for each run that sends its job, watches it and brings it back."""
