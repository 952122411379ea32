"""A cluster's jobs, under Ray or as one command on each node."""
