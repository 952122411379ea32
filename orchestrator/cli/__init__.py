"""Each command parses its flags, calls its module in `commands/` and prints the result.

Workflows are imported inside the commands, which keeps `--help` quick.
"""
