"""The keeper, which prunes, mirrors and restores a run's checkpoints beside its job."""
