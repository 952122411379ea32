"""Checks the arguments that several functions share."""

import functools
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, get_args

import pydantic
from typing_extensions import TypedDict

from orchestrator.errors import BadInput, Problem, choices_hint
from orchestrator.hosts.inventory import expand_hosts
from orchestrator.models.validation import check_env
from orchestrator.models.warnings import WarningKind
from orchestrator.planning.placement import Placement
from orchestrator.util.durations import parse_duration

log = logging.getLogger(__name__)
_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")
_CONFIG = pydantic.ConfigDict(arbitrary_types_allowed=True, extra="forbid")


class PlacementOptions(TypedDict, total=False):
    fleet: str | None
    nodes: int | None
    gpu: str | None
    exclude: Sequence[str] | None
    env: Mapping[str, str] | None


class PolicyOptions(TypedDict, total=False):
    """A time is a number of seconds, or a text such as 5m."""

    retries: int | None
    keep_checkpoints: int | None
    startup_timeout: str | float | None
    step_timeout: str | float | None
    host_timeout: str | float | None
    idle_timeout: str | float | None
    no_mirror: bool
    stop_on: Sequence[str] | None
    on_finish: str | None
    priority: int | None
    no_queue: bool


def checked(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Makes an unknown argument, one of the wrong type and an unusable path a BadInput."""
    validated = pydantic.validate_call(config=_CONFIG)(function)

    @functools.wraps(function)
    def call(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        try:
            return validated(*args, **kwargs)
        except pydantic.ValidationError as error:
            if error.title != function.__qualname__:
                raise
            # Not chained: pydantic repeats the value, which may be a secret.
            raise BadInput.from_problems(_problems(function.__name__, error)) from None
        except OSError as error:
            if error.filename is None:
                raise
            raise BadInput.from_os_error(error) from error

    return call


def adopting(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """As `checked`, and first gives each run that has lost its supervisor a new one."""
    from orchestrator.runs.queue import adopt_orphans

    inner = checked(function)

    @functools.wraps(function)
    def call(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        adopt_orphans()
        return inner(*args, **kwargs)

    return call


def _problems(function: str, error: pydantic.ValidationError) -> list[Problem]:
    problems: dict[str, Problem] = {}
    for found in error.errors():
        where = found["loc"][0]
        name = f"argument {where + 1}" if isinstance(where, int) else where
        cause = "there is no such argument" if found["type"] == "extra_forbidden" else found["msg"]
        problems.setdefault(name, Problem(f"{function}(): {name}: {cause}", "see docs/api.md"))
    return list(problems.values())


def placement(options: PlacementOptions, checkpoint_dir: str | None = None) -> Placement:
    return Placement(
        fleet=options.get("fleet"),
        nodes=options.get("nodes"),
        gpu=options.get("gpu"),
        checkpoint_dir=checkpoint_dir,
        env=check_env(dict(options.get("env") or {})),
        exclude=host_names(options.get("exclude")),
    )


def location(given: str | Path | None) -> str | None:
    """A Path is never taken for the name of a recipe or of a hub model."""
    return str(given.absolute()) if isinstance(given, Path) else given


def host_names(words: Sequence[str] | None) -> list[str]:
    return [name for word in words or [] for name in expand_hosts(word, "--exclude: ")]


def policy(options: Mapping[str, Any]) -> dict[str, Any]:
    """Only what was given, under the names of `Policy`."""
    given = {}
    for name in ("retries", "keep_checkpoints"):
        if options.get(name) is not None:
            given[name] = options[name]
            if given[name] < 0:
                raise BadInput(f"{flag(name)} cannot be negative", f"{flag(name)} 2")
    for name in ("startup_timeout", "step_timeout", "host_timeout", "idle_timeout"):
        if (time := options.get(name)) is not None:
            given[name] = parse_duration(time if isinstance(time, str) else f"{time:f}", flag(name))
    for name in ("startup_timeout", "step_timeout"):
        if given.get(name) == 0:
            raise BadInput(f"{flag(name)} 0 would take every job for hung", f"{flag(name)} 30m")
    if options.get("no_mirror"):
        given["mirror"] = False
    if options.get("stop_on") is not None:
        given["stop_on"] = list(map(_warning_kind, options["stop_on"]))
    return given


def queue_request(options: PolicyOptions) -> dict[str, Any]:
    """Only what was given, under the names of `QueueRequest`."""
    given: dict[str, Any] = {"may_wait": False} if options.get("no_queue") else {}
    return given if options.get("priority") is None else given | {"priority": options["priority"]}


def _warning_kind(word: str) -> str:
    kinds = get_args(WarningKind)
    if word not in kinds:
        raise BadInput(f"--stop-on: there is no warning '{word}'", choices_hint(word, kinds))
    return word


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def webhook_url(options: PolicyOptions) -> str | None:
    url = options.get("on_finish")
    if url is None:
        url = os.environ.get("CLUSTERCTL_ON_FINISH") or None
    if url is None:
        return None
    from orchestrator.clients.webhook import check_url

    return check_url(url)


def require_writable(path: Path) -> None:
    """Asked before the work, which may take minutes."""
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise BadInput(f"cannot write {path}", "name a file in a folder that you can write to")


def write_page(path: Path, text: str) -> None:
    path.write_text(text, encoding="utf-8", errors="replace")
    log.info("wrote %s", path)
