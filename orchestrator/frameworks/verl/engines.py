"""verl's training engines, and how each splits the GPUs."""

import math
from collections.abc import Mapping
from typing import Any

Settings = Mapping[str, Any]

ENGINE = "model_engine"
# verl calls its FSDP engine "dp".
FSDP, MEGATRON, VEOMNI, TORCHTITAN = ENGINES = ("dp", "megatron", "veomni", "torchtitan")
SEQUENCE_PARALLEL = "ulysses_sequence_parallel_size"
CRITIC_FSDP_SPELLINGS = ("critic.fsdp", "critic.model.fsdp_config")
_MEGATRON_SPLITS = ("tensor_model", "pipeline_model", "context")
_ROLES = ("actor", "critic", "ref")


def engine_of(settings: Settings) -> str | None:
    """None for another than verl's own, which `actor@actor_rollout_ref.actor=NAME` can bring in."""
    if any(key.partition("@")[0] in _ROLES and "@" in key for key in settings):
        return None
    engine = settings.get(ENGINE, FSDP)
    return engine if engine in ENGINES else None


def sequence_key(settings: Settings, part: str) -> str:
    """It says among how many GPUs each row's tokens are split."""
    engine = engine_of(settings)
    if engine == MEGATRON:
        return f"{part}.megatron.context_parallel_size"
    if engine == VEOMNI:
        return f"{part}.veomni.ulysses_parallel_size"
    if engine == TORCHTITAN:
        return f"{part}.torchtitan.context_parallel_size"
    section = CRITIC_FSDP_SPELLINGS[0] if part == "critic" else f"{part}.fsdp_config"
    old, new = (f"{each}.{SEQUENCE_PARALLEL}" for each in (part, section))
    # The older key outranks the newer one, unless it is 1.
    return new if settings.get(old, 1) == 1 and new in settings else old


def replica_keys(settings: Settings, part: str) -> list[str] | None:
    """The product of their values is the GPUs that work on the same rows. None where unknown."""
    engine = engine_of(settings)
    if engine in (FSDP, VEOMNI):
        return [sequence_key(settings, part)]
    if engine == MEGATRON and not settings.get(f"{part}.megatron.dynamic_context_parallel"):
        return [f"{part}.megatron.{name}_parallel_size" for name in _MEGATRON_SPLITS]
    return None


def expert_keys(settings: Settings, part: str) -> list[str]:
    """Likewise for the GPUs that hold one set of experts."""
    engine = engine_of(settings)
    if engine == VEOMNI:
        return [f"{part}.veomni.expert_parallel_size"]
    if engine != MEGATRON:
        return []
    section = f"{part}.megatron"
    is_own = settings.get(f"{section}.expert_tensor_parallel_size") is not None
    names = ("expert_tensor" if is_own else "tensor_model", "expert_model", "pipeline_model")
    return [f"{section}.{name}_parallel_size" for name in names]


def product(settings: Settings, keys: list[str]) -> int:
    return int(math.prod(settings.get(key, 1) for key in keys))


def loads_all_shards(settings: Settings) -> bool:
    """With FSDP's checkpoints, which VeOmni uses too, each rank loads only the shard it saved."""
    strategies = [
        settings.get(f"{part}.strategy") for part in ("actor_rollout_ref.actor", "critic")
    ]
    is_named = MEGATRON in strategies or TORCHTITAN in strategies
    return is_named or engine_of(settings) not in (FSDP, VEOMNI)
