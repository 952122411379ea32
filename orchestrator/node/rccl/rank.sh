#!/bin/sh
# mpirun starts this for every rank. A remote rank arrives through ssh with none of the task's
# environment, and hosts differ, so each rank loads what its own node wrote.
# usage: rank.sh RUN_NAME all|ADDRESS=NIC,... ARGUMENT...
# An ssh login lowers the limit on open files again.
ulimit -Sn "$(ulimit -Hn)"
. /run/clusterctl/rank.env
# RCCL's log names the transport. It goes to files, so that it cannot tear table rows.
export NCCL_DEBUG_FILE="/run/clusterctl/$1.%p.log"
IFS=,
for choice in $2; do
    if [ "${choice%%=*}" = "$NODE_ADDRESS" ]; then export NCCL_IB_HCA="=${choice#*=}"; fi
done
shift 2
exec "$ALL_REDUCE_PERF" "$@"
