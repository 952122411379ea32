"""What a release promised: its interface, and the state that it stored."""

from pathlib import Path

RELEASE = "eca3bda"
CAPTURED = Path(__file__).with_name(RELEASE)
# Stands for the folder that held the user's home and working folder.
ROOT = "/captured"
