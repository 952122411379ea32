"""A run's settings by name, and those in which runs differ."""

import re
from collections.abc import Sequence

from orchestrator.frameworks import inputs_of
from orchestrator.frameworks.common.settings import words_by_name
from orchestrator.models.framework import Source
from orchestrator.models.run import RunRecord, RunSpec

# clusterctl sets these from the run's name and from `model`, `data` and `nodes`.
_DERIVED = {
    *("trainer.experiment_name", "trainer.nnodes", "trainer.n_gpus_per_node"),
    *("--nnodes", "--nproc-per-node", "--actor-num-nodes", "--ref-load"),
}
_IN_CACHE = re.compile(r"/(data/[0-9a-f]{16}|uploads/[0-9a-f]{16}|run-models/)")


def _name(source: Source) -> str:
    """A file of this machine may have been edited between two runs."""
    if source.local_path is None:
        return str(source)
    return f"{', '.join(source.members) or source.local_path.name} ({source.version[:6]})"


def _is_own_path(value: str, spec: RunSpec, model: Source | None) -> bool:
    """Whether clusterctl made it from the run's name or from its inputs."""
    path = value.strip("'") + "/"
    if _IN_CACHE.search(path) or path.startswith(f"{spec.checkpoint_dir}/"):
        return True
    if model is None:
        return False
    downloaded = f"/models/{model.location.replace('/', '--')}/"
    return path.endswith(downloaded) or path.startswith(f"{model.location.rstrip('/')}/")


def settings_of(record: RunRecord) -> dict[str, str]:
    """Without those that only follow from its name."""
    spec, sources = record.spec, inputs_of(record.spec)
    inputs = {purpose: _name(source) for purpose, source in sources.items()}
    words = {
        name: value
        for name, value in words_by_name(spec.launch.command).items()
        if name not in _DERIVED and not _is_own_path(value, spec, sources.get("model"))
    }
    return {
        "recipe": spec.recipe,
        **inputs,
        "nodes": str(spec.nodes),
        **({"image": spec.image} if spec.image else {}),
        **({"from": str(spec.origin)} if spec.origin else {}),
        **({"pip": " ".join(spec.pip)} if spec.pip else {}),
        **{f"${name}": value for name, value in spec.user_env.items()},
        **words,
    }


def differences(records: Sequence[RunRecord]) -> list[dict[str, str | None]]:
    """For each run, its values of the settings that are not the same in all."""
    each_own = list(map(settings_of, records))
    names = dict.fromkeys(name for own in each_own for name in own)
    differing = [name for name in names if len({own.get(name) for own in each_own}) > 1]
    return [{name: own.get(name) for name in differing} for own in each_own]


def short_names(names: Sequence[str]) -> dict[str, str]:
    """The fewest last parts, and at least two, that tell each dotted name from the others."""

    def ending(name: str, parts: int) -> str:
        return ".".join(name.split(".")[-parts:])

    def shortest(name: str) -> str:
        for parts in range(2, name.count(".") + 1):
            if sum(ending(other, parts) == ending(name, parts) for other in names) == 1:
                return ending(name, parts)
        return name

    return {name: shortest(name) for name in names}
