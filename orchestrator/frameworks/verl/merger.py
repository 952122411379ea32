"""How one of verl's checkpoints becomes a model."""

import re
from collections.abc import Sequence

from orchestrator.errors import BadInput
from orchestrator.frameworks.verl.overrides import parse_overrides, values_by_key
from orchestrator.models.framework import Launch, Merger
from orchestrator.node.in_image.convert import INPUT, MERGED

_MODEL = "actor_rollout_ref.model"
_DEFAULT_LORA_ALPHA = 16


def merger(launch: Launch, checkpoint: str, files: Sequence[str]) -> Merger:
    settings = values_by_key(parse_overrides(launch.command[3:]))
    trusts = bool(settings.get(f"{_MODEL}.trust_remote_code"))
    actor = f"{checkpoint}/actor"
    own = [name for name in files if name.startswith(f"{actor}/")]
    if f"{actor}/fsdp_config.json" not in own:
        whole = [name for name in own if name.startswith(f"{actor}/huggingface/")]
        if not any(name.endswith(".safetensors") for name in whole):
            raise BadInput(
                "verl merges only FSDP's shards without GPUs, and this checkpoint has none",
                "train with hf_model in actor_rollout_ref.actor.checkpoint.save_contents",
            )
        return Merger(whole, trust_remote_code=trusts)
    # The merger writes 0, which turns the adapter off, unless the checkpoint has noted the value.
    alpha = {"lora_alpha": settings.get(f"{_MODEL}.lora_alpha", _DEFAULT_LORA_ALPHA)}
    has_own_adapter = bool(settings.get(f"{_MODEL}.lora_adapter_path"))
    has_noted_adapter = f"{actor}/lora_train_meta.json" in own
    return Merger(
        files=[name for name in own if not re.search(r"/(optim|extra_state)_world_size_", name)],
        command=[
            *("python3", "-m", "verl.model_merger", "merge", "--backend", "fsdp"),
            *("--local_dir", f"{INPUT}/{actor}", "--target_dir", MERGED),
            *(["--trust-remote-code"] if trusts else []),
        ],
        # It loads all the float32 shards at once, and writes bfloat16.
        size_ratio=0.5,
        memory_ratio=1.7,
        is_adapter=bool(settings.get(f"{_MODEL}.lora_rank"))
        or has_own_adapter
        or has_noted_adapter,
        adapter_settings={} if has_own_adapter or has_noted_adapter else alpha,
        trust_remote_code=trusts,
    )
