version: 1
name: veomni-qwen3-sft
description: Supervised fine-tuning of Qwen3-8B-Base on Tulu 3 with VeOmni, FSDP2
framework: veomni

image: amdagi/veomni:rocm7.14_torch2.12_py3.12
framework_version: rocm7.14
gpu_targets: [gfx942, gfx950]
source:
  repository: https://github.com/ByteDance-Seed/VeOmni.git
  commit: d9774494f5d8042321386c65c9406e732a271501

model: Qwen/Qwen3-8B-Base
data: allenai/tulu-3-sft-mixture
# As in VeOmni's own example. Data of your own is used whole.
max_rows: 2000

env:
  MIOPEN_DEBUG_FORCE_IMMED_MODE_FALLBACK: "1"
  FLA_TILELANG: "0"
  TOKENIZERS_PARALLELISM: "false"
  TORCH_NCCL_AVOID_RECORD_STREAMS: "1"

# On top of VeOmni's configs/text/qwen3.yaml. clusterctl adds the model, the data and the
# checkpoint folder, and raises the batch to a multiple of the GPU count.
overrides:
  - --train.global_batch_size 8 --train.micro_batch_size 1
  - --train.optimizer.lr 1e-4 --train.num_train_epochs 3
  # Rows are packed into sequences of this length. An epoch lasts until each has been trained.
  - --data.max_seq_len 2048
  - --train.checkpoint.save_steps 100
  # The export refuses this image's torch 2.12. `clusterctl export` converts a checkpoint.
  - --train.checkpoint.save_hf_weights false

local_overrides:
  - --train.global_batch_size 2 --data.max_seq_len 256
  - --train.optimizer.lr 2e-3 --train.num_train_epochs 2
