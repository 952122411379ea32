"""The Ray job that runs before verl: checks the command, then readies every node.

verl's driver can land on any node, so each one needs the data and the model.
"""

from __future__ import annotations

import argparse
import functools
import importlib.util
import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..container import problem_with, say, stop
from ..git import check_out
from ..ray.on_each_node import on_every_node, ready_every_node
from ..trainers.verl import PRUNING
from . import cache, hub, model_pins, toy
from .epochs import Length
from .formats import Conversion
from .reward_trial import problem_with_reward


def _installed_verl() -> tuple[Path, str]:
    """Its folder and its version."""
    spec = importlib.util.find_spec("verl")
    if spec is None or spec.origin is None:
        raise stop("this image has no verl; name one that does with --image")
    package = Path(spec.origin).parent
    version_file = package / "version/version"
    version = version_file.read_text().strip() if version_file.exists() else "(unknown version)"
    return package, version


def compose(words: list[str]) -> Any:
    """Reads verl's YAML without importing verl, which would take torch's ten seconds."""
    import hydra
    from hydra.errors import HydraException

    package, version = _installed_verl()
    flags = dict(word.split("=", 1) for word in words if word.startswith("--"))
    overrides = [word for word in words if not word.startswith("--")]
    name = flags.get("--config-name", "ppo_trainer")
    # Hydra takes a relative path from main_ppo.py.
    folder = package / "trainer" / flags.get("--config-path", "config")
    if "--config-dir" in flags:
        # `compose` has no such flag, and looks for the first file in the first folder alone.
        other = Path(flags["--config-dir"]).resolve()
        if not any((folder / each).is_file() for each in (name, f"{name}.yaml")):
            folder, other = other, folder
        overrides.insert(0, f"hydra.searchpath=['file://{other}']")
    try:
        with hydra.initialize_config_dir(str(folder), version_base=None):
            config = hydra.compose(name, overrides)
    except HydraException as error:
        # Hydra goes on to suggest a "+", which composes and then fails inside the trainer.
        cause = str(error).splitlines()[0]
        raise stop(f"verl {version} in this image refuses the command: {cause}") from error
    say(f"the command composes with verl {version}")
    return config


def refuse_own_pruning(config: Any) -> None:
    """A submit takes these out of a command, and cannot out of a file that only the nodes have."""
    for key in PRUNING:
        if config.trainer.get(key.removeprefix("trainer.")):
            raise stop(
                f"with {key}, verl prunes on one host only and can remove the last "
                "checkpoint; take it out of the configuration, and use --keep-checkpoints N"
            )


def _fetch_source(repository: str, commit: str, folder: str) -> None:
    cache.make_once(Path(folder), lambda draft: check_out(repository, commit, draft))


def _use_own_code(options: argparse.Namespace) -> None:
    if options.source:
        work = functools.partial(_fetch_source, *options.source)
        if problems := list(filter(None, on_every_node(problem_with, work))):
            raise stop("; ".join(problems))
        # Python would take the image's verl without a word.
        if not Path(options.source[2], "verl/__init__.py").exists():
            raise stop(f"{options.source[0]} has no verl at that commit")
    sys.path[:0] = options.python_path


def _prepare_data(words: list[str], columns: dict[str, str] | None, use: str) -> None:
    """With a `use`, which is train or test, the set is not split."""
    row_format, kind, location, folder = words
    convert = Conversion(row_format, columns, is_for_eval=use == "test")

    def fill(draft: Path) -> None:
        splits = {
            name: list(rows) for name, rows in cache.read_splits(kind, location, convert).items()
        }
        if use:
            splits = {use: splits.get(use, splits["train"])}
        elif "test" not in splits:
            rows, count = splits["train"], cache.held_out(len(splits["train"]))
            splits = {"train": rows[:-count], "test": rows[-count:]}
        for name, rows in splits.items():
            cache.write_rows(rows, draft / f"{name}.parquet")

    cache.make_once(Path(folder), fill)


def _prepare_model(location: str) -> Path:
    """A hub name comes only from the command of a run that an earlier release started."""
    if location.startswith(("/", "~")):
        return Path(location).expanduser()
    return hub.cached_snapshot(location) or hub.download_model(location)


@dataclass
class Needs:
    """All that the nodes are readied from."""

    data: list[str] | None
    train_files: list[str]
    val_files: list[str]
    batch: int
    # The actor's, and then the critic's.
    models: list[str]
    generate_model: bool
    seed: int
    shards: int
    # Empty with no revision to record there, so that the next run's needs can equal this one's.
    run_folder: str
    # By hub name: the path that the trainer is given, and the revision that is to be there.
    links: dict[str, str]
    revisions: dict[str, str]
    # None where the epochs cannot run out.
    length: Length | None
    eval_data: list[str] | None = None
    columns: dict[str, str] | None = None


def _choose_revisions(names: list[str], run_folder: str) -> dict[str, str]:
    nodes = on_every_node(model_pins.holdings, names, run_folder) if names else []
    try:
        return {name: model_pins.choose_revision(name, nodes) for name in names}
    except hub.HubError as error:
        raise stop(str(error)) from error


def _length(config: Any, version: str) -> Length | None:
    steps, epochs = config.trainer.total_training_steps, config.trainer.total_epochs
    if not (isinstance(steps, int) and isinstance(epochs, int)):
        return None
    return Length(steps, epochs, config.data.get("train_max_samples") or -1, version)


def needs_of(options: argparse.Namespace, config: Any, version: str) -> Needs:
    actor, files = config.actor_rollout_ref, (config.data.train_files, config.data.val_files)
    train, val = ([each] if isinstance(each, str) else list(each) for each in files)
    links, run_folder = dict(options.hub_model), config.trainer.default_local_dir
    return Needs(
        data=options.data,
        train_files=train,
        val_files=val,
        batch=config.data.train_batch_size,
        models=[actor.model.path, *([config.critic.model.path] if options.critic else [])],
        generate_model=options.generate_model,
        seed=config.data.get("seed") or 0,
        shards=actor.rollout.tensor_model_parallel_size,
        run_folder=run_folder if links else "",
        links=links,
        revisions=_choose_revisions(list(links), run_folder),
        length=_length(config, version) if options.check_epochs else None,
        eval_data=options.eval_data,
        columns=options.columns,
    )


def prepare_node(needs: Needs) -> None:
    from pyarrow.parquet import read_metadata

    if needs.data:
        _prepare_data(needs.data, needs.columns, "train" if needs.eval_data else "")
    if needs.eval_data:
        _prepare_data(needs.eval_data, needs.columns, "test")
    files = [*needs.train_files, *needs.val_files]
    rows = {file: read_metadata(Path(file).expanduser()).num_rows for file in files}
    train_rows = sum(rows[file] for file in needs.train_files)
    if train_rows < needs.batch:
        raise ValueError(
            f"the {train_rows} training rows do not fill one batch of "
            f"data.train_batch_size={needs.batch}"
        )
    too_short = needs.length.problem(train_rows, needs.batch) if needs.length else None
    if too_short:
        raise ValueError("; give ".join(too_short))
    if needs.generate_model:
        cache.make_once(Path(needs.models[0]), functools.partial(toy.build_model, seed=needs.seed))
    if needs.revisions:
        model_pins.pin(needs.revisions, needs.links, needs.run_folder)
    folder, *_ = map(_prepare_model, needs.models)
    heads = json.loads((folder / "config.json").read_text()).get("num_attention_heads")
    if heads and heads % needs.shards:
        raise ValueError(
            f"the model's {heads} attention heads cannot be split by "
            f"actor_rollout_ref.rollout.tensor_model_parallel_size={needs.shards}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs=4, metavar=("FORMAT", "KIND", "LOCATION", "FOLDER"))
    parser.add_argument("--eval-data", nargs=4, metavar=("FORMAT", "KIND", "LOCATION", "FOLDER"))
    parser.add_argument("--columns", type=json.loads)
    parser.add_argument("--source", nargs=3, metavar=("REPOSITORY", "COMMIT", "FOLDER"))
    parser.add_argument("--python-path", action="append", default=[])
    parser.add_argument("--imports", default="", help="folders for the end of the path")
    parser.add_argument("--generate-model", action="store_true")
    parser.add_argument(
        "--hub-model", nargs=2, action="append", default=[], metavar=("NAME", "FOLDER")
    )
    parser.add_argument("--critic", action="store_true")
    parser.add_argument("--check-epochs", action="store_true")
    parser.add_argument("overrides", nargs="+")
    options = parser.parse_args()
    _use_own_code(options)
    config = compose(options.overrides)
    if options.overrides[0].startswith("--"):  # it names another configuration
        refuse_own_pruning(config)
    needs = needs_of(options, config, _installed_verl()[1])
    paths = [*needs.train_files, *needs.val_files, *(m for m in needs.models if m.startswith("/"))]
    problems = ready_every_node(functools.partial(prepare_node, needs), needs, paths)
    if not problems:
        trial = problem_with_reward(
            config, needs.train_files[0], options.python_path, options.imports
        )
        problems = [trial] if trial else []
    for problem in problems:
        say(f"error: {problem}")
    sys.exit(1 if problems else 0)


if __name__ == "__main__":
    main()
