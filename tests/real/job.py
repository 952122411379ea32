"""The image and the settings with which the default recipe trains a tiny model on CPU."""

import os
from pathlib import Path

from tests.conftest import CHECKOUT
from tests.lab.cluster import IMAGE_ENV

# `make test-real` builds it.
ENVIRONMENT = CHECKOUT / ".venv/real"
PATCHES = Path(__file__).parent / "image"
MODEL_HUB, MODEL = "10.231.0.1:5002", "lab/tiny"
STEPS = 6

VARIABLES = {
    "PATH": f"/opt/lab/image/bin:{ENVIRONMENT}/bin:/usr/local/bin:/usr/bin:/usr/sbin",
    "PYTHONPATH": f"{PATCHES}:{IMAGE_ENV['PYTHONPATH']}",
    "VERL_USE_EXTERNAL_MODULES": "cpu_patches",
    "TORCHDYNAMO_DISABLE": "1",
    "HF_ENDPOINT": f"http://{MODEL_HUB}",
    "HF_HUB_OFFLINE": "0",
    # At Ray's default of 15, any other work on this machine starves the workers.
    "RAY_worker_niceness": "0",
    "VLLM_NO_USAGE_STATS": "1",
    # Otherwise vLLM looks up the route to a public address to learn its own.
    "VLLM_HOST_IP": "127.0.0.1",
    # In GiB. Both hosts share this machine's memory and cores.
    "VLLM_CPU_KVCACHE_SPACE": "1",
    # One thread. With "nobind", this release of vLLM crashes.
    "VLLM_CPU_OMP_THREADS_BIND": str(min(os.sched_getaffinity(0))),
}

_ACTOR, _ROLLOUT = "actor_rollout_ref.actor", "actor_rollout_ref.rollout"
_ON_CPU = (
    "trainer.device=cpu",
    "++actor_rollout_ref.model.override_config.attn_implementation=sdpa",
    "++critic.model.override_config.attn_implementation=sdpa",
    f"++{_ROLLOUT}.enable_sleep_mode=False",
    f"{_ROLLOUT}.enforce_eager=True",
    # With a multiple of 32, vLLM chooses its AMX kernels where the processor has AMX.
    f"++{_ROLLOUT}.engine_kwargs.vllm.block_size=16",
)
_SMALL = (
    *("data.train_batch_size=16", "data.max_prompt_length=512", "data.max_response_length=16"),
    *("data.train_max_samples=256", "data.val_max_samples=16", "data.dataloader_num_workers=0"),
    f"{_ACTOR}.ppo_mini_batch_size=16",
    f"{_ACTOR}.ppo_micro_batch_size_per_gpu=2",
    "critic.ppo_micro_batch_size_per_gpu=2",
    f"{_ROLLOUT}.log_prob_micro_batch_size_per_gpu=2",
    f"{_ROLLOUT}.tensor_model_parallel_size=1",
    f"{_ROLLOUT}.max_num_seqs=16",
    f"{_ROLLOUT}.max_num_batched_tokens=2048",
    f"{_ROLLOUT}.checkpoint_engine.update_weights_bucket_megabytes=16",
    f"{_ROLLOUT}.agent.num_workers=1",
    "reward.num_workers=1",
)
OVERRIDES = (
    f"{_ROLLOUT}.name=vllm",
    # verl then compares vLLM's probabilities with the trainer's.
    f"{_ROLLOUT}.calculate_log_probs=True",
    # High enough for the two to part if vLLM kept old weights.
    f"{_ACTOR}.optim.lr=1e-3",
    f"trainer.total_training_steps={STEPS}",
    "trainer.save_freq=2",
    *_ON_CPU,
    *_SMALL,
)
