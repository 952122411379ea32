"""How verl splits a batch over GPUs. Its own check misses most of this, and it asserts later."""

import math
from collections.abc import Collection, Iterator
from typing import NamedTuple

from orchestrator.errors import Problem
from orchestrator.frameworks.verl import engines
from orchestrator.frameworks.verl.engines import Settings as Settings
from orchestrator.frameworks.verl.overrides import is_reference, words_of

ACTOR, ROLLOUT, REFERENCE = (f"actor_rollout_ref.{part}" for part in ("actor", "rollout", "ref"))
BATCH = "data.train_batch_size"
MINI_BATCH = f"{ACTOR}.ppo_mini_batch_size"
MICRO_BATCH = f"{ACTOR}.ppo_micro_batch_size_per_gpu"
CRITIC_MICRO_BATCH = "critic.ppo_micro_batch_size_per_gpu"
SAMPLES = f"{ROLLOUT}.n"
TENSOR_PARALLEL = f"{ROLLOUT}.tensor_model_parallel_size"
_TRAIN_MICRO, _SCORE_MICRO = "ppo_micro_batch_size_per_gpu", "log_prob_micro_batch_size_per_gpu"
# Each with the part whose engine splits the rows.
MICRO_BATCH_KEYS = {
    MICRO_BATCH: ACTOR,
    CRITIC_MICRO_BATCH: "critic",
    **{f"{part}.{_SCORE_MICRO}": ACTOR for part in (ROLLOUT, REFERENCE)},
}
_SIZE_KEYS = (
    *(BATCH, MINI_BATCH, "critic.ppo_mini_batch_size", *MICRO_BATCH_KEYS, SAMPLES, TENSOR_PARALLEL),
    *(f"{ROLLOUT}.{name}" for name in ("data_parallel_size", "pipeline_model_parallel_size")),
)
_MAX_FIXES_IN_A_CHAIN = 20
# verl's own, for a recipe that leaves them out.
DEFAULT_SIZES = {BATCH: 1024, MINI_BATCH: 256, TENSOR_PARALLEL: 2}


def uses_critic(settings: Settings) -> bool:
    chosen = settings.get("critic.enable")
    return bool(
        settings.get("algorithm.adv_estimator", "gae") == "gae" if chosen is None else chosen
    )


def uses_reference(settings: Settings) -> bool:
    return bool(settings.get(f"{ACTOR}.use_kl_loss") or settings.get("algorithm.use_kl_in_reward"))


def is_dynamic(settings: Settings, part: str) -> bool:
    return bool(settings.get(f"{part}.use_dynamic_bsz", settings.get(f"{ACTOR}.use_dynamic_bsz")))


def fills_by_tokens(settings: Settings, part: str, release: str | None) -> bool:
    """After 0.7, verl fills the critic's micro-batches by tokens whatever its settings say."""
    return is_dynamic(settings, part) or (part == "critic" and release not in (None, "0.7"))


def engine_size(settings: Settings) -> int:
    """The GPUs of one rollout engine."""
    size: int = settings.get(TENSOR_PARALLEL, 2) * math.prod(
        settings.get(f"{ROLLOUT}.{name}_parallel_size", 1) for name in ("data", "pipeline_model")
    )
    return size


def data_ranks(settings: Settings, part: str, gpus: int) -> int | None:
    """Among how many a batch is shared. None where that is unknown, or the GPUs cannot be split."""
    keys = engines.replica_keys(settings, part)
    if keys is None or not all(_is_size(settings.get(key, 1)) for key in keys):
        return None
    ranks, left = divmod(gpus, engines.product(settings, keys))
    return None if left else ranks


def _is_size(value: object) -> bool:
    return type(value) is int and 0 < value < 10**9


def _sizes(settings: Settings) -> dict[str, object]:
    keys = [*_SIZE_KEYS]
    for part in (ACTOR, "critic"):
        keys += [
            *(engines.replica_keys(settings, part) or []),
            *engines.expert_keys(settings, part),
        ]
    return {key: settings[key] for key in keys if key in settings}


def unresolved_size(settings: Settings) -> str | None:
    """The key of a size that refers to another key."""
    return next((key for key, size in _sizes(settings).items() if is_reference(size)), None)


def _largest_divisor(number: int, at_most: int) -> int:
    return next(n for n in range(min(number, at_most), 0, -1) if number % n == 0)


def _nearest_multiple(number: int, unit: int) -> int:
    return max(round(number / unit), 1) * unit


def fit_to_gpus(settings: Settings, gpus: int) -> dict[str, int]:
    """The fewest changes that make a recipe's own sizes work on this many GPUs."""
    if _malformed(settings) or unresolved_size(settings) or settings[BATCH] < settings[MINI_BATCH]:
        return {}  # `size_problems` names these, unless the command line corrects them
    samples, mini = settings.get(SAMPLES, 1), settings[MINI_BATCH]
    micro = settings.get(MICRO_BATCH) or 1
    unit = gpus // math.gcd(gpus, samples)
    fitted_mini = mini
    if mini % unit:
        # Among sizes within a tenth of the recipe's, take the one that keeps the GPUs busiest.
        near = [n for n in range(unit, mini * 11 // 10 + 1, unit) if n * 10 >= mini * 9]
        fitted_mini = max(
            near or [_nearest_multiple(mini, unit)],
            key=lambda n: (_largest_divisor(n * samples // gpus, micro), -abs(n - mini)),
        )
    batch = settings[BATCH] // mini * fitted_mini
    wanted = {
        BATCH: batch,
        MINI_BATCH: fitted_mini,
        TENSOR_PARALLEL: _largest_divisor(gpus, settings[TENSOR_PARALLEL]),
    }
    for key, size in settings.items():
        if key.endswith((_TRAIN_MICRO, _SCORE_MICRO)) and type(size) is int and size > 0:
            prompts = fitted_mini if key.endswith(_TRAIN_MICRO) else batch
            wanted[key] = _largest_divisor(prompts * samples // gpus, size)
    return {key: size for key, size in wanted.items() if size != settings[key]}


class SizeProblem(NamedTuple):
    message: str
    # A key and the size that would do, or else advice.
    fix: tuple[str, int] | str
    # Another that would do, for when the first key is the user's.
    other_fix: tuple[str, int] | None = None

    @property
    def hint(self) -> str:
        return self.fix if isinstance(self.fix, str) else f"{self.fix[0]}={self.fix[1]}"


def _malformed(settings: Settings) -> list[SizeProblem]:
    return [
        SizeProblem(f"{key} must be a whole number above 0, not {size!r}", f"{key}=<number>")
        for key, size in _sizes(settings).items()
        if not (_is_size(size) or is_reference(size) or (size is None and key.endswith("_per_gpu")))
    ]


def size_problems(settings: Settings, gpus: int, release: str | None = None) -> list[SizeProblem]:
    if malformed := _malformed(settings):
        return malformed
    if unresolved_size(settings):
        return []
    problems = [
        *_rollout_problems(settings, gpus),
        *_training_problems(settings, ACTOR, gpus, release),
    ]
    if uses_critic(settings):
        problems += _training_problems(settings, "critic", gpus, release)
    return list(dict.fromkeys(problems))


def give_way(
    settings: Settings, gpus: int, release: str | None, fixed: Collection[str]
) -> dict[str, int]:
    """Changes to the recipe's sizes that make them agree with the user's, which are `fixed`."""
    changes: dict[str, int] = {}
    for _ in range(_MAX_FIXES_IN_A_CHAIN):
        problems = size_problems({**settings, **changes}, gpus, release)
        fixes = (fix for problem in problems for fix in (problem.fix, problem.other_fix))
        free = [fix for fix in fixes if isinstance(fix, tuple) and fix[0] not in fixed]
        if not free:
            break
        changes.update(free[:1])
    return changes


def with_whole_fix(
    problems: list[SizeProblem], settings: Settings, gpus: int, release: str | None = None
) -> list[Problem]:
    """One size's fix can call for another's, so the problems share a fix that ends the chain."""
    changes: dict[str, int] = {}
    left = problems
    for _ in range(_MAX_FIXES_IN_A_CHAIN):
        fixes = [problem.fix for problem in left if isinstance(problem.fix, tuple)]
        if len(fixes) < len(left):
            break
        # One at a time, since the later ones may rest on a size that the first changes.
        changes.update(fixes[:1])
        if not (left := size_problems({**settings, **changes}, gpus, release)):
            whole = words_of(changes)
            return list(dict.fromkeys(Problem(problem.message, whole) for problem in problems))
    return [Problem(problem.message, problem.hint) for problem in problems]


def lacks_groups(settings: Settings) -> bool:
    """In distillation, the teacher gives the signal."""
    compares = str(settings.get("algorithm.adv_estimator")).startswith(("grpo", "rloo"))
    return compares and settings.get(SAMPLES, 1) == 1 and not settings.get("distillation.enabled")


def _rollout_problems(settings: Settings, gpus: int) -> Iterator[SizeProblem]:
    tensor = settings.get(TENSOR_PARALLEL, 2)
    engine = engine_size(settings)
    if gpus % engine:
        yield SizeProblem(
            f"{gpus} GPUs cannot be split into rollout engines of {engine} GPUs each",
            (TENSOR_PARALLEL, _largest_divisor(gpus, tensor))
            if engine == tensor
            else f"choose tensor, data and pipeline sizes whose product divides {gpus}",
        )
    samples, ranks = settings.get(SAMPLES, 1), data_ranks(settings, ACTOR, gpus)
    if ranks is None:
        return
    total, dynamic = settings[BATCH] * samples, is_dynamic(settings, ACTOR)
    # verl's own check counts every GPU, unless the engine is Megatron or fills by tokens.
    sharers = ranks if dynamic or engines.engine_of(settings) == engines.MEGATRON else gpus
    if total % sharers:
        unit = math.lcm(settings[MINI_BATCH], sharers // math.gcd(sharers, samples))
        yield SizeProblem(
            f"{total} samples a batch cannot be shared evenly by {_name(sharers, gpus)}",
            (BATCH, _nearest_multiple(settings[BATCH], unit)),
        )
        return
    for part in (ROLLOUT, REFERENCE) if uses_reference(settings) else (ROLLOUT,):
        if not settings.get(f"{part}.log_prob_use_dynamic_bsz", dynamic):
            key = f"{part}.{_SCORE_MICRO}"
            yield from _micro_problems(settings, key, "batch", total, ranks, gpus)


def _name(ranks: int, gpus: int) -> str:
    return f"{gpus} GPUs" if ranks == gpus else f"{ranks} data-parallel ranks"


def _split_problems(settings: Settings, part: str, gpus: int) -> Iterator[SizeProblem]:
    is_fsdp = engines.engine_of(settings) == engines.FSDP
    padding_key = f"{part.removesuffix('.actor')}.model.use_remove_padding"
    is_split = is_fsdp and settings.get(engines.sequence_key(settings, part), 1) > 1
    if is_split and settings.get(padding_key) is False:
        yield SizeProblem("sequence parallelism needs padding removed", f"{padding_key}=True")
    for keys in (engines.replica_keys(settings, part) or [], engines.expert_keys(settings, part)):
        size, given = engines.product(settings, keys), [k for k in keys if settings.get(k, 1) > 1]
        if gpus % size == 0:
            continue
        names = " x ".join(f"{key.rpartition('.')[2]}={settings[key]}" for key in given)
        yield SizeProblem(
            f"{gpus} GPUs cannot be split into the {part.rpartition('.')[2]}'s "
            f"groups of {size}: {names}",
            (given[0], _largest_divisor(gpus, size))
            if len(given) == 1
            else f"choose sizes whose product divides {gpus}, or change --nodes",
        )


def _training_problems(
    settings: Settings, part: str, gpus: int, release: str | None
) -> Iterator[SizeProblem]:
    yield from _split_problems(settings, part, gpus)
    ranks = data_ranks(settings, part, gpus)
    if ranks is None:
        return
    mini_key = f"{part}.ppo_mini_batch_size"
    mini_key = mini_key if mini_key in settings else MINI_BATCH
    batch, mini, samples = settings[BATCH], settings[mini_key], settings.get(SAMPLES, 1)
    unit = ranks // math.gcd(ranks, samples)
    # A mini-batch that divides the batch and that the GPUs can share.
    fitting = (
        unit * _largest_divisor(batch // unit, max(mini // unit, 1)) if batch % unit == 0 else 0
    )
    if mini % unit:
        yield SizeProblem(
            f"{mini * samples} samples a mini-batch cannot be shared evenly by "
            f"{_name(ranks, gpus)}",
            (mini_key, fitting or _nearest_multiple(mini, unit)),
        )
        return
    if batch % mini and batch % unit == 0:
        yield SizeProblem(
            f"a batch of {batch} prompts is not a whole number of mini-batches of {mini}",
            (mini_key, fitting) if batch < mini else (BATCH, _nearest_multiple(batch, mini)),
            # A much smaller one would multiply the optimizer's steps.
            (mini_key, fitting) if 2 * fitting >= mini else None,
        )
    key = f"{part}.{_TRAIN_MICRO}"
    # verl wants the key set even where it then fills by tokens, and any size will do there.
    any_size = fills_by_tokens(settings, part, release) and settings.get(key) is not None
    if not is_dynamic(settings, part) and not any_size:
        yield from _micro_problems(settings, key, "mini-batch", mini * samples, ranks, gpus)


def _micro_problems(
    settings: Settings, key: str, whole: str, total: int, ranks: int, gpus: int
) -> Iterator[SizeProblem]:
    old_key = key.removesuffix("_per_gpu")
    micro, each = settings.get(key), max(total // ranks, 1)
    if settings.get(old_key) is not None:
        if micro is not None:
            yield SizeProblem(f"verl refuses {old_key} together with {key}", f"set only {key}")
    elif micro is None:
        yield SizeProblem(f"{key} is not set", (key, _largest_divisor(each, 8)))
    elif each % micro:
        yield SizeProblem(
            f"{total} samples a {whole} over {_name(ranks, gpus)} is {each} each, "
            f"which a micro-batch of {micro} does not divide",
            (key, _largest_divisor(each, micro)),
        )
