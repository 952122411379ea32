"""One run on the terminal, or as JSON."""

import statistics
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from orchestrator.cli.diagnose import diagnoses_json, print_diagnoses
from orchestrator.cli.output import paint, print_json, print_table
from orchestrator.util.durations import format_duration
from orchestrator.util.text import last_lines

if TYPE_CHECKING:
    from orchestrator.api.runs import Run
    from orchestrator.models.gpus import GpuUse
    from orchestrator.models.run import RunRecord

_COLOURS = {"succeeded": "green", "failed": "red"}
_SHOWN_WARNINGS, _SHOWN_SETTINGS = 5, 4
_BARS = "▁▂▃▄▅▆▇█"


def run_json(run: "Run", record: "RunRecord") -> dict[str, Any]:
    return record.summary().model_dump(mode="json") | {"log": str(run.log_file)}


def full_json(
    run: "Run", record: "RunRecord", gpus: "Mapping[str, Sequence[GpuUse]] | None" = None
) -> dict[str, Any]:
    found = run.causes() if record.status.state == "failed" else []
    nodes = [{"host": name, "gpus": list(map(asdict, use))} for name, use in (gpus or {}).items()]
    return run_json(run, record) | {"findings": diagnoses_json(found), "nodes": nodes}


def steps_of(record: "RunRecord") -> str:
    return f"{record.progress.step or 0}/{record.progress.total_steps or '?'}"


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


def _details(record: "RunRecord") -> dict[str, str]:
    from orchestrator.models.run import user_name

    status, progress, details = record.status, record.progress, {}
    if status.reason:
        details["reason"] = status.reason
    if record.spec.owner != user_name():
        details["owner"] = record.spec.owner
    if record.place or status.state == "recovering":
        details["now"] = str(record.place or status.events[-1].message)
    if status.out_of_contact and not record.is_over:
        details["contact"] = "lost, so these metrics may be old"
    if len(progress.recent_rewards) > 1:
        details["reward"] = _trend(progress.recent_rewards)
    if progress.validations:
        scores = (f"{score:.3f} at step {step}" for step, score in progress.validations.items())
        details["validation"] = ", ".join(scores)
    if progress.tokens_per_gpu_second:
        details["throughput"] = f"{progress.tokens_per_gpu_second:,.0f} tokens/s/GPU"
    if progress.seconds_left and not record.is_over:
        details["time left"] = format_duration(progress.seconds_left)
    details |= {"restarts": _restarts(record), "checkpoints": _checkpoints(record)}
    if record.spec.launch.outputs_dir and record.has_started:
        where = "" if record.spec.is_local else f" (clusterctl download {record.name})"
        details["outputs"] = f"{record.outputs_dir}{where}"
    return details


def _restarts(record: "RunRecord") -> str:
    count = sum(bool(attempt.fault) for attempt in record.status.history[:-1])
    faults = [event.message for event in record.status.events if event.kind == "fault"]
    return f"{count}; the last fault: {faults[-1].splitlines()[0]}" if faults else str(count)


def _checkpoints(record: "RunRecord") -> str:
    text = record.spec.checkpoint_dir
    if record.status.checkpoint_step:
        text = f"step {record.status.checkpoint_step}, in {text}"
    if record.spec.is_local:
        return text
    notes = ["on the hosts"]
    if record.status.mirrored_step:
        notes.append(f"step {record.status.mirrored_step} is mirrored")
    if record.status.checkpoint_problem:
        notes.append(record.status.checkpoint_problem)
    return f"{text} ({'; '.join(notes)})"


def _headline(record: "RunRecord") -> str:
    state, progress = record.status.state, record.progress
    text = f"{paint(state.upper(), _COLOURS.get(state, 'yellow'))}  {record.name}"
    text += f" at step {steps_of(record)}"
    if progress.reward is not None:
        text += f", reward {progress.reward:.3f}"
    if "loss" in progress.non_finite:
        text += f", loss {progress.non_finite['loss']}"
    elif progress.loss is not None:
        text += f", loss {progress.loss:.4g}"
    return text


def print_run(
    run: "Run",
    record: "RunRecord",
    as_json: bool,
    gpus: "Mapping[str, Sequence[GpuUse]] | None" = None,
) -> None:
    if as_json:
        print_json(full_json(run, record, gpus))
        return
    has_failed, gpus = record.status.state == "failed", gpus or {}
    found = run.causes() if has_failed else []
    print(_headline(record))
    for label, text in _details(record).items():
        print(f"  {label}: {text}")
    for each in record.status.warnings[-_SHOWN_WARNINGS:]:
        print(f"  {paint('warning:', 'yellow')} {each.kind} at step {each.step}: {each.message}")
    for host, use in gpus.items():
        print(f"  {host}: {_gpus(use)}")
    if run.has_log():
        print(f"  log: {run.log_file}")
        if has_failed and not found:
            print(f"  the log ends:{last_lines(''.join(run.log_pieces(only_the_end=True)))}")
    print_diagnoses(found, sys.stdout)
    if not record.is_over:
        print(f"next: clusterctl status {record.name} --follow, or clusterctl stop {record.name}")
    elif record.status.state != "succeeded" and record.status.checkpoint_step:
        print(f"next: clusterctl resume {record.name}")
    elif record.status.has_unsaved_work:
        print(f"next: clusterctl export {record.name}")


def print_runs(records: "Sequence[RunRecord]") -> None:
    from orchestrator.api.comparisons import own_settings

    settings = own_settings(records)
    is_team = len({each.spec.owner for each in records}) > 1
    more = {
        "OWNER": [each.spec.owner if is_team else None for each in records],
        "SETTINGS": [_settings(settings[each.name]) for each in records],
        "WAITS FOR": [each.place.waiting_for if each.place else None for each in records],
    }
    more = {title: cells for title, cells in more.items() if any(cells)}
    rows = [[*_row(each), *cells] for each, *cells in zip(records, *more.values(), strict=True)]
    print_table(["RUN", "STATE", "STEP", "REWARD", "WHERE", "STARTED", *more], rows)


def _settings(own: Mapping[str, str | None]) -> str | None:
    from orchestrator.api.comparisons import short_names

    labels = short_names(list(own))
    words = [f"{labels[name]}={value}" for name, value in own.items() if value is not None]
    more = f" and {len(words) - _SHOWN_SETTINGS} more" if words[_SHOWN_SETTINGS:] else ""
    return " ".join(words[:_SHOWN_SETTINGS]) + more or None


def _row(record: "RunRecord") -> list[str | None]:
    reward = record.progress.reward
    return [
        record.name,
        f"queued ({record.place.position})" if record.place else record.status.state,
        steps_of(record),
        None if reward is None else f"{reward:.3f}",
        record.spec.fleet or "local",
        f"{record.created.astimezone():%Y-%m-%d %H:%M}",
    ]
