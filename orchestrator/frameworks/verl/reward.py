"""The reward function: the user's own, or one of verl's."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from orchestrator.errors import Problem
from orchestrator.frameworks.verl.batches import Settings
from orchestrator.frameworks.verl.overrides import Override, setting
from orchestrator.models.framework import Request
from orchestrator.node.prepare import data_sources
from orchestrator.node.prepare.worker_setup import IMPORTS_VARIABLE
from orchestrator.util.text import few, read_text

PATH, _NAME = "reward.custom_reward_function.path", "reward.custom_reward_function.name"


def placed(override: Override, request: Request) -> Override:
    """With the key that takes effect, and a file's name replaced by its path on the nodes."""
    # verl 0.9 still accepts the older key, and then trains on its built-in reward in silence.
    if override.key.startswith("custom_reward_function."):
        override = replace(override, key=f"reward.{override.key}")
    if not isinstance(override.value, str):
        return override
    path = request.on_nodes(override.value)
    if override.key == PATH and request.on_cpu and Path(path).is_file():
        path = str(Path(path).resolve())
    if path == override.value:
        return override
    return replace(setting(override.key, path), prefix=override.prefix)


def imports(settings: Settings, request: Request) -> dict[str, str]:
    """verl loads a function by its path, so the files beside it could not be imported."""
    if request.files is None:
        return {}
    function, top = PurePosixPath(str(settings.get(PATH, ""))), request.files.location
    beside = [str(function.parent)] if function.is_relative_to(top) else []
    return {IMPORTS_VARIABLE: ":".join(dict.fromkeys([*beside, top]))}


def problems(settings: Settings, request: Request) -> Iterator[Problem]:
    path, name, files = settings.get(PATH), settings.get(_NAME, "compute_score"), request.files
    if not isinstance(path, str) or "://" in path:
        return
    if files and path.startswith(f"{files.location}/"):
        file = Path(str(files.local_path), path.removeprefix(f"{files.location}/"))
    elif request.on_cpu and Path(path).is_file():
        file = Path(path)
    else:
        if request.on_cpu or not path.startswith("/"):
            hint = "check the name, and list the file under `files:` in a recipe of your own"
            yield Problem(f"the nodes would not have the reward function's file, {path}", hint)
        return
    try:
        nodes = list(ast.walk(ast.parse(read_text(file))))
    except SyntaxError as error:
        yield Problem(f"{file}, line {error.lineno}: {error.msg}", "correct the reward function")
        return
    # A name can come to be in many ways, so only its complete absence is certain.
    names = {getattr(node, key, None) for node in nodes for key in ("name", "asname", "id")}
    if not names & {name, "*"}:
        yield Problem(f"{file} has no function {name}", f"define it, or set {_NAME}")


def source_problems(
    sources: Sequence[str], settings: Settings, request: Request
) -> Iterator[Problem]:
    scores_otherwise = any(
        value and key.endswith(("reward_model.enable", "reward_manager", "reward_manager.name"))
        for key, value in settings.items()
        if value not in data_sources.PLAIN_MANAGERS
    )
    # Another verl may know more sources, so the nodes ask it.
    is_known_verl = request.on_cpu or request.framework_version
    if settings.get(PATH) or scores_otherwise or request.recipe.source or not is_known_verl:
        return
    if unknown := data_sources.unknown(sources):
        message = f"verl has no reward function for the data_source {unknown[0]}"
        message += f", nor for {few(unknown[1:], 'others')}" if unknown[1:] else ""
        yield Problem(message, data_sources.FIX)
