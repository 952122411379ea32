version: 1
name: slime-qwen3-4b
description: GRPO on DAPO-Math with slime, Qwen3-4B, evaluated on AIME 2024
framework: slime

# The pair of AMD's own tutorial. The image has no dated tag, and its SGLang is too old for slime's
# commits of 2026.
image: rlsys/slime:latest
gpu_targets: [gfx942]
source:
  repository: https://github.com/THUDM/slime.git
  commit: 0934a0e25d3d72c5f221de6ba45493e6a3002317
# What that commit needs and the image's Dockerfile does not install.
pip: [mbridge, pylatexenc, sglang-router>=0.2.3, wandb]

model: Qwen/Qwen3-4B
data: zhuzilin/dapo-math-17k
eval_data: zhuzilin/aime-2024

env:
  CUDA_DEVICE_MAX_CONNECTIONS: "1"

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
  # On AMD, as in that tutorial
  - --no-gradient-accumulation-fusion --no-offload-train --no-offload-rollout
