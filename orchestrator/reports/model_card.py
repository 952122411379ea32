"""The README of an exported model: where it came from, and how well it did."""

import math
import re
from collections.abc import Sequence
from pathlib import PurePosixPath

import yaml

from orchestrator.frameworks import inputs_of
from orchestrator.models.framework import Source, Step
from orchestrator.models.run import RunRecord
from orchestrator.reports.settings import settings_of


def _name(source: Source | None) -> str:
    """A card is passed on, so it holds no path of the user's machine."""
    if source is None:
        return "unknown"
    if source.kind == "hub":
        return source.location
    return ", ".join(PurePosixPath(each).name for each in re.split(", (?=[/~])", str(source)))


def base_model_of(record: RunRecord) -> str:
    """As a loader would take it."""
    source = inputs_of(record.spec).get("model")
    return str(source.local_path or source.location) if source else ""


def _block(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}yaml\n{text}{fence}\n"


def model_card(record: RunRecord, step: int, steps: Sequence[Step], *, is_adapter: bool) -> str:
    spec, settings, inputs = record.spec, settings_of(record), inputs_of(record.spec)
    model = inputs.get("model")
    head: dict[str, object] = {"library_name": "peft" if is_adapter else "transformers"}
    if model and model.kind == "hub":
        head["base_model"] = model.location
    head["tags"] = [spec.framework, "clusterctl"]
    origin = {
        "base model": _name(model),
        "data": _name(inputs.get("data")),
        "recipe": spec.recipe,
        "trainer": spec.framework,
        "image": spec.image or "none",
        "GPUs": 0 if spec.is_local else spec.nodes * spec.gpus_per_node,
        "step": step,
        **({"branched from": str(spec.origin)} if spec.origin else {}),
    }
    kept = [each for each in steps if each.number <= step]
    results: dict[str, float] = {}
    for name in ("reward", "loss", "validation"):
        values = [(each.number, getattr(each, name)) for each in kept]
        finite = [(at, value) for at, value in values if value is not None and math.isfinite(value)]
        results |= {f"{name} at step {at}": round(v, 4) for at, v in finite[:1] + finite[-1:]}
    own = {key: value for key, value in settings.items() if key not in ("model", "data")}
    parts = {"Origin": origin, "Metrics": results, "Settings": own}

    def dumped(values: object) -> str:
        return yaml.safe_dump(values, sort_keys=False, allow_unicode=True, width=1000)

    sections = [f"## {title}\n\n{_block(dumped(each))}" for title, each in parts.items() if each]
    return "\n".join([f"---\n{dumped(head)}---\n\n# {record.name}, step {step}\n", *sections])
