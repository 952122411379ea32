"""Each command parses its flags, calls `api/` and prints the result.

The API is imported inside the commands, which keeps `--help` quick.
"""
