"""Seeded schedules of faults, under which the real supervisor and keeper must lose no work."""
