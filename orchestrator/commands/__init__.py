"""What each command does, as its steps in order. Progress goes to the `orchestrator` logger."""
