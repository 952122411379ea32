type: task
name: rccl
nodes: 2
startup_order: workers-first
stop_criteria: master-done
image: lab/rccl:1
user: root
resources: {cpu: "x86:2..", gpu: "MI325X:1", disk: "1GB.."}
volumes: ["/usr/local/lib:/mnt/host/usr/local/lib"]
env: [NCCL_DEBUG=INFO, NCCL_NET=IB, NCCL_IB_HCA==bnxt_re0, NCCL_IB_GID_INDEX=3]
commands:
  - export LD_PRELOAD=$(echo /mnt/host/usr/local/lib/libbnxt_re-rdmav*.so)
  - cp -R /opt/lab/image/rccl-tests /mnt/source && cd /mnt/source
  - make MPI=1 MPI_HOME=/usr/lib/x86_64-linux-gnu/openmpi GPU_TARGETS=gfx942
  - |
    set -e
    [ $DSTACK_NODE_RANK = 0 ] || sleep infinity
    for node in $DSTACK_NODES_IPS; do
      until ssh -p 10022 -n $node test -x $PWD/build/all_reduce_perf; do sleep 1; done
    done
    mpirun --allow-run-as-root --hostfile $DSTACK_MPI_HOSTFILE -n $DSTACK_GPUS_NUM --bind-to none \
      --mca btl ^openib,uct,ofi --mca pml ob1 --mca plm_rsh_args "-p 10022" \
      --mca btl_tcp_if_include 10.231.0.0/24 --mca oob_tcp_if_include 10.231.0.0/24 \
      -x PATH -x PYTHONPATH -x LD_PRELOAD -x NCCL_DEBUG -x NCCL_NET -x NCCL_IB_HCA \
      -x NCCL_IB_GID_INDEX -x NCCL_SOCKET_IFNAME=ens41np0 -x HSA_NO_SCRATCH_RECLAIM=1 \
      build/all_reduce_perf -b 8M -e 8G -f 2 -g 1 -w 5 -n 20 -c 1
