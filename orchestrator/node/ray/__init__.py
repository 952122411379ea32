"""Starts Ray on a node, and runs functions on its nodes."""
