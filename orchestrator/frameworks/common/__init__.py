"""What several trainers have in common."""
