"""The jobs whose GPU memory is measured: a recipe, a model's shape, the GPUs and overrides."""


def _config(family, layers, hidden, intermediate, heads, kv_heads, vocabulary, **more):
    return {
        "architectures": [f"{family.title().replace('_', '')}ForCausalLM"],
        "model_type": family,
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "intermediate_size": intermediate,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "vocab_size": vocabulary,
        "max_position_embeddings": 32768,
        "tie_word_embeddings": False,
        **more,
    }


MODELS = {
    "Qwen2.5-0.5B": _config("qwen2", 24, 896, 4864, 14, 2, 151936, tie_word_embeddings=True),
    "Qwen2.5-7B": _config("qwen2", 28, 3584, 18944, 28, 4, 152064),
    "Qwen2.5-32B": _config("qwen2", 64, 5120, 27648, 40, 8, 152064),
    "Llama-3-8B": _config("llama", 32, 4096, 14336, 32, 8, 128256),
    "Qwen3-30B-A3B": _config(
        *("qwen3_moe", 48, 2048, 6144, 32, 4, 151936),
        head_dim=128,
        num_experts=128,
        num_experts_per_tok=8,
        moe_intermediate_size=768,
    ),
}

_POLICY = "actor_rollout_ref"


def _micro(rows):
    return [
        f"{_POLICY}.actor.ppo_micro_batch_size_per_gpu={rows}",
        f"{_POLICY}.rollout.log_prob_micro_batch_size_per_gpu={2 * rows}",
        f"{_POLICY}.ref.log_prob_micro_batch_size_per_gpu={2 * rows}",
        f"critic.ppo_micro_batch_size_per_gpu={rows}",
        f"critic.ppo_max_token_len_per_gpu={rows * 2048}",
    ]


_OFFLOAD = [
    f"{section}.{what}_offload=True"
    for section in (f"{_POLICY}.actor.fsdp_config", "critic.fsdp")
    for what in ("param", "optimizer")
]
_NO_CHECKPOINTING = [
    f"{role}.model.enable_gradient_checkpointing=False" for role in (_POLICY, "critic")
]

# The estimate's factors were chosen with these in view.
FITTED = {
    "ppo-8": ("ppo-gsm8k", "Qwen2.5-7B", 8, _micro(8)),
    "small-1": ("ppo-gsm8k", "Qwen2.5-0.5B", 1, _micro(8)),
    "no-checkpointing": ("ppo-gsm8k", "Qwen2.5-7B", 16, [*_micro(2), *_NO_CHECKPOINTING]),
    "lora": ("grpo-gsm8k", "Qwen2.5-7B", 8, [*_micro(4), f"{_POLICY}.model.lora_rank=32"]),
    "entropy": (
        *("grpo-gsm8k", "Qwen2.5-7B", 16),
        [*_micro(4), f"{_POLICY}.actor.entropy_coeff=0.001"],
    ),
}
# These were not.
HELD_OUT = {
    "ppo-4": ("ppo-gsm8k", "Qwen2.5-7B", 4, _micro(4)),
    "ppo-128": ("ppo-gsm8k", "Qwen2.5-7B", 128, _micro(2)),
    "offload": ("ppo-gsm8k", "Qwen2.5-7B", 16, [*_micro(8), *_OFFLOAD]),
    "llama": ("grpo-gsm8k", "Llama-3-8B", 8, _micro(8)),
    "large": ("ppo-gsm8k", "Qwen2.5-32B", 32, _micro(2)),
    "experts": ("grpo-gsm8k", "Qwen3-30B-A3B", 64, _micro(4)),
}
CASES = FITTED | HELD_OUT
