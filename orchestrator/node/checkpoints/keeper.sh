#!/bin/sh
# Starts main.py for a caller that arrives through ssh, with none of the task's environment.
python=$(cat /run/clusterctl/python) || exit
cd "$(dirname "$0")/../.." && exec "$python" -m clusterctl_node.checkpoints.main "$@"
