"""A model's architecture as Megatron's flags, from its config.json. slime and Miles need both."""

from __future__ import annotations

import re
from typing import Any, Dict, Iterator, List, Mapping, Sequence

Flags = Dict[str, List[str]]
Config = Mapping[str, Any]

MODEL_TYPES = ("llama", "qwen2", "qwen3", "qwen3_moe")
TENSOR_PARALLEL = "--tensor-model-parallel-size"
_MAX_LAYERS = 10_000
_UNTIED = "--untie-embeddings-and-output-weights"
_FIX = "give the recipe `model_flags`, as in the trainer's scripts/models/"
# These mean the same in every family.
_SIZES = {
    "--num-layers": "num_hidden_layers",
    "--hidden-size": "hidden_size",
    "--ffn-hidden-size": "intermediate_size",
    "--num-attention-heads": "num_attention_heads",
    "--num-query-groups": "num_key_value_heads",
    "--rotary-base": "rope_theta",
}
_FURTHER_SIZES = (
    *("--kv-channels", "--norm-epsilon", "--vocab-size"),
    *("--num-experts", "--moe-ffn-hidden-size"),
)
# Each adds weights.
_SWITCHES = (_UNTIED, "--qk-layernorm", "--add-qkv-bias")
# What the trainers' scripts/models/ give the converter, less what only says how to compute.
_ARCHITECTURE = re.compile(
    r"--(num-(layers|attention-heads|query-groups|experts)|(ffn-)?hidden-size|kv-channels"
    r"|(padded-)?vocab-size|make-vocab-size-divisible-by|untie-embeddings-and-output-weights"
    r"|group-query-attention|multi-latent-attention|experimental-attention-variant"
    r"|attention-output-gate|use-gated-attention|softmax-type|window-(size|attn-skip-freq)"
    r"|(q|kv)-lora-rank|(qk|qk-pos-emb|v)-head-dim|dsa-indexer-.*|dsv4-.*|mtp-num-layers"
    r"|swiglu|add-qkv-bias|disable-bias-linear|(no-)?activation-func-clamp-.*"
    r"|normalization|norm-epsilon|qk-layernorm|apply-layernorm-1p|post-(mlp|self-attn)-layernorm"
    r"|use-rotary-position-embeddings|position-embedding-type|no-position-embedding|rotary-.*"
    r"|use-rope-scaling|rope-(type|scaling-factor)|beta-(fast|slow)|mscale(-all-dim)?"
    r"|original-max-position-embeddings|no-(rope|bias-swiglu|masked-softmax)-fusion"
    r"|moe-(ffn-hidden-size|latent-size|layer-freq|grouped-gemm|router-.*"
    r"|shared-expert-(gate|intermediate-size))"
    r"|spec|custom-model-provider-path|enable-experimental)"
)


class ArchitectureError(ValueError):
    def __init__(self, message: str, fix: str) -> None:
        super().__init__(f"{message}; {fix}")
        self.message, self.fix = message, fix


def is_architecture(flag: str) -> bool:
    """Whether the converter must have it whenever the trainer does."""
    return bool(_ARCHITECTURE.fullmatch(flag))


def _flattened(whole: Config) -> dict[str, Any]:
    """transformers 5 keeps the rotary settings together, where 4 has only the scaling apart."""

    def section(config: Config, key: str) -> Config:
        found = config.get(key)
        return found if isinstance(found, dict) else {}

    config = {**whole, **section(whole, "text_config")}
    rope = {**section(config, "rope_scaling"), **section(config, "rope_parameters")}
    return {
        "rope_theta": rope.get("rope_theta"),
        "num_experts": config.get("num_local_experts"),
        **{key: value for key, value in config.items() if value is not None},
        "model_type": whole.get("model_type"),
        "rope_type": rope.get("rope_type") or rope.get("type") or "default",
        "rope_factor": rope.get("factor"),
    }


def _unusable(key: str) -> ArchitectureError:
    return ArchitectureError(f"the model's config.json has no usable {key}", "correct it")


def _number(config: Config, key: str, default: float | None = None) -> float:
    value = default if config.get(key) is None else config[key]
    if isinstance(value, bool) or not isinstance(value, (int, float)):
        raise _unusable(key)
    is_whole = value % 1 == 0 or key in ("rms_norm_eps", "rope_factor")
    if not (is_whole and 0 < value < (_MAX_LAYERS if key == "num_hidden_layers" else 1e15)):
        raise _unusable(key)
    return value


def _text(number: float) -> list[str]:
    """Megatron reads --rotary-base as a whole number, and config.json has 1000000.0."""
    return [str(int(number) if number == int(number) else number)]


def _obstacle(config: Config) -> str | None:
    if config["model_type"] not in MODEL_TYPES:
        return f"model_type {config['model_type']}"
    usual = {
        "hidden_act": ("silu", None),
        "rope_type": ("default", "llama3"),
        **dict.fromkeys(("attention_bias", "mlp_bias", "use_sliding_window"), (False, None)),
    }
    odd = (key for key, values in usual.items() if config.get(key) not in values)
    return next((f"{key} {config[key]}" for key in odd), None)


def _experts(config: Config) -> Flags:
    step, dense = _number(config, "decoder_sparse_step", 1), config.get("mlp_only_layers") or []
    if not isinstance(dense, list):
        raise _unusable("mlp_only_layers")
    layers = range(int(_number(config, "num_hidden_layers")))
    pattern = ",".join("0" if n in dense or (n + 1) % step else "1" for n in layers)
    return {
        "--num-experts": _text(_number(config, "num_experts")),
        "--moe-ffn-hidden-size": _text(_number(config, "moe_intermediate_size")),
        "--moe-router-topk": _text(_number(config, "num_experts_per_tok")),
        "--moe-layer-freq": [f"[{pattern}]"],
        # Megatron's softmax comes after the choice of experts, which normalizes their weights.
        **({} if config.get("norm_topk_prob") else {"--moe-router-pre-softmax": []}),
        "--moe-router-dtype": ["fp32"],
        "--moe-token-dispatcher-type": ["alltoall"],
        "--moe-grouped-gemm": [],
        "--moe-aux-loss-coeff": ["0"],
    }


def derive(whole: Config) -> Flags:
    """A key that config.json leaves out has the default of the family's class in transformers."""
    config = _flattened(whole)
    if obstacle := _obstacle(config):
        raise ArchitectureError(f"clusterctl cannot derive Megatron's flags for {obstacle}", _FIX)
    family, heads = config["model_type"], _number(config, "num_attention_heads")
    defaults = {"rope_theta": 10000, "num_key_value_heads": heads if family == "llama" else None}
    flags = {name: _text(_number(config, key, defaults.get(key))) for name, key in _SIZES.items()}
    head_size = 128 if family == "qwen3" else _number(config, "hidden_size") // heads
    switches = {
        _UNTIED: not config.get("tie_word_embeddings"),
        "--qk-layernorm": family.startswith("qwen3"),
        "--add-qkv-bias": family == "qwen2",
    }
    flags.update(
        {
            "--kv-channels": _text(_number(config, "head_dim", head_size)),
            "--vocab-size": _text(_number(config, "vocab_size")),
            "--normalization": ["RMSNorm"],
            "--norm-epsilon": _text(_number(config, "rms_norm_eps", 1e-6)),
            "--group-query-attention": [],
            "--use-rotary-position-embeddings": [],
            "--swiglu": [],
            "--disable-bias-linear": [],
            **{name: [] for name, is_on in switches.items() if is_on},
        }
    )
    if config["rope_type"] == "llama3":
        flags["--use-rope-scaling"] = []
        flags["--rope-scaling-factor"] = _text(_number(config, "rope_factor"))
    return {**flags, **(_experts(config) if family == "qwen3_moe" else {})}


def missing(config: Config, given: Mapping[str, Sequence[str]]) -> Flags:
    """What `given` lacks. Of another family, a layer count says that it is the whole of it."""
    if "--num-layers" in given and _obstacle(_flattened(config)):
        return {}
    return {name: values for name, values in derive(config).items() if name not in given}


def _contradictions(whole: Config, flags: Mapping[str, Sequence[str]]) -> Iterator[str]:
    config = _flattened(whole)
    sizes = {name: config.get(key) for name, key in _SIZES.items()}
    if not _obstacle(config):
        derived = derive(whole)
        sizes.update({name: float(derived[name][0]) for name in _FURTHER_SIZES if name in derived})
        for name in _SWITCHES:
            if (name in derived) != (name in flags):
                yield name if name in derived else f"no {name}"
    for name, size in sizes.items():
        if flags.get(name) and isinstance(size, (int, float)) and size != float(flags[name][0]):
            yield f"{name} {_text(size)[0]} (not {flags[name][0]})"


def query_groups(flags: Mapping[str, Sequence[str]]) -> int:
    """0 where the flags do not say."""
    return int((flags.get("--num-query-groups") or flags.get("--num-attention-heads") or ["0"])[0])


def check(config: Config, flags: Mapping[str, Sequence[str]]) -> None:
    """`flags` are all that the trainer will get."""
    if wrong := list(_contradictions(config, flags)):
        raise ArchitectureError(
            f"the model needs {', '.join(wrong)}",
            "correct the flags; those that neither you nor `model_flags` set come from config.json",
        )
    groups, ways = query_groups(flags), int(flags.get(TENSOR_PARALLEL, ["1"])[0])
    if groups % ways:
        raise ArchitectureError(
            f"the model's {groups} query groups cannot be split {ways} ways",
            f"give {TENSOR_PARALLEL} {1 if groups % 2 else 2}",
        )
