"""The fabric check: builds all_reduce_perf and runs it under mpirun."""
