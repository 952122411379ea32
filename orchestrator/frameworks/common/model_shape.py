"""The sizes of a transformer that decide its memory, from its config.json or else its name."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from orchestrator.errors import BadInput
from orchestrator.frameworks.common.model_size import count_parameters
from orchestrator.models.framework import Source
from orchestrator.util.text import read_settings

_MAX_SIZE = 10**8
_USUAL_CONTEXT = 32768
# With one of these, layers differ in kind, and counting them as alike can triple the model.
_KEYS_OF_UNLIKE_LAYERS = (
    "hybrid_override_pattern",
    "layers_block_type",
    "expert_layer_period",
    "block_configs",
)
# Experts, as in 8x7B and 17B-16E, whose sum the name does not give; and 1_6B, which may be 1.6B.
_UNCLEAR_SIZE = re.compile(r"\dx\d|\db[-_]\d+e(?![^-_])|-\d_\db", re.I)
# Fewer millions than 10 are a context in tokens.
_SIZE = re.compile(r"(?<![^-_])(?:[\d.]+b|\d\d+m)(?![^-_])", re.I)


@dataclass(frozen=True)
class ModelShape:
    parameters: int
    layers: int
    hidden: int
    # The width of the MLP, or of all the experts that one token passes through.
    intermediate: int
    vocabulary: int
    # Heads times their size.
    query_width: int
    kv_width: int
    # The embedding is also the output layer.
    tied: bool = False
    context: int = _USUAL_CONTEXT
    # None where only the name is known.
    heads: int | None = None
    kv_heads: int = 8

    @property
    def embedding(self) -> int:
        return self.vocabulary * self.hidden

    @property
    def outside_layers(self) -> int:
        return self.embedding * (1 if self.tied else 2)

    @property
    def per_layer(self) -> int:
        return (self.parameters - self.outside_layers) // self.layers

    @property
    def is_guess(self) -> bool:
        return self.heads is None


def shape_of(model: Source) -> ModelShape | None:
    """Opens no connection."""
    return from_config(config_of(model) or {}) or _from_name(model)


def config_of(model: Source) -> Mapping[str, Any] | None:
    """None unless its config.json is on this machine."""
    file = model.local_path / "config.json" if model.local_path else _cached_config(model)
    return _read_config(file) if file else None


def _cached_config(model: Source) -> Path | None:
    """Where huggingface_hub keeps it. That library need not be installed here."""
    caches = os.environ.get("XDG_CACHE_HOME", "~/.cache")
    home = os.environ.get("HF_HOME", f"{caches}/huggingface")
    cache = Path(os.environ.get("HF_HUB_CACHE", f"{home}/hub")).expanduser()
    if model.kind != "hub":
        return None
    files = cache.glob(f"models--{model.location.replace('/', '--')}/snapshots/*/config.json")
    return max(filter(Path.is_file, files), key=lambda file: file.stat().st_mtime, default=None)


def _read_config(file: Path) -> Mapping[str, Any]:
    fix = "correct it, or download the model again"
    try:
        config = json.loads(read_settings(file))
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{file} is not valid JSON: {error}", fix) from error
    if not isinstance(config, dict):
        raise BadInput(f"{file} is not a model's configuration", fix)
    return config


def from_config(whole: Mapping[str, Any]) -> ModelShape | None:
    """None unless it has the usual keys. Of a model that also sees, only the text part counts."""
    text = whole.get("text_config")
    config = {**whole, **text} if isinstance(text, dict) else whole

    def size(*names: str) -> int:
        values = (config.get(name) for name in names)
        return next((each for each in values if type(each) is int and 0 < each < _MAX_SIZE), 0)

    layers, hidden = size("num_hidden_layers"), size("hidden_size")
    heads, vocabulary = size("num_attention_heads"), size("vocab_size")
    dense, expert = size("intermediate_size"), size("moe_intermediate_size", "intermediate_size")
    is_uniform = not any(config.get(key) for key in _KEYS_OF_UNLIKE_LAYERS)
    if not all((layers, hidden, heads, vocabulary, expert, is_uniform)):
        return None
    kv_heads = size("num_key_value_heads") or heads
    head_size = size("head_dim") or max(hidden // heads, 1)
    query_width, kv_width = heads * head_size, kv_heads * head_size

    all_widths, active_width = layers * dense, dense
    if experts := size("num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts"):
        always_active = size("n_shared_experts", "moe_num_shared_experts")
        shared = size("shared_expert_intermediate_size") or always_active * expert
        first = min(size("first_k_dense_replace", "moe_layer_start_index"), layers)
        step = size("interleave_moe_layer_step", "decoder_sparse_step", "moe_layer_interval") or 1
        sparse = (layers - first) // step
        all_widths = sparse * (experts * expert + shared)
        all_widths += (layers - sparse) * size("intermediate_size_mlp", "intermediate_size")
        active_width = (size("num_experts_per_tok", "moe_k") or 1) * expert + shared
    # An MLP with a gate has a third matrix. Of those without SiLU, only Gemma's have one.
    is_plain = re.match("gelu|relu", str(config.get("hidden_act")))
    matrices = 2 if is_plain and "gemma" not in str(config.get("model_type")) else 3
    tied = bool(config.get("tie_word_embeddings"))
    widths = matrices * all_widths + 2 * layers * (query_width + kv_width)
    return ModelShape(
        parameters=hidden * (widths + vocabulary * (1 if tied else 2)),
        layers=layers,
        hidden=hidden,
        intermediate=active_width,
        vocabulary=vocabulary,
        query_width=query_width,
        kv_width=kv_width,
        tied=tied,
        context=size("max_position_embeddings") or _USUAL_CONTEXT,
        heads=heads,
        kv_heads=kv_heads,
    )


def _from_name(model: Source) -> ModelShape | None:
    """A model of 8B parameters with Qwen's or Gemma's vocabulary, scaled in depth and in width."""
    parameters = count_parameters(replace(model, local_path=None))
    name = model.location.rpartition("/")[2]
    # Of two sizes, one is a teacher's or a count of tokens. A wrong size could refuse a sound job.
    if not parameters or _UNCLEAR_SIZE.search(name) or len(set(_SIZE.findall(name.lower()))) != 1:
        return None
    vocabulary = 262144 if "gemma" in name.lower() else 152064
    millions = re.search(r"[-_](\d)m(?![^-_])", name, re.I)
    scale = (parameters / 8e9) ** (1 / 3)
    hidden = max(round(4096 * scale), 1)
    return ModelShape(
        parameters=parameters,
        layers=max(round(32 * scale), 1),
        hidden=hidden,
        intermediate=hidden * 9 // 2,
        vocabulary=min(vocabulary, parameters // hidden // 2),
        query_width=hidden,
        kv_width=min(hidden, 1024),
        tied=parameters < 4e9,
        context=int(millions[1]) * 10**6 if millions else _USUAL_CONTEXT,
    )
