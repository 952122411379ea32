"""config.json of one model of each kind, by the name of its file in the trainers' scripts/models/.

Only the keys that Megatron needs. The opt-in tests compare what they give with those files.
"""

_KEYS = (
    *("model_type", "num_hidden_layers", "hidden_size", "intermediate_size"),
    *("num_attention_heads", "num_key_value_heads", "vocab_size", "rope_theta"),
)


def _config(*values, **further):
    return {"rms_norm_eps": 1e-6, **dict(zip(_KEYS, values, strict=True)), **further}


_TIED = {"tie_word_embeddings": True}
CONFIGS = {
    "qwen3-4B": _config("qwen3", 36, 2560, 9728, 32, 8, 151936, 1000000, head_dim=128, **_TIED),
    "qwen3-8B": _config("qwen3", 36, 4096, 12288, 32, 8, 151936, 1000000, head_dim=128),
    "qwen2.5-0.5B": _config("qwen2", 24, 896, 4864, 14, 2, 151936, 1000000.0, **_TIED),
    "qwen2.5-7B": _config("qwen2", 28, 3584, 18944, 28, 4, 152064, 1000000.0),
    "qwen3-30B-A3B": _config(
        *("qwen3_moe", 48, 2048, 6144, 32, 4, 151936, 1000000.0),
        head_dim=128,
        num_experts=128,
        num_experts_per_tok=8,
        moe_intermediate_size=768,
        norm_topk_prob=True,
    ),
    "llama3.1-8B-Instruct": _config(
        *("llama", 32, 4096, 14336, 32, 8, 128256, 500000.0),
        rms_norm_eps=1e-5,
        max_position_embeddings=131072,
        rope_scaling={
            "rope_type": "llama3",
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 8192,
        },
    ),
}
