#!/bin/sh
# Starts measure.py for a caller that arrives through ssh, with none of the task's environment.
# An ssh login lowers the limit on open files again.
ulimit -Sn "$(ulimit -Hn)"
. /run/clusterctl/rank.env
cd "$(dirname "$0")/../.." && exec "$NODE_PYTHON" -m clusterctl_node.rccl.measure "$@"
