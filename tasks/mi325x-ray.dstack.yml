# Written by clusterctl. It also works with `dstack apply -f tasks/mi325x-ray.dstack.yml`.
type: task
name: mi325x-ray
nodes: 2
fleets:
  - mi325x
ports:
  - 8265

# clusterctl pulls this on the hosts first, and gives dstack a local name for that digest.
# With `user` and a CPU architecture given, dstack need not ask the image's registry.
image: rocm/verl:verl-0.7.1.amd0_rocm7.0.2_ubuntu22.04_py3.12_vllm0.20.2
user: root

# By default dstack asks for 100 GB of disk, free when the host was registered.
resources:
  cpu: x86:2..
  gpu: MI325X:8
  disk: 1GB..

# Each node finds its NCCL_IB_HCA, NCCL_IB_GID_INDEX, NCCL_SOCKET_IFNAME and LD_PRELOAD
# when it starts. To set one here instead, also list its name in CLUSTERCTL_KEEP.
env:
  NCCL_DEBUG: WARN
  PYTHONUNBUFFERED: '1'
  RAY_EXPERIMENTAL_NOSET_HIP_VISIBLE_DEVICES: '1'
  RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES: '1'
  RAY_DEDUP_LOGS: '0'
  RAY_process_group_cleanup_enabled: 'true'
  HF_HOME: /var/cache/clusterctl/huggingface
  GPU_MAX_HW_QUEUES: '2'
  TORCH_NCCL_HIGH_PRIORITY: '1'
  TOKENIZERS_PARALLELISM: 'false'
  RAY_AUTH_TOKEN: ${{ secrets.clusterctl_mi325x__RAY_AUTH_TOKEN }}
  HF_TOKEN: ${{ secrets.clusterctl_mi325x__HF_TOKEN }}

# The host's RDMA provider library and RCCL settings are read under /mnt/host.
volumes:
  - /usr/local/lib:/mnt/host/usr/local/lib
  - /checkpoints:/checkpoints
  - /var/cache/clusterctl:/var/cache/clusterctl

# Sets up the fabric on each node, then runs `ray start --block` there.
files:
  - clusterctl_node/mi325x-ray:/opt/clusterctl/clusterctl_node
working_dir: /opt/clusterctl
commands:
  - exec python3 -m clusterctl_node.ray.start --port 6379 --dashboard-host 127.0.0.1 --dashboard-port 8265 --disable-usage-stats --block

# Tells clusterctl whether a task that is already running is this one.
tags:
  clusterctl_fit: 53ff71aa27228b4b
# clusterctl-seal v1 582b6e926a468a00
