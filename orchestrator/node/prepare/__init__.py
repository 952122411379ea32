"""The job that readies the nodes with a trainer's code, model and data."""
