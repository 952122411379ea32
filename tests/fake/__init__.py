"""A fleet in memory: dstack, the hosts and Ray under a virtual clock. `world.py` joins them."""
