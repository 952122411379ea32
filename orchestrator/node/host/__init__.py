"""Reads and looks after a host. Most of it is called over SSH, outside any container."""
