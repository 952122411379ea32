#!/bin/sh
# Starts spmd/jobs.py for a caller that arrives through ssh, with none of the task's environment.
# Containers that an earlier release started have it at this path too, so it cannot move.
# An ssh login lowers the limit on open files again.
ulimit -Sn "$(ulimit -Hn)"
python=$(cat /run/clusterctl/python) || exit
cd "$(dirname "$0")/.." && exec "$python" -m clusterctl_node.spmd.jobs "$@"
