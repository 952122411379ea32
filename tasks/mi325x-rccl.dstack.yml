# Written by clusterctl. It also works with `dstack apply -f tasks/mi325x-rccl.dstack.yml`.
type: task
name: mi325x-rccl
nodes: 2
fleets:
  - mi325x
stop_criteria: master-done

# clusterctl pulls this on the hosts first, and gives dstack a local name for that digest.
# With `user` and a CPU architecture given, dstack need not ask the image's registry.
image: rocm/dev-ubuntu-24.04:7.0.2-complete
user: root

# By default dstack asks for 100 GB of disk, free when the host was registered.
resources:
  cpu: x86:2..
  gpu: MI325X:8
  disk: 1GB..

# Each node finds its NCCL_IB_HCA, NCCL_IB_GID_INDEX, NCCL_SOCKET_IFNAME and LD_PRELOAD
# when it starts. To set one here instead, also list its name in CLUSTERCTL_KEEP.
env:
  RCCL_TESTS_CACHE: /var/cache/clusterctl/rccl-tests/21dec3d3be405642

# The host's RDMA provider library and RCCL settings are read under /mnt/host.
volumes:
  - /usr/local/lib:/mnt/host/usr/local/lib
  - /var/cache/clusterctl:/var/cache/clusterctl

# Runs all_reduce_perf on every GPU. Node 0 starts mpirun once all nodes are ready.
files:
  - clusterctl_node/mi325x-rccl:/opt/clusterctl/clusterctl_node
working_dir: /opt/clusterctl
commands:
  - exec python3 -m clusterctl_node.rccl.main --commit 40b1b17901370a7880d4a56854b5361c89f8d324 --gpu-target gfx942 --time-limit 300 --hold-while /var/cache/clusterctl/mi325x-rccl.lease -- -b 8M -e 8G -f 2 -g 1 -w 5 -n 20 -c 1

# Tells clusterctl whether a task that is already running is this one.
tags:
  clusterctl_fit: e517de2b7e1d8ff0
# clusterctl-seal v1 0c8b45f49a1159e6
