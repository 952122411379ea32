"""Chooses the settings that make a job fit its GPUs, giving up as little speed as it can."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from orchestrator.frameworks.verl import batches, engines, lengths, memory
from orchestrator.frameworks.verl.batches import ACTOR, REFERENCE, ROLLOUT, Settings
from orchestrator.frameworks.verl.keys import known_keys
from orchestrator.frameworks.verl.memory import UTILIZATION, Estimate, Workload

# Beyond this part of a GPU, a job is tight.
COMFORTABLE = 0.9
# Where a job is tight at best, this part of a GPU is not worth giving up speed for.
_SMALL_GAIN = 0.02
_LOAD_FORMAT = f"{ROLLOUT}.load_format"
_UTILIZATIONS = [step / 20 for step in range(2, 19)]

Changes = dict[str, Any]
# Ways to set one thing, from the fastest, which changes nothing, to the leanest.
Options = Sequence[Changes]


def excess(estimate: Estimate, limit: float) -> float:
    """Summed, so that a phase which cannot be helped does not hide one that can."""
    engine = estimate.engine
    over = sum(max(phase.needed - limit, 0) for phase in estimate.phases)
    # A share too small for vLLM frees memory for the rest, and must never look like a gain.
    return over + 2 * len(estimate.phases) * max(engine.needed - engine.share, 0)


def fit(
    settings: Settings, workload: Workload, fixed: Collection[str], dear: Collection[str] = ()
) -> Changes:
    """Keys in `fixed` stay, and those in `dear` change only where the others do not suffice."""
    room = COMFORTABLE * workload.gpu_bytes
    if not excess(memory.estimate(settings, workload), room):
        return {}
    levers = [
        [option for option in options if not any(key in fixed for key in option)]
        for options in _levers(settings, workload)
    ]
    levers.sort(key=lambda options: not any(key in dear for each in options for key in each))
    changes, left = _relax(settings, workload, levers, room)
    if not left:
        return changes
    least = memory.estimate({**settings, **changes}, workload).peak.needed
    limit = min(max(least + _SMALL_GAIN * workload.gpu_bytes, room), workload.gpu_bytes)
    return _relax(settings, workload, levers, limit)[0]


def _relax(
    settings: Settings, workload: Workload, levers: Sequence[Options], limit: float
) -> tuple[Changes, float]:
    """Starts from the leanest settings, and takes back each saving that makes no difference."""
    chosen = [options[-1] for options in levers]

    def changes_with(place: int, option: Changes) -> Changes:
        parts = [*chosen[:place], option, *chosen[place + 1 :]]
        return {key: value for part in parts for key, value in part.items()}

    def choose(place: int) -> float:
        def excess_with(option: Changes) -> float:
            estimate = memory.estimate({**settings, **changes_with(place, option)}, workload)
            return round(excess(estimate, limit))

        left = {number: excess_with(option) for number, option in enumerate(levers[place])}
        chosen[place] = levers[place][min(left, key=left.__getitem__)]
        return min(left.values())

    places = range(len(levers))
    # vLLM's share can be too small as well as too large, so its leanest option is searched for.
    for place in places:
        if any(UTILIZATION in option for option in levers[place]):
            others = {**settings, **changes_with(place, {})}
            chosen[place] = _smallest_engine(others, workload, levers[place])
    left = [choose(place) for place in places]
    return changes_with(0, chosen[0]), left[-1]


def _smallest_engine(settings: Settings, workload: Workload, options: Options) -> Changes:
    def size(option: Changes) -> tuple[float, float, float]:
        engine = memory.rollout_engine({**settings, **option}, workload)
        return max(engine.needed - engine.share, 0), engine.share, engine.weights

    return min(options, key=size)


def _levers(settings: Settings, workload: Workload) -> Iterator[Options]:
    """Those that cost the most speed come first, since they are the first to be taken back."""
    parts = [(ACTOR, memory.ACTOR_FSDP, memory.POLICY_MODEL)]
    if workload.critic:
        parts.append(("critic", critic_fsdp(settings, workload), memory.CRITIC_MODEL))
    yield _switch(settings, f"{ROLLOUT}.free_cache_engine", is_default=True)
    for what in ("param", "optimizer"):
        for _, fsdp, _ in parts:
            yield _switch(settings, f"{fsdp}.{what}_offload")
    for _, fsdp, _ in parts:
        is_split = 0 < memory.number(settings, f"{fsdp}.fsdp_size", -1) < workload.gpus
        yield [{}, {f"{fsdp}.fsdp_size": -1}] if is_split else [{}]
    if settings.get(f"{memory.POLICY_MODEL}.lora_rank"):
        # verl collects the adapter layer by layer only if vLLM reads the base model itself.
        loading: Changes = {_LOAD_FORMAT: "safetensors"}
        is_loaded = "dummy" not in str(settings.get(_LOAD_FORMAT, "dummy"))
        yield [{}, {memory.LAYERED_SUMMON: True, **({} if is_loaded else loading)}]
    yield _engine_options(settings, workload)
    scorers = [ROLLOUT, REFERENCE] if batches.uses_reference(settings) else [ROLLOUT]
    sized = [*(part for part, _, _ in parts), *scorers]
    keys = dict(memory.micro_batch_key(settings, part, workload.release) for part in sized)
    for key, by_tokens in keys.items():
        yield _micro_batch_options(settings, key, by_tokens)
    for _, _, model in parts:
        yield _switch(settings, f"{model}.enable_gradient_checkpointing", is_default=True)
    # No row is longer, so this costs nothing. verl refuses more than the model's own context.
    row = memory.longest_row(settings)
    if settings.get(lengths.ENGINE_CONTEXT) is None and row < workload.actor.context:
        yield [{}, {lengths.ENGINE_CONTEXT: row}]


def critic_fsdp(settings: Settings, workload: Workload) -> str:
    spellings = engines.CRITIC_FSDP_SPELLINGS
    of_release = (name for name in spellings if workload.release in known_keys()[name])
    return next(of_release, memory.critic_fsdp(settings))


def _switch(settings: Settings, key: str, is_default: bool = False) -> Options:
    return [{}] if settings.get(key, is_default) else [{}, {key: True}]


def _micro_batch_options(settings: Settings, key: str, by_tokens: bool) -> Options:
    size = int(memory.number(settings, key, lengths.DEFAULTS.get(key)))
    if by_tokens:
        row = memory.longest_row(settings)
        halved = (size >> times for times in range(1, size.bit_length()))
        smaller = [*(each for each in halved if each > row), *([row] if row < size else [])]
    else:
        # A divisor of a size that divides a GPU's share divides it too.
        smaller = [each for each in range(min(size - 1, 1024), 0, -1) if size % each == 0]
    return [{}, *({key: each} for each in smaller)]


def _engine_options(settings: Settings, workload: Workload) -> Options:
    usual = memory.number(settings, UTILIZATION, memory.DEFAULT_UTILIZATION)
    others = sorted(set(_UTILIZATIONS) - {usual}, key=lambda each: abs(each - usual))
    shares: Options = [{}, *({UTILIZATION: each} for each in others)]
    sizes: Options = [
        {},
        *({batches.TENSOR_PARALLEL: each} for each in _wider_engines(settings, workload)),
    ]
    return [size | share for size in sizes for share in shares]


def _wider_engines(settings: Settings, workload: Workload) -> Iterator[int]:
    """The tensor-parallel sizes that vLLM takes for this model. Hosts are crossed only at need."""
    shape, tensor = workload.actor, settings.get(batches.TENSOR_PARALLEL, 2)
    engines = workload.gpus // batches.engine_size(settings)
    # Nearly every model has a multiple of 4 heads, and nearly every large one of 8.
    heads = shape.heads or (4 if shape.parameters < 20e9 else 8)
    for size in range(2 * tensor, min(heads, tensor * engines) + 1, tensor):
        splits_heads = heads % size == 0 and 0 in (shape.kv_heads % size, size % shape.kv_heads)
        is_needed = 4 * shape.parameters / workload.gpus_per_node > workload.gpu_bytes
        on_one_host = workload.gpus_per_node % size == 0
        on_whole_hosts = size % workload.gpus_per_node == 0 and is_needed
        if splits_heads and engines % (size // tensor) == 0 and (on_one_host or on_whole_hosts):
            yield size
