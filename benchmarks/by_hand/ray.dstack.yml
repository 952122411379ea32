type: task
name: ray
nodes: 2
image: lab/scripted:1
user: root
resources: {cpu: "x86:2..", gpu: "MI325X:1", disk: "1GB.."}
ports: [8265]
volumes: ["/usr/local/lib:/mnt/host/usr/local/lib", "/checkpoints:/checkpoints", "/shared:/shared"]
env: [RAY_AUTH_MODE=disabled, PYTHONUNBUFFERED=1, NCCL_IB_HCA==bnxt_re0, NCCL_IB_GID_INDEX=3]
commands:
  - unset ROCR_VISIBLE_DEVICES
  - export LD_PRELOAD=$(echo /mnt/host/usr/local/lib/libbnxt_re-rdmav*.so)
  - python3 -c "import pandas; pandas.read_json('/shared/problems.jsonl', lines=True).to_parquet('/mnt/train.parquet')"
  - python3 -c "import transformers; transformers.AutoModelForCausalLM.from_pretrained('/shared/tiny-model')"
  - |
    role="--address=$DSTACK_MASTER_NODE_IP:6379"
    [ $DSTACK_NODE_RANK != 0 ] || role="--head --port=6379 --disable-usage-stats"
    exec ray start $role --num-gpus=1 --min-worker-port=11000 --max-worker-port=19999 --block
