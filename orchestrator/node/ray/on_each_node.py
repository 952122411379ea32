"""Runs a function on chosen nodes of the Ray cluster that this job is in."""

from __future__ import annotations

import hashlib
from pathlib import Path
from typing import Any, Callable, Iterable

from ..container import STATE, problem_with, say


def join() -> list[dict[str, Any]]:
    """Connects to the cluster, and gives its live nodes in the order of their addresses."""
    import ray

    ray.init(log_to_driver=False, ignore_reinit_error=True)
    return sorted((n for n in ray.nodes() if n["Alive"]), key=lambda n: n["NodeManagerAddress"])


def start_on(
    node: dict[str, Any], function: Callable[..., object], *arguments: object, gpus: int = 0
) -> Any:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    # max_calls ends the worker, which would otherwise keep torch in memory for the whole run.
    task = ray.remote(num_cpus=0, num_gpus=gpus, max_calls=1)(function)
    there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
    return task.options(scheduling_strategy=there).remote(*arguments)


def on_every_node(function: Callable[..., object], *arguments: object) -> list[Any]:
    import ray

    return list(ray.get([start_on(node, function, *arguments) for node in join()]))


def ready_every_node(work: Callable[[], None], request: object, paths: Iterable[str]) -> list[str]:
    """What went wrong, by host. `request` is all that `work` depends on, and `paths` its results.

    A cluster that has met the same request is not asked again, which spares the next job's start.
    """
    done = STATE / f"readied-{hashlib.sha256(repr(request).encode()).hexdigest()}"
    if done.exists() and all(Path(path).expanduser().exists() for path in paths):
        say("every node has the data and the model already")
        return []
    say("readying the data and the model on every node")
    problems = [problem for problem in on_every_node(problem_with, work) if problem]
    if not problems and STATE.is_dir():  # only a container has it, and it ends with the cluster
        done.touch()
    return problems
