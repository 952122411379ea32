"""One run on the terminal, or as JSON."""

import statistics
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from orchestrator.cli.diagnose import diagnoses_json, print_diagnoses
from orchestrator.cli.output import paint, print_json
from orchestrator.util.durations import format_duration

if TYPE_CHECKING:
    from orchestrator.clients.dstack.api import GpuUse
    from orchestrator.models.run import RunRecord

_COLOURS = {"succeeded": "green", "failed": "red"}
_BARS = "▁▂▃▄▅▆▇█"


def run_json(record: "RunRecord") -> dict[str, Any]:
    from orchestrator.store.runs import RunStore

    return record.summary() | {"log": str(RunStore(record.name).log_file)}


def steps_of(record: "RunRecord") -> str:
    return f"{record.step or 0}/{record.total_steps or '?'}"


def _trend(rewards: Sequence[float]) -> str:
    low, high, half = min(rewards), max(rewards), len(rewards) // 2
    levels = (round((value - low) / (high - low or 1) * (len(_BARS) - 1)) for value in rewards)
    can_draw = (sys.stdout.encoding or "").lower().startswith("utf")
    bars = "".join(_BARS[level] for level in levels) + " " if can_draw else ""
    before, after = statistics.mean(rewards[:half]), statistics.mean(rewards[half:])
    return f"{bars}mean {after:.3f} in the last {len(rewards) - half} steps, {before:.3f} before"


def _gpus(use: "Sequence[GpuUse]") -> str:
    if not use:
        return "no sample (dstack takes them with the image's amd-smi, and needs cgroup v2)"
    percents, memory = [gpu.percent for gpu in use], max(gpu.memory_bytes or 0 for gpu in use)
    busy = f"GPUs {statistics.mean(percents):.0f}% busy (the least {min(percents):.0f}%)"
    return f"{busy}, up to {memory / 2**30:.0f} GiB in use"


def _details(record: "RunRecord") -> dict[str, str | None]:
    speed, left = record.tokens_per_gpu_second, None if record.is_over else record.seconds_left
    faults = [event.message.splitlines()[0] for event in record.events if event.kind == "fault"]
    saved = f"step {record.checkpoint_step}, in " if record.checkpoint_step else ""
    return {
        "reason": record.reason,
        "now": record.events[-1].message if record.state == "recovering" else None,
        "contact": "lost, so these metrics may be old"
        if record.out_of_contact and not record.is_over
        else None,
        "reward": _trend(record.recent_rewards) if record.recent_rewards[1:] else None,
        "validation": ", ".join(
            f"{score:.3f} at step {step}" for step, score in record.validations.items()
        ),
        "throughput": f"{speed:,.0f} tokens/s/GPU" if speed else None,
        "time left": format_duration(left) if left else None,
        "restarts": f"{sum(bool(each.fault) for each in record.history[:-1])}"
        + (f"; the last fault: {faults[-1]}" if faults else ""),
        "checkpoints": saved + record.checkpoint_dir + (" (on the hosts)" if record.fleet else ""),
    }


def print_run(
    record: "RunRecord", as_json: bool, gpus: "Mapping[str, Sequence[GpuUse]] | None" = None
) -> None:
    from orchestrator.runs import diagnosis
    from orchestrator.store.runs import RunStore
    from orchestrator.util.text import last_lines, read_text, strip_colours

    found = diagnosis.of_run(RunStore(record.name)) if record.state == "failed" else []
    if as_json:
        nodes = [
            {"host": name, "gpus": list(map(asdict, use))} for name, use in (gpus or {}).items()
        ]
        print_json(run_json(record) | {"findings": diagnoses_json(found), "nodes": nodes})
        return
    state = paint(record.state.upper(), _COLOURS.get(record.state, "yellow"))
    reward = "" if record.reward is None else f", reward {record.reward:.3f}"
    reward += "" if record.loss is None else f", loss {record.loss:.4g}"
    print(f"{state}  {record.name} at step {steps_of(record)}{reward}")
    lines = [*_details(record).items(), *((name, _gpus(use)) for name, use in (gpus or {}).items())]
    for label, text in lines:
        if text:
            print(f"  {label}: {text}")
    log_file = RunStore(record.name).log_file
    if log_file.exists() and log_file.stat().st_size:
        print(f"  log: {log_file}")
        if record.state == "failed" and not found:
            print(f"  the log ends:{last_lines(strip_colours(read_text(log_file)))}")
    print_diagnoses(found, sys.stdout)
    if not record.is_over:
        print(f"next: clusterctl status {record.name} --follow, or clusterctl stop {record.name}")
    elif record.state != "succeeded" and record.checkpoint_step:
        print(f"next: clusterctl resume {record.name}")
