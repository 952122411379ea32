# Written by clusterctl. It also works with `dstack apply -f tasks/amd-fleet-ray.dstack.yml`.
type: task
name: amd-fleet-ray
nodes: 2
fleets:
  - amd-fleet
ports:
  - 8265

# With `user` and a CPU architecture given, dstack need not ask the image's registry.
image: lab/scripted:1
user: root
resources:
  cpu: x86:2..
  gpu: MI325X:1
  shm_size: 128GB

# Each node finds its NCCL_IB_HCA, NCCL_IB_GID_INDEX, NCCL_SOCKET_IFNAME and LD_PRELOAD
# when it starts. To set one here instead, also list its name in CLUSTERCTL_KEEP.
env:
  NCCL_DEBUG: WARN
  PYTHONUNBUFFERED: '1'
  RAY_EXPERIMENTAL_NOSET_HIP_VISIBLE_DEVICES: '1'
  RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES: '1'
  RAY_DEDUP_LOGS: '0'
  HF_HOME: /var/cache/clusterctl/huggingface
  GPU_MAX_HW_QUEUES: '2'
  TORCH_NCCL_HIGH_PRIORITY: '1'
  TOKENIZERS_PARALLELISM: 'false'
  RAY_AUTH_TOKEN: ${{ secrets.clusterctl_amd_fleet__RAY_AUTH_TOKEN }}

# The host's RDMA provider library is preloaded from under /mnt/host.
volumes:
  - /usr/local/lib:/mnt/host/usr/local/lib
  - /checkpoints:/checkpoints
  - /var/cache/clusterctl:/var/cache/clusterctl

# Sets up the fabric on each node, then runs `ray start --block` there.
files:
  - clusterctl_node:/opt/clusterctl/clusterctl_node
working_dir: /opt/clusterctl
commands:
  - exec python3 -m clusterctl_node.ray_node --port 6379 --dashboard-host 127.0.0.1 --dashboard-port 8265 --disable-usage-stats --block

# Tells clusterctl whether a task that is already running is this one.
tags:
  clusterctl_fit: 1294ed66d6ab6e24
# clusterctl-seal v1 0df017788f177656
