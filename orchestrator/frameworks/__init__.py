"""The trainers, each a folder with a `FRAMEWORK`. Only they and `node/` know their names."""

import functools
import importlib
import pkgutil

from orchestrator.errors import BadInput, choices_hint
from orchestrator.models.framework import Framework, Source
from orchestrator.models.run import RunSpec


def framework_names() -> list[str]:
    return [each.name for each in pkgutil.iter_modules(__path__) if each.name != "common"]


@functools.cache
def framework(name: str) -> Framework:
    if name not in framework_names():
        raise BadInput(f"there is no framework '{name}'", choices_hint(name, framework_names()))
    found: Framework = importlib.import_module(f"{__name__}.{name}").FRAMEWORK
    return found


def inputs_of(spec: RunSpec) -> dict[str, Source]:
    """What the run trains with, by purpose. `spec.sources` is what clusterctl readies for it."""
    named = framework(spec.framework).named_inputs(spec.launch, spec.sources.get("model"))
    return spec.sources | named
