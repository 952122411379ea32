"""Holds a node's container for a trainer without Ray, and runs its jobs."""
