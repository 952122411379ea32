"""Reads `step:N - name:value - ...`, the line of verl's console logger and of our own scripts."""

from __future__ import annotations

import re
from typing import Callable

from .records import Step

_STEP = re.compile(r"(?:^|[\s\])])step:(\d{1,12}) - (.*)")
# A value is a bare number, or numpy's spelling of one.
_METRIC = re.compile(
    r"(?P<name>\S.*):(?:np\.\w+\()?(?P<value>-?(?:\d[\d.]*(?:e[+-]?\d+)?|nan|inf))"
)
_TOTAL = re.compile(r"Total training steps: (\d{1,12})|Training Progress:.{0,200}?\d/(\d{1,12}) ")
_RESUME = re.compile(
    r"(?:Resuming from .{0,4096}global_step_|Training starts after step )(\d{1,12})"
    r"|Training from scratch"
)


def read_step(line: str) -> Step | None:
    match = _STEP.search(line) if "step:" in line else None
    if not match:
        return None
    metrics = {}
    for part in match[2].split(" - "):
        metric = _METRIC.match(part)
        if metric and metric["value"].count(".") < 2:
            metrics[metric["name"]] = float(metric["value"])
    if not metrics:
        return None
    scores = [v for name, v in metrics.items() if name.startswith("val-core/") and "/mean@" in name]
    return Step(
        number=int(match[1]),
        metrics=metrics,
        reward=metrics.get("critic/score/mean"),
        validation=sum(scores) / len(scores) if scores else None,
        seconds=metrics.get("perf/time_per_step"),
        tokens_per_gpu_second=metrics.get("perf/throughput"),
        loss=metrics.get("loss"),
        saving_seconds=metrics.get("timing_s/save_checkpoint"),
        validation_seconds=metrics.get("timing_s/testing"),
    )


def read_total_steps(line: str) -> int | None:
    match = _TOTAL.search(line) if "raining " in line else None
    return int(match[1] or match[2]) if match else None


def read_resume(line: str) -> int | None:
    match = _RESUME.search(line) if "ing " in line else None
    return int(match[1] or 0) if match else None


def step_reader() -> Callable[[str], Step | None]:
    return read_step
