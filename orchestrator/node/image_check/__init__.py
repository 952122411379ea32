"""The job that tries an all-reduce and times each GPU in the training image."""
