"""Reads each trainer's log and checkpoint folder, here and beside the job alike.

A trainer's module has `find_checkpoints` and `step_reader`.
"""
