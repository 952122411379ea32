"""Runs VeOmni's text trainer."""
