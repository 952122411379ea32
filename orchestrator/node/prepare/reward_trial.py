"""Calls a user's reward function once on a real row, as verl's naive reward manager does."""

from __future__ import annotations

import asyncio
import importlib
import importlib.util
import inspect
import json
import os
import subprocess
import sys
import traceback
from pathlib import Path
from typing import Any, Sequence

from ..container import say, with_python_path
from . import data_sources
from .worker_setup import IMPORTS_VARIABLE, add_imports

SKIP_VARIABLE = "CLUSTERCTL_SKIP_REWARD_TRIAL"
# An untrained model can answer anything.
_ANSWER = "I am not sure."
_SECONDS, _MAX_SOURCES = 120, 100


def problem_with_reward(
    config: Any, train_file: str, python_path: Sequence[str], imports: str
) -> str | None:
    """In a process of its own, since the function may exit, hang or load a model."""
    from omegaconf import OmegaConf

    def setting(key: str) -> Any:
        return OmegaConf.select(config, key)

    function = setting("reward.custom_reward_function") or {}
    rollout = "actor_rollout_ref.rollout"
    # These give the function further arguments, which exist only during training.
    gets_more = (
        setting("reward.reward_manager.name") not in data_sources.PLAIN_MANAGERS
        or setting("reward.reward_model.enable")
        or setting(f"{rollout}.multi_turn.enable")
        or setting(f"{rollout}.agent.agent_loop_config_path")
        or setting("data.custom_cls.path")
    )
    if gets_more or os.environ.get(SKIP_VARIABLE):
        return None
    if not function.get("path"):
        column = setting("data.reward_fn_key") or "data_source"
        return _problem_with_sources(train_file, column, python_path)
    request = [OmegaConf.to_container(function, resolve=True), train_file]
    try:
        done = subprocess.run(
            [sys.executable, "-m", __name__],
            input=json.dumps(request),
            env=with_python_path(python_path, {**os.environ, IMPORTS_VARIABLE: imports}),
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_SECONDS,
        )
    except subprocess.TimeoutExpired:
        say(f"warning: the reward function has not scored one row in {_SECONDS} s")
        return None
    if done.returncode == 0:
        say("the reward function scores the first row")
        return None
    cause = (done.stderr.strip().splitlines() or [f"status {done.returncode}"])[-1]
    return (
        f"the reward function fails on the first row, with the answer {_ANSWER!r}: {cause}. "
        f"To train regardless, give --env {SKIP_VARIABLE}=1"
    )


def _problem_with_sources(train_file: str, column: str, python_path: Sequence[str]) -> str | None:
    """Importing verl takes seconds, so it is asked only about names that are not known."""
    from pyarrow.parquet import ParquetFile

    table = ParquetFile(Path(train_file).expanduser()).read([column])
    names = data_sources.unknown(table[column].unique().to_pylist() if table.num_columns else [])
    if not names:
        return None
    try:
        said = subprocess.run(
            [sys.executable, "-m", data_sources.__name__, *names[:_MAX_SOURCES]],
            env=with_python_path(python_path, os.environ),
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_SECONDS,
        ).stdout
    except subprocess.TimeoutExpired:
        return None
    unscored = [name for name in names if data_sources.UNSCORED_MARK + name in said.splitlines()]
    if not unscored:
        return None
    return f"verl has no reward function for the data_source {unscored[0]}; {data_sources.FIX}"


def _module(path: str) -> Any:
    if path.startswith("pkg://"):
        return importlib.import_module(path[len("pkg://") :].replace("/", "."))
    spec = importlib.util.spec_from_file_location("reward", path.replace("file://", "", 1))
    if spec is None or spec.loader is None:
        raise ImportError(f"{path} is no Python file")
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(spec.name, module)
    spec.loader.exec_module(module)
    return module


def _score(function: dict[str, Any], train_file: str) -> None:
    from pyarrow.parquet import ParquetFile

    row = next(ParquetFile(Path(train_file).expanduser()).iter_batches(1)).to_pylist()[0]
    result = getattr(_module(function["path"]), function["name"])(
        data_source=row.get("data_source"),
        solution_str=_ANSWER,
        ground_truth=row["reward_model"]["ground_truth"],
        extra_info={**(row.get("extra_info") or {}), "num_turns": 2, "rollout_reward_scores": {}},
        **(function.get("reward_kwargs") or {}),
    )
    if inspect.iscoroutine(result):
        result = asyncio.run(result)
    score = result.get("score") if isinstance(result, dict) else result
    if not hasattr(score, "__float__"):
        raise SystemExit(f"it returns {result!r:.100}, and not a number or a dict with a 'score'")


if __name__ == "__main__":
    add_imports()
    try:
        _score(*json.load(sys.stdin))
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [each for each in frames if "-packages/" not in each.filename][-1]
        text = " ".join(f"{type(error).__name__}: {error}".split())
        raise SystemExit(f"{Path(own.filename).name}, line {own.lineno}: {text}") from None
