"""Helpers that know nothing of clusters or training."""
