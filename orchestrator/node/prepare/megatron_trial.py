"""Imports slime or Miles in this image, and gives its parser the command, before any download."""

from __future__ import annotations

import argparse
import importlib
import os
import runpy
import subprocess
import sys
import traceback
from pathlib import Path
from typing import Any, Sequence

from ..container import with_python_path
from .megatron import Command

# A first import may compile GPU kernels.
MAX_SECONDS = 1200
# train.py does not import these: its Ray workers do, once they hold the GPUs.
_OF_WORKERS = ("backends/megatron_utils/actor.py", "rollout/sglang_rollout.py")
_VERDICT = "trial failed: "
_FIX = "give the recipe an `image` and a `source` that belong together, or `pip` for a package"


def try_trainer(command: Command, tools: Sequence[str], python_path: Sequence[str]) -> None:
    """In a process of its own, since a library for another GPU or torch can crash it."""
    if not Path(command.script).is_file():
        raise ValueError(f"there is no {command.script}; {_FIX}")
    try:
        done = subprocess.run(
            [sys.executable, "-m", __name__, *tools, "--", command.script, *command.words],
            env={**with_python_path(python_path, os.environ), "HF_HUB_OFFLINE": "1"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=MAX_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise ValueError(f"importing the trainer took over {MAX_SECONDS} s; {_FIX}") from None
    if not done.returncode:
        return
    _, found, verdict = done.stdout.rpartition(_VERDICT)
    crash = f"it ended with status {done.returncode}: {done.stderr.strip()[-500:]}"
    raise ValueError(verdict if found else f"the trainer cannot be imported: {crash}; {_FIX}")


class _Refused(BaseException):
    """Not an Exception, which the trainer might catch."""


class _Accepted(BaseException):
    pass


def _parse(parse_args: Any) -> None:
    """As far as the parser itself. The checks after it open the model, which is not here yet."""
    parse_known_args = argparse.ArgumentParser.parse_known_args
    is_parsed = False

    def noting(*arguments: Any, **options: Any) -> Any:
        nonlocal is_parsed
        namespace, rest = parse_known_args(*arguments, **options)
        # The trainer's own flags are parsed first. This one is Megatron's, in the last parser.
        is_parsed = is_parsed or hasattr(namespace, "num_layers")
        if is_parsed and not rest:
            raise _Accepted
        # Some commits refuse the rest, and some have parsed it already.
        return namespace, rest

    def refuse(_: object, message: str) -> None:
        raise _Refused(message)

    argparse.ArgumentParser.parse_known_args = noting  # type: ignore[method-assign]
    argparse.ArgumentParser.error = refuse  # type: ignore[method-assign, assignment]
    try:
        parse_args()
    except _Accepted:
        pass
    except Exception:
        if not is_parsed:
            raise


def _try(tools: Sequence[str], script: str) -> None:
    home = Path(script).parent
    trainer = runpy.run_path(script)
    for file in _OF_WORKERS:
        for package in ("slime", "miles"):
            if (home / package / file).is_file():
                importlib.import_module(f"{package}.{file[:-3].replace('/', '.')}")
    for tool in tools:
        runpy.run_path(tool)
    if "parse_args" in trainer:
        _parse(trainer["parse_args"])


def main() -> None:
    split = sys.argv.index("--")
    tools, sys.argv = sys.argv[1:split], sys.argv[split + 1 :]
    try:
        _try(tools, sys.argv[0])
    except _Refused as refusal:
        verdict = f"the trainer refuses its command: {str(refusal)[:500]}; correct that flag"
    except Exception as error:  # an import runs any code
        place = traceback.extract_tb(error.__traceback__)[-1]
        cause = f"{place.filename}, line {place.lineno}: {type(error).__name__}: {str(error)[:500]}"
        verdict = f"the trainer cannot be imported: {cause}; {_FIX}"
    else:
        verdict = ""
    print(verdict and f"{_VERDICT}{verdict}", flush=True)
    os._exit(1 if verdict else 0)  # GPU libraries can hang or crash as they unload


if __name__ == "__main__":
    main()
