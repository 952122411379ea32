"""A submit's memory: the recipe's settings fitted to it, and what the user is told."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from orchestrator.errors import BadInput
from orchestrator.frameworks.common.model_shape import ModelShape, shape_of
from orchestrator.frameworks.verl import batches, memory, models
from orchestrator.frameworks.verl.batches import Settings
from orchestrator.frameworks.verl.memory import Estimate, UnknownMemory, Workload
from orchestrator.frameworks.verl.memory_fit import COMFORTABLE, Changes, excess, fit
from orchestrator.frameworks.verl.overrides import words_of
from orchestrator.models.framework import Memory, Request
from orchestrator.models.gpus import GIB, gpu_bytes

_SUGGESTED_NODES = (*range(2, 9), 12, 16, 24, 32, 48, 64, 96, 128)
_WITH_LORA = {f"{memory.POLICY_MODEL}.lora_rank": 32}


@dataclass(frozen=True)
class MemoryPlan:
    memory: Memory = field(default_factory=Memory)
    changes: Changes = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def plan_memory(
    settings: Settings,
    request: Request,
    release: str | None,
    own_keys: Collection[str],
    of_recipe: Settings,
) -> MemoryPlan:
    """`own_keys` are the user's, and are never changed. The batch sizes must be sound already."""
    try:
        workload = _workload(settings, request, release)
        _require_whole_heads(settings, workload)
        memory.require_known_job(settings)
        fixed = {*own_keys, *_unspellable_keys(settings, release)}
        return _plan(settings, workload, fixed, of_recipe, request.gpu_name)
    except UnknownMemory as reason:
        unknown = Memory(gpu_bytes=gpu_bytes(request.gpu_name))
        return MemoryPlan(unknown, notes=[f"memory: unknown, since {reason}"])


def _workload(settings: Settings, request: Request, release: str | None) -> Workload:
    def shape(key: str) -> ModelShape:
        model = models.source_of(settings, key, request)
        if found := shape_of(model):
            return found
        raise UnknownMemory(f"neither a config.json here nor its name gives the size of {model}")

    size = gpu_bytes(request.gpu_name)
    if size is None:
        raise UnknownMemory(f"clusterctl does not know how much the {request.gpu_name} has")
    critic = shape(models.CRITIC_MODEL) if batches.uses_critic(settings) else None
    actor = shape(models.ACTOR_MODEL)
    return Workload(actor, critic, request.nodes, request.gpus_per_node, size, release)


def _require_whole_heads(settings: Settings, workload: Workload) -> None:
    heads, tensor = workload.actor.heads, settings[batches.TENSOR_PARALLEL]
    if heads and type(tensor) is int and heads % tensor:
        raise BadInput(
            f"the model's {heads} attention heads cannot be split by "
            f"{batches.TENSOR_PARALLEL}={tensor}",
            f"{batches.TENSOR_PARALLEL}={math.gcd(heads, tensor)}",
        )


def _unspellable_keys(settings: Settings, release: str | None) -> list[str]:
    """Releases spell the critic's section in two ways, and the wrong one stops the job."""
    section = memory.critic_fsdp(settings)
    if release or any(key.startswith(section) for key in settings):
        return []
    return [f"{section}.{what}_offload" for what in ("param", "optimizer")]


def _plan(
    settings: Settings,
    workload: Workload,
    fixed: Collection[str],
    of_recipe: Settings,
    gpu_name: str | None,
) -> MemoryPlan:
    changes = fit(settings, workload, fixed)
    estimate = memory.estimate({**settings, **changes}, workload)
    gpu = f"the {gpu_name}'s {_gib(workload.gpu_bytes)}"
    basis = ", going by the model's name" if workload.actor.is_guess else ""
    if reason := _why_it_cannot_fit(estimate, workload, gpu):
        reason += basis
        if _fits_with_lora(settings, workload, fixed):
            reason += f"; a LoRA adapter would fit, with {words_of(_WITH_LORA)}"
        fix = _fix(settings, workload, fixed, of_recipe)
        raise BadInput(reason, fix or "choose a smaller model, or GPUs with more memory")

    peak = estimate.peak
    notes = [f"fitted to the GPUs' memory: {words_of(changes)}"] if changes else []
    notes.append(f"memory: up to {_gib(peak.needed)} of {gpu}, in {peak.name}{basis}")
    if estimate.offloaded:
        on_host = _gib(estimate.offloaded * workload.gpus_per_node)
        notes.append(f"offloading takes {on_host} of each host's memory")
    warnings = []
    if reason := _why_it_is_tight(estimate, workload, gpu):
        fix = _fix(settings, workload, fixed, of_recipe)
        warnings.append(f"memory is tight: {reason}" + (f"; for more room: {fix}" if fix else ""))
    return MemoryPlan(Memory(peak.needed, workload.gpu_bytes), changes, notes, warnings)


def _why_it_cannot_fit(estimate: Estimate, workload: Workload, gpu: str) -> str | None:
    phase, engine = max(estimate.phases, key=lambda each: each.floor), estimate.engine
    if phase.floor > workload.gpu_bytes:
        return f"{phase.name} needs at least {_gib(phase.floor)} of memory, more than {gpu}"
    if engine.weights > engine.share:
        return (
            f"vLLM's weights need {_gib(engine.weights)} of memory on each GPU, "
            f"more than its share of {_gib(engine.share)}"
        )
    return None


def _why_it_is_tight(estimate: Estimate, workload: Workload, gpu: str) -> str | None:
    peak, engine = estimate.peak, estimate.engine
    if peak.needed > COMFORTABLE * workload.gpu_bytes:
        return f"{peak.name} may need {_gib(peak.needed)} of {gpu}"
    if engine.needed > engine.share:
        return f"vLLM may need {_gib(engine.needed)}, and its share is {_gib(engine.share)}"
    return None


def _fits_with_lora(settings: Settings, workload: Workload, fixed: Collection[str]) -> bool:
    """It changes what is trained, so it is only ever mentioned."""
    adapted = {**settings, **_WITH_LORA}
    estimate = memory.estimate(adapted | fit(adapted, workload, fixed), workload)
    return not excess(estimate, COMFORTABLE * workload.gpu_bytes)


def _fix(
    settings: Settings, workload: Workload, fixed: Collection[str], of_recipe: Settings
) -> str | None:
    """What to add to the command line for a fit with room: overrides, or else more hosts."""
    for nodes in (workload.nodes, *(each for each in _SUGGESTED_NODES if each > workload.nodes)):
        larger = replace(workload, nodes=nodes)
        sizes = {**of_recipe, **batches.fit_to_gpus(of_recipe, larger.gpus)}
        sized = {**settings, **{key: size for key, size in sizes.items() if key not in fixed}}
        if batches.size_problems(sized, larger.gpus, workload.release):
            continue
        changes = fit(sized, larger, fixed=(), dear=fixed)
        if not excess(memory.estimate(sized | changes, larger), COMFORTABLE * larger.gpu_bytes):
            # The others are the recipe's, which the next submit fits again.
            typed = words_of({key: value for key, value in changes.items() if key in fixed})
            return typed if nodes == workload.nodes else f"--nodes {nodes} {typed}".strip()
    return None


def _gib(size: float) -> str:
    return f"{size / GIB:.0f} GiB"
