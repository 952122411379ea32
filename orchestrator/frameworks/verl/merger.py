"""How one of verl's checkpoints becomes a model."""

import re
from collections.abc import Iterator, Sequence

from orchestrator.errors import BadInput
from orchestrator.frameworks.common.merge_scripts import merge_script
from orchestrator.frameworks.verl.batches import ACTOR
from orchestrator.frameworks.verl.configs import overrides_in
from orchestrator.frameworks.verl.engines import MEGATRON, VEOMNI, Settings, engine_of
from orchestrator.frameworks.verl.models import ACTOR_MODEL
from orchestrator.frameworks.verl.overrides import values_by_key
from orchestrator.models.framework import Launch, Merger
from orchestrator.node.in_image.convert import INPUT, MERGED

_MODEL = "actor_rollout_ref.model"
_DEFAULT_LORA_ALPHA = 16
_CONTENTS = f"{ACTOR}.checkpoint.save_contents"
_WITH_MODEL = f"'{_CONTENTS}=[model,optimizer,extra,hf_model]'"
_EXPERT_PARALLEL = f"{ACTOR}.veomni.expert_parallel_size"
_SPLIT_EXPERTS = f"with {_EXPERT_PARALLEL} above 1, verl saves the experts in a form that "
_SPLIT_EXPERTS += "neither its merger nor clusterctl export can make a model of"


def _splits_experts(settings: Settings) -> bool:
    """Each rank's share of them is saved as if it were the whole, also with hf_model."""
    return engine_of(settings) == VEOMNI and settings.get(_EXPERT_PARALLEL, 1) != 1


def warnings(settings: Settings) -> Iterator[str]:
    if _splits_experts(settings):
        yield _SPLIT_EXPERTS
    # Otherwise Megatron saves its weights through a bridge, as a Hugging Face folder.
    has_bridge = settings.get(f"{ACTOR}.megatron.use_mbridge", True)
    is_sharded = settings.get(f"{ACTOR}.megatron.use_dist_checkpointing") or not has_bridge
    has_model = "hf_model" in str(settings.get(_CONTENTS))
    if engine_of(settings) == MEGATRON and is_sharded and not has_model:
        yield f"clusterctl export cannot merge this job's shards; for a model, add {_WITH_MODEL}"


def _saved_whole(settings: Settings, actor: str, own: list[str], trusts: bool) -> Merger:
    """verl's merger needs GPUs for Megatron's shards."""
    # verl 0.9 has Megatron's weights one folder deeper.
    folders = (f"{actor}/huggingface/", f"{actor}/model/huggingface/")
    whole = [name for name in own if name.startswith(folders)]
    if not any(name.endswith(".safetensors") for name in whole):
        raise BadInput(
            "verl merges only FSDP's shards without GPUs, and this checkpoint has none",
            f"train with {_WITH_MODEL}; `clusterctl submit --from RUN` can add that",
        )
    is_adapter = any(name.endswith("/adapter_config.json") for name in whole)
    base = str(settings[ACTOR_MODEL]) if is_adapter else None
    return Merger(whole, is_adapter=is_adapter, base_folder=base, trust_remote_code=trusts)


def merger(launch: Launch, checkpoint: str, files: Sequence[str]) -> Merger:
    settings = values_by_key(overrides_in(launch.command))
    trusts = bool(settings.get(f"{_MODEL}.trust_remote_code"))
    actor = f"{checkpoint}/actor"
    own = [name for name in files if name.startswith(f"{actor}/")]
    if f"{actor}/fsdp_config.json" not in own:
        return _saved_whole(settings, actor, own, trusts)
    if _splits_experts(settings):
        raise BadInput(_SPLIT_EXPERTS, "clusterctl download RUN --checkpoint fetches the shards")
    program = ["python3", "-m", "verl.model_merger"]
    if engine_of(settings) == VEOMNI:
        program = merge_script("merge_verl_veomni.py")
    # The merger writes 0, which turns the adapter off, unless the checkpoint has noted the value.
    alpha = {"lora_alpha": settings.get(f"{_MODEL}.lora_alpha", _DEFAULT_LORA_ALPHA)}
    has_own_adapter = bool(settings.get(f"{_MODEL}.lora_adapter_path"))
    has_noted_adapter = f"{actor}/lora_train_meta.json" in own
    return Merger(
        files=[name for name in own if not re.search(r"/(optim|extra_state)_world_size_", name)],
        command=[
            *(*program, "merge", "--backend", "fsdp"),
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
