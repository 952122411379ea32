"""SSH to the hosts, and calls of `node/` there."""
