version: 1
name: grpo-gsm8k
description: GRPO on GSM8K, five answers a prompt and no critic, Qwen2.5-7B-Instruct, vLLM rollout
framework: verl

image: rocm/verl:verl-0.7.1.amd0_rocm7.0.2_ubuntu22.04_py3.12_vllm0.20.2
# Despite its tag, the image holds AMD's branch of this version.
framework_version: 0.8.0.dev
gpu_targets: [gfx942, gfx950]

model: Qwen/Qwen2.5-7B-Instruct
data: openai/gsm8k

env:
  GPU_MAX_HW_QUEUES: "2"
  TORCH_NCCL_HIGH_PRIORITY: "1"
  TOKENIZERS_PARALLELISM: "false"

# clusterctl adds the model, the data, the cluster's size and the checkpoint folder.
overrides:
  - algorithm.adv_estimator=grpo
  - data.train_batch_size=1024
  - data.max_prompt_length=1024
  - data.max_response_length=1024
  - data.filter_overlong_prompts=True
  - actor_rollout_ref.model.enable_gradient_checkpointing=True
  - actor_rollout_ref.actor.optim.lr=1e-6
  - actor_rollout_ref.actor.ppo_mini_batch_size=256
  - actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu=8
  # GRPO puts the KL term in the loss, which brings in a reference policy.
  - actor_rollout_ref.actor.use_kl_loss=True
  - actor_rollout_ref.actor.kl_loss_coef=0.001
  - actor_rollout_ref.actor.kl_loss_type=low_var_kl
  - actor_rollout_ref.ref.log_prob_micro_batch_size_per_gpu=16
  - actor_rollout_ref.ref.fsdp_config.param_offload=True
  - actor_rollout_ref.rollout.name=vllm
  - actor_rollout_ref.rollout.n=5
  - actor_rollout_ref.rollout.log_prob_micro_batch_size_per_gpu=16
  - actor_rollout_ref.rollout.tensor_model_parallel_size=2
  - actor_rollout_ref.rollout.gpu_memory_utilization=0.6
  - trainer.logger=[console]
  - trainer.project_name=verl_example
  - trainer.val_before_train=False
  - trainer.save_freq=10
  - trainer.test_freq=10
  - trainer.total_epochs=15

local_overrides:
  - data.train_batch_size=8
  - data.max_response_length=16
  - data.val_max_samples=32
  - actor_rollout_ref.actor.ppo_mini_batch_size=8
  - actor_rollout_ref.rollout.n=4
  - actor_rollout_ref.rollout.tensor_model_parallel_size=1
  - trainer.save_freq=4
  - trainer.test_freq=4
  - trainer.total_training_steps=4

# With --local and neither --model nor --data: what makes the tiny model learn in a few steps.
toy_overrides:
  # One seed for the model's weights, the order of the problems and the sampling.
  - data.seed=0
  - actor_rollout_ref.rollout.seed=${data.seed}
  - data.max_response_length=6
  - actor_rollout_ref.rollout.n=8
  - actor_rollout_ref.actor.optim.lr=1e-3
  # At a constant rate this high, it can unlearn the sums.
  - actor_rollout_ref.actor.optim.lr_scheduler_type=cosine
  # For speed: one pass a batch, nothing computed twice, and no bfloat16, which most CPUs emulate.
  - actor_rollout_ref.actor.use_dynamic_bsz=True
  - actor_rollout_ref.model.enable_gradient_checkpointing=False
  - ++actor_rollout_ref.actor.fsdp_config.mixed_precision.param_dtype=fp32
  - trainer.val_before_train=True
  - trainer.test_freq=2
  - trainer.total_training_steps=12
