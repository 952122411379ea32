"""Hosts in, a checked cluster out: inspection, the fabric check, images and dstack's tasks."""
