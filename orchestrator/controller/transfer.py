"""Files and ports between this machine and the controller."""

import contextlib
import os
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

from orchestrator.clients.processes import free_port
from orchestrator.clients.ssh import tunnel
from orchestrator.clients.ssh.connection import Connection
from orchestrator.controller import session
from orchestrator.models.framework import Source
from orchestrator.models.run import RunSpec
from orchestrator.provision import inspection, uploads
from orchestrator.runs.machines import Machine
from orchestrator.store import controller, generated
from orchestrator.store.controller import Link

_Result = TypeVar("_Result")
_GENERATED = ("fleets", "tasks")
_LOOPBACK = re.compile(r"(?<=127\.0\.0\.1:)\d+")


@contextlib.contextmanager
def logged_in(link: Link) -> Iterator[Connection]:
    with inspection.connected({link.name: link.login}) as connections:
        yield connections[link.name]


def with_uploads(link: Link, specs: Mapping[str, RunSpec]) -> dict[str, RunSpec]:
    """Copies what the runs need of this machine, and points them at the copies."""
    needed = {each for spec in specs.values() for each in spec.all_sources if each.local_path}
    copies: dict[Source | None, Source] = {}
    with logged_in(link) if needed else contextlib.nullcontext() as connection:
        for source in needed:
            path = controller.UPLOADS / source.version / PurePosixPath(source.location).name
            there = {link.name: Machine(link.name, connection)}
            uploads.upload(there, replace(source, location=str(path)))
            copies[source] = replace(source, local_path=Path(path))
    return {name: _pointed_at(copies, spec) for name, spec in specs.items()}


def _pointed_at(copies: Mapping[Source | None, Source], spec: RunSpec) -> RunSpec:
    sources = {purpose: copies.get(each, each) for purpose, each in spec.sources.items()}
    origin = spec.origin and spec.origin.model_copy(
        update={"source": copies.get(spec.origin.source)}
    )
    return spec.model_copy(update={"sources": sources, "origin": origin})


def _generated_files() -> list[Path]:
    yamls = (file for folder in _GENERATED for file in Path(folder).glob("*.dstack.yml"))
    return [*yamls, *(file for file in Path("tasks/clusterctl_node").rglob("*") if file.is_file())]


def _in_a_folder(
    edited: list[Path], function: Callable[..., _Result], *arguments: object
) -> tuple[_Result, dict[str, str]]:
    """The folder has a stand-in for each file that the user edited, so the same are refused."""
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        try:
            for path in edited:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch()
            result = function(*arguments)
            written = [file for file in _generated_files() if not generated.was_edited(file)]
            return result, {str(file): generated.unsealed(file.read_text()) for file in written}
        finally:
            os.chdir("/")


def generating(link: Link | None, function: Callable[..., _Result], *arguments: Any) -> _Result:
    """Calls a command that writes into the working folder, which stays this machine's."""
    if link is None:
        return function(*arguments)
    edited = list(filter(generated.was_edited, _generated_files()))
    result, files = session.call(link, _in_a_folder, edited, function, *arguments)
    inside = {n: t for n, t in files.items() if Path(n).parts[0] in _GENERATED and ".." not in n}
    generated.write_generated(inside, force=True)
    return result


@contextlib.contextmanager
def _forwarding(link: Link, texts: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Each address of the controller's loopback in these becomes one of this machine's."""
    ports = {port for each in texts.values() for port in _LOOPBACK.findall(each or "")}
    with contextlib.ExitStack() as stack:
        connection, here = stack.enter_context(logged_in(link)), {}
        for port in ports:
            here[port] = free_port(int(port))
            stack.enter_context(tunnel.forward_port(connection, int(port), here[port]))
        yield {
            name: each and _LOOPBACK.sub(lambda found: str(here[found[0]]), each)
            for name, each in texts.items()
        }


@contextlib.contextmanager
def forwarded(
    link: Link | None,
    function: Callable[..., contextlib.AbstractContextManager[Mapping[str, Any]]],
    *arguments: object,
) -> Iterator[Mapping[str, Any]]:
    """Enters a context that gives addresses, which then work from this machine."""
    if link is None:
        with function(*arguments) as texts:
            yield texts
        return
    with session.entered(link, function, *arguments) as texts, _forwarding(link, texts) as here:
        yield here
