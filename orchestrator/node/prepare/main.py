"""Readies nodes for a trainer: its source, model and data, and a conversion of the weights."""

from __future__ import annotations

import argparse
import functools
import itertools
import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Iterable, Sequence

from ..container import problem_with, say, with_python_path
from ..git import check_out
from ..ray.on_each_node import ready_every_node
from . import cache, hub, toy
from .formats import Conversion, Row, with_every_loss_mask
from .megatron import Command, read_config
from .megatron_trial import try_trainer


def _model(kind: str, location: str, folder: Path) -> None:
    if kind == "generated":
        cache.make_once(folder, toy.build_model)
    elif kind == "hub":
        cache.make_once(folder, lambda draft: hub.download_model(location, folder=draft))


def _try(trainer: Command, options: argparse.Namespace) -> None:
    """Finds in seconds what would otherwise fail after the downloads and the conversion."""
    tools = [Command.parse(options.converter).script] if options.convert_into else []
    try_trainer(trainer, tools, options.python_path)
    kind, location, folder = options.model
    with tempfile.TemporaryDirectory() as scratch:
        if kind == "hub" and not Path(folder).is_dir():
            folder = scratch
            hub.download_config(location, Path(scratch))
        trainer.added_words(read_config(Path(folder)))


def _require_architecture(folder: Path, claims: list[list[str]]) -> None:
    """For the stored commands of runs that an earlier release started."""
    config = json.loads((folder / "config.json").read_text())
    config = {**config, **config.get("text_config", {})}
    config = {**config.get("rope_parameters", {}), **config}
    wrong = [
        f"{flag} {config[key]} (not {value})"
        for flag, key, value in claims
        if isinstance(config.get(key), (int, float)) and float(config[key]) != float(value)
    ]
    if wrong:
        raise ValueError(
            f"the model needs {', '.join(wrong)}; its flags are the recipe's model_flags"
        )


def _data(words: list[str], options: argparse.Namespace, *, is_for_eval: bool) -> None:
    row_format, kind, location, file = words
    convert = Conversion(row_format, options.columns, is_for_eval)
    # A run that an earlier release started has the training split in its hosts' caches.
    split = "test" if is_for_eval and options.columns is not None else "train"

    def fill(draft: Path) -> None:
        splits = cache.read_splits(kind, location, convert)
        rows: Iterable[Row] = itertools.islice(splits.get(split, splits["train"]), options.max_rows)
        if row_format == "text-messages":
            rows = with_every_loss_mask(list(rows))
        cache.write_rows(rows, draft / Path(file).name)

    cache.make_once(Path(file).parent, fill)


def _convert(command: list[str], python_path: list[str], draft: Path) -> None:
    env = with_python_path(python_path, os.environ)
    output = subprocess.run(
        [*command, str(draft)],
        env=env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    if output.returncode:
        raise ValueError(f"converting the weights failed: {output.stdout.strip()[-1500:]}")


def prepare_node(options: argparse.Namespace) -> None:
    if options.source:
        repository, commit, folder = options.source
        cache.make_once(Path(folder), lambda draft: check_out(repository, commit, draft))
    if options.trainer:
        _try(Command.parse(options.trainer), options)
    for index, words in enumerate(options.data):
        _data(words, options, is_for_eval=index > 0)
    if options.model:
        _model(options.model[0], options.model[1], Path(options.model[2]))
        claims = [claim.split(":") for claim in options.expect]
        _require_architecture(Path(options.model[2]), claims)
    if options.convert_into:
        command, path = options.converter, options.python_path
        cache.make_once(options.convert_into, lambda draft: _convert(command, path, draft))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--through-ray", action="store_true", help="on every node, not only here")
    parser.add_argument("--source", nargs=3, metavar=("REPOSITORY", "COMMIT", "FOLDER"))
    parser.add_argument("--model", nargs=3, metavar=("KIND", "LOCATION", "FOLDER"))
    parser.add_argument("--expect", action="append", default=[], metavar="FLAG:CONFIG_KEY:VALUE")
    parser.add_argument(
        "--data", nargs=4, action="append", default=[], help="FORMAT KIND LOCATION FILE"
    )
    parser.add_argument("--columns", type=json.loads)
    parser.add_argument("--most-rows", dest="max_rows", type=int)
    parser.add_argument("--python-path", action="append", default=[])
    parser.add_argument("--trainer", type=shlex.split, help="slime's or Miles's command, to try")
    parser.add_argument("--convert-into", type=Path)
    parser.add_argument("converter", nargs="*", help="gets the folder to fill as its last word")
    options = parser.parse_args()
    work = functools.partial(prepare_node, options)
    problems: Sequence[str | None]
    if options.through_ray:
        made = [each[-1] for each in (options.source, options.model, *options.data) if each]
        problems = ready_every_node(work, options, filter(None, [*made, options.convert_into]))
    else:
        say("readying the source, the data and the model")
        problems = [problem_with(work)]
    for problem in filter(None, problems):
        say(f"error: {problem}")
    sys.exit(1 if any(problems) else 0)
