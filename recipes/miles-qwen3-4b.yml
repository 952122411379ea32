version: 1
name: miles-qwen3-4b
description: GRPO on DAPO-Math with Miles, Qwen3-4B, evaluated on AIME 2024
framework: miles

# Later builds for gfx942 take a flash-attn that was compiled for another GPU and another torch.
image:
  gfx942: rocm/sgl-dev:miles-rocm700-mi30x-20260708
  gfx950: rocm/sgl-dev:miles-rocm720-mi35x-20260803
# Main on the day of the newer image. The older one's own copy lacks a fix for the conversion.
# With another image, `source: null` uses that image's own copy.
source:
  repository: https://github.com/radixark/miles.git
  commit: 5400905d59d4c03ed7a8fd559b287e4337ff3897
# What Miles's own CI adds to the older image.
pip: [blake3, polars, xxhash, zstandard]

model: Qwen/Qwen3-4B
data: zhuzilin/dapo-math-17k
eval_data: zhuzilin/aime-2024

env:
  CUDA_DEVICE_MAX_CONNECTIONS: "1"
  NCCL_NVLS_ENABLE: "0"

# clusterctl adds the model and its architecture, the data, the cluster's size and the checkpoint
# folder. See docs/slime.md.
overrides:
  # Rollout
  - --num-rollout 3000 --save-interval 20
  - --rollout-batch-size 32 --n-samples-per-prompt 8 --global-batch-size 256 --balance-data
  - --apply-chat-template --rollout-shuffle
  - --rollout-max-response-len 8192 --rollout-temperature 1
  - --colocate --rollout-num-gpus-per-engine 2 --sglang-mem-fraction-static 0.7
  # Reward: 1 if the last \boxed{} of a response equals the label, whether the model thinks or not
  - --rm-type math
  # Evaluation
  - --eval-interval 20 --n-samples-per-eval-prompt 16 --eval-max-response-len 16384 --eval-top-p 1
  # GRPO
  - --advantage-estimator grpo --eps-clip 0.2 --eps-clip-high 0.28 --entropy-coef 0.00
  - --use-kl-loss --kl-loss-coef 0.00 --kl-loss-type low_var_kl
  - --optimizer adam --lr 1e-6 --lr-decay-style constant --weight-decay 0.1
  - --adam-beta1 0.9 --adam-beta2 0.98
  # Parallelism and memory
  - --tensor-model-parallel-size 2 --sequence-parallel
  - --pipeline-model-parallel-size 1 --context-parallel-size 1
  - --expert-model-parallel-size 1 --expert-tensor-parallel-size 1
  - --recompute-granularity full --recompute-method uniform --recompute-num-layers 1
  - --use-dynamic-batch-size --max-tokens-per-gpu 9216
  - --attention-backend flash --attention-dropout 0.0 --hidden-dropout 0.0
  - --accumulate-allreduce-grads-in-fp32 --attention-softmax-in-fp32
