"""The memory estimate beside what memory_step.py measured, as docs/memory.md shows it."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.memory_cases import CASES, HELD_OUT, MODELS
from orchestrator.frameworks.common.model_shape import from_config
from orchestrator.frameworks.verl import batches, memory
from orchestrator.frameworks.verl.overrides import parse_overrides
from orchestrator.frameworks.verl.releases import AMD_BRANCH
from orchestrator.models.gpus import GIB

MEASURED = Path(__file__).with_name("memory_measured.jsonl")
HEADING = "| Case | Held out | GPUs | Estimate | Allocated | Error | Reserved |"
PHASES = {
    "rollout": "the rollout",
    "weight sync": "the weight sync",
    "actor log-probs": "the actor's log-probs",
    "reference log-probs": "the reference's log-probs",
    "actor update": "the actor's update",
    "critic values": "the critic's values",
    "critic update": "the critic's update",
}


class Comparison(NamedTuple):
    """Of the trainer's process alone, in bytes."""

    phase: str
    floor: float
    estimate: float
    allocated: int
    reserved: int


def comparisons() -> Iterator[tuple[str, list[Comparison]]]:
    for line in MEASURED.read_text().splitlines():
        record = json.loads(line)
        _, model, gpus, _ = CASES[record["case"]]
        settings = {each.key: each.value for each in parse_overrides(record["overrides"])}
        shape = from_config(MODELS[model])
        critic = shape if batches.uses_critic(settings) else None
        found = memory.estimate(settings, memory.Workload(shape, critic, 1, gpus, 0, AMD_BRANCH))
        phases = {phase.name: phase for phase in found.phases}
        rows = []
        for label, peak in record["peaks"].items():
            phase = phases[PHASES[label]]
            floor, working = phase.floor, phase.working
            if label == "weight sync":  # vLLM did not run, so nothing was sent to it
                floor, working = floor - found.engine.weights, working - memory.DEFAULT_BUCKET_BYTES
            rows.append(Comparison(label, floor, floor + working, **peak))
        yield record["case"], rows


def main() -> None:
    print(HEADING, "|---" * 7 + "|", sep="\n")
    for case, rows in comparisons():
        fullest = max(rows, key=lambda row: row.allocated)
        estimate, reserved = max(row.estimate for row in rows), max(row.reserved for row in rows)
        cells = [case, "yes" if case in HELD_OUT else "no", str(CASES[case][2])]
        cells += [f"{size / GIB:.1f}" for size in (estimate, fullest.allocated)]
        cells += [f"{estimate / fullest.allocated - 1:+.0%}", f"{reserved / GIB:.1f}"]
        print("| " + " | ".join(cells) + " |")


if __name__ == "__main__":
    main()
