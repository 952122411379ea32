"""What a script says of things that are the run's: its size, its folder, pruning and logging."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from orchestrator.errors import BadInput, Problem
from orchestrator.frameworks.verl import batches, configs, pools
from orchestrator.frameworks.verl.engines import Settings
from orchestrator.frameworks.verl.keys import Schema, unpacked
from orchestrator.frameworks.verl.overrides import (
    Override,
    is_reference,
    parse_overrides,
    setting,
    values_by_key,
    with_value,
    words_of,
)
from orchestrator.models.framework import Asked, Request
from orchestrator.models.recipe import Recipe
from orchestrator.models.validation import check_numbers, host_path
from orchestrator.node.trainers.verl import DELETES, KEEPS, KEEPS_ONE, PRUNING

FOLDER, LOGGER, DEVICE = "trainer.default_local_dir", "trainer.logger", "trainer.device"
_OF_THE_RUN = (pools.NODES, pools.GPUS, FOLDER, *PRUNING)
_CONTENTS = tuple(f"{part}.checkpoint.save_contents" for part in (batches.ACTOR, "critic"))


def asked(recipe: Recipe, words: Sequence[str]) -> Asked:
    check_numbers([*recipe.overrides, *words])
    of_recipe, recipe = configs.without_flags(recipe)
    flags, typed = configs.split_flags(words)
    config = configs.read(of_recipe | flags, recipe, is_local=True)
    given = parse_overrides([*recipe.overrides, *config.overrides, *typed])
    settings = values_by_key(map(Schema(None).spelled, unpacked(given)))
    return Asked(
        nodes=pools.count(settings, pools.NODES),
        gpus_per_node=pools.count(settings, pools.GPUS),
        other_groups=tuple(pools.other_groups(settings)),
        checkpoint_dir=_folder(settings),
        keep_checkpoints=_kept(settings),
        nodes_setting=pools.NODES,
    )


def _folder(settings: Settings) -> str | None:
    with contextlib.suppress(BadInput):
        return host_path(str(settings.get(FOLDER)), FOLDER)
    return None


def _kept(settings: Settings) -> int | None:
    if settings.get(KEEPS_ONE):
        return 1
    counts = (settings.get(key) for key in KEEPS)
    return max((each for each in counts if type(each) is int and each > 0), default=None)


def translated(overrides: Sequence[Override]) -> list[Override]:
    """Without what the run decides, and with what it cannot do without."""
    result = []
    for each in overrides:
        if each.prefix == "~":
            result.append(each)
        elif each.key == LOGGER and _lacks(each.value, "console"):
            result.append(with_value(each, ["console", *_listed(each.value)]))
        elif each.key in _CONTENTS and _lacks(each.value, "model"):
            result.append(with_value(each, ["model", *_listed(each.value)]))
        elif each.key not in _OF_THE_RUN and (each.key, each.value) != (DEVICE, "npu"):
            result.append(each)
    return result


def _listed(value: object) -> list[object]:
    return [each for each in (value if isinstance(value, list) else [value]) if each]


def _lacks(value: object, name: str) -> bool:
    return name not in _listed(value) and not is_reference(value)


def _size(request: Request) -> str:
    return f"the run has {request.nodes} x {request.gpus_per_node} GPUs"


def resizing(given: Settings, request: Request, pool: pools.Pool) -> str | None:
    """How the trainer's GPUs differ from those that the script was written for."""
    shape = {pools.NODES: pool.nodes, pools.GPUS: pool.gpus_per_node}
    changed = {key: given[key] for key in shape if given.get(key, shape[key]) != shape[key]}
    now = words_of({key: shape[key] for key in changed})
    return f"{words_of(changed)} becomes {now}, since {_size(request)}" if changed else None


def _size_notes(given: Settings, request: Request, pool: pools.Pool) -> Iterator[str]:
    if change := resizing(given, request, pool):
        yield change
    elif pools.NODES in given:
        yield f"{pools.NODES}={pool.nodes}: {_size(request)}"
    if others := sum(pools.other_groups(given)):
        idle = request.total_gpus - pool.gpus - others
        yield (
            f"{pool.gpus} GPUs train, and {others} serve {pools.other_users(given)}"
            + (f"; {idle} stay idle" if idle else "")
        )


def notes(given: Settings, request: Request, pool: pools.Pool) -> Iterator[str]:
    """`given` is the settings before `translated`."""
    yield from _size_notes(given, request, pool)
    if FOLDER in given:
        is_taken = _folder(given) == str(PurePosixPath(request.checkpoint_dir).parent)
        how = "holds a folder for each run" if is_taken else "is left out"
        yield (
            f"{FOLDER}={given[FOLDER]} {how}: this run saves in {request.checkpoint_dir}, "
            "and continues no checkpoint that is there already"
        )
    if (kept := _kept(given)) is not None:
        pruning = words_of({key: given[key] for key in (*KEEPS, KEEPS_ONE) if key in given})
        yield (
            f"{pruning} becomes --keep-checkpoints {kept}, unless you give that; "
            "verl's own pruning sees one host only, and could remove the last checkpoint"
        )
    if given.get(DELETES):
        yield f"{DELETES} is left out, since it would delete a checkpoint at each resume"
    if given.get(DEVICE) == "npu":
        yield f"{DEVICE}=npu is left out, since it is for Ascend"
    if LOGGER in given and _lacks(given[LOGGER], "console"):
        yield f"{LOGGER} also gets console, from which clusterctl reads the steps"
    for key in _CONTENTS:
        if key in given and _lacks(given[key], "model"):
            yield f"{key} also gets model, without which a resume would not load the weights"


def warnings(settings: Settings) -> Iterator[str]:
    for key in _CONTENTS:
        lacking = [name for name in ("optimizer", "extra") if _lacks(settings.get(key, name), name)]
        if lacking:
            yield (
                f"{key} lacks {' and '.join(lacking)}, so after a fault the optimizer's state "
                "or the learning rate's schedule starts again"
            )


def problems(given: Settings) -> Iterator[Problem]:
    for key in (pools.NODES, pools.GPUS, *KEEPS):
        value = given.get(key)
        if not (value in (None, "") or is_reference(value) or type(value) is int):
            yield Problem(f"{key} must be a whole number, not {value!r}", f"{key}=<number>")


def pruning_problems(settings: Settings) -> Iterator[Problem]:
    """For a key within a mapping, which `translated` does not take out."""
    for key in PRUNING:
        if settings.get(key):
            message = f"with {key}, verl prunes on one host only and can remove the last checkpoint"
            yield Problem(message, "leave it out, and use --keep-checkpoints N")


def per_gpu_sizes(given: Settings, own_keys: set[str], gpus: int) -> dict[str, Override]:
    """By each older key, which counts the rows of all GPUs: the setting that takes its place.

    After 0.7, verl still accepts the older keys, and then asserts that the newer ones are set.
    """
    sizes = {}
    for key, part in batches.MICRO_BATCH_KEYS.items():
        old = key.removesuffix("_per_gpu")
        size = given.get(old)
        is_both = key in own_keys and old in own_keys and given.get(key) is not None
        ranks = batches.data_ranks(given, part, gpus)
        if type(size) is int and size > 0 and ranks and not is_both:
            sizes[old] = setting(key, max(size // ranks, 1))
    return sizes
