"""What lets verl train on a CPU, for `--local`."""
