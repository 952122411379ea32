"""What commands and supervisors both know of a run: its checkpoints, progress and process."""
