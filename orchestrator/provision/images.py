"""Pulls a task's image on all its hosts at once, before dstack starts the task.

dstack's own pull ends after 20 minutes, knows no `docker login`, and follows a tag that has moved.
"""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from orchestrator.clients.ssh.connection import Connections
from orchestrator.clients.ssh.remote_call import Remote
from orchestrator.errors import Failed, Problem
from orchestrator.models.cluster import Host, digest
from orchestrator.node.host import docker_images
from orchestrator.node.host.docker_images import INSTALL_SECONDS, LOCAL_REPOSITORY, Found
from orchestrator.node.host.docker_pull import STALL_SECONDS
from orchestrator.provision import inspection
from orchestrator.render.tasks import Task
from orchestrator.util import parallel
from orchestrator.util.text import few

if TYPE_CHECKING:
    from orchestrator.clients.dstack.api import Dstack

log = logging.getLogger(__name__)
_PROGRESS_SECONDS = 10
_RATE_HINT = "run `docker login` on the hosts, which raises the registry's limit"
_HINTS = {
    **dict.fromkeys(("toomanyrequests", "too many requests", "rate limit"), _RATE_HINT),
    "error getting credentials": "fix Docker's credential helper, or run `sudo docker login`",
    "no space left": "free space in Docker's folder; `docker system df` shows what takes it",
    "cannot connect to the docker": "run `sudo systemctl enable --now docker` there",
    "unauthorized": "run `docker login REGISTRY` on the hosts",
    "no basic auth": "run `docker login REGISTRY` on the hosts",
    "denied": "check the image's name; for a private one, run `docker login` on the hosts",
    "not found": "check the image's name and tag",
    "another image": "pull or load the run's image there under that name",
    "stood still": "check the hosts' connection to the registry, and run the command again",
}
_USUAL_HINT = "let the hosts reach the registry, or bring the image there with `docker load`"


@dataclass(frozen=True)
class ReadyImage:
    # What the hosts call it. None leaves the pull to dstack.
    name: str | None
    # One, unless the hosts hold different images under the task's name.
    digests: Sequence[str] = ()


def provide(
    dstack: "Dstack", hosts: Sequence[Host], task: Task, pinned: Sequence[str] = ()
) -> ReadyImage:
    """`pinned` has the digests of a run's first attempt."""
    digests = list(pinned)
    with inspection.connected(inspection.logins_of(hosts)) as connections:
        if pinned:
            found = _fetch_pinned(connections, task, digests)
        else:
            found = _fetch_same(connections, task.image)
            if problems := pull_problems(task.image, found):
                somewhere = any(each.id for each in found.values())
                if somewhere or not _server_may_pull(dstack, task.image):
                    raise Failed.from_problems(problems)
                log.warning("%s; leaving the pull to dstack", problems[0].message)
                return ReadyImage(None)
            digests = identify(found)
            _warn_of_doubts(task.image, found, digests)
        name = _local_name(task, digests)
        _prepare(connections, task, found, name)
    return ReadyImage(name, digests)


def _local_name(task: Task, digests: list[str]) -> str:
    return f"{LOCAL_REPOSITORY}:{digest([digests, task.programs])}"


def _fetch_pinned(connections: Connections, task: Task, pinned: list[str]) -> dict[str, Found]:
    """The local name comes first: a host can forget a digest once its tag has moved."""
    name = _local_name(task, pinned)
    found = fetch(connections, [name, *pinned])
    lacking = {host: connections[host] for host, each in found.items() if each.id is None}
    # An id cannot be pulled, but the task's name may still lead to it.
    if len(pinned) > 1 or "@" not in pinned[0]:
        for host, each in fetch(lacking, [task.image]).items():
            if each.id is None or {each.id, *each.digests} & set(pinned):
                found[host] = each
            elif len(pinned) > 1:  # the run began on images that differ, as each host's own build
                log.warning("%s has none of the run's images, so its %s is used", host, task.image)
                found[host] = each
            else:
                found[host] = Found(problem="that name now means another image")
    copy = f"or copy it from a host that has it: docker save {name} | ssh HOST docker load"
    problems = pull_problems(f"the run's {task.image} ({', '.join(pinned)})", found)
    Failed.raise_any(Problem(each.message, f"{each.hint}; {copy}") for each in problems)
    return found


def _fetch_same(connections: Connections, image: str) -> dict[str, Found]:
    if _is_latest(image):
        return fetch(connections, [image], refresh=True)
    found = fetch(connections, [image])
    if all(each.id for each in found.values()) and len(identify(found)) > 1:
        return fetch(connections, [image], refresh=True)
    return found


def fetch(
    connections: Connections, references: Sequence[str], refresh: bool = False
) -> dict[str, Found]:
    progress = _Progress(references[-1])

    def on_host(name: str) -> Found:
        report = partial(progress.update, name)
        remote = Remote(connections[name], as_root=True, seconds=STALL_SECONDS, on_progress=report)
        try:
            return remote.call(docker_images.fetch, list(references), refresh)
        finally:
            progress.finish(name)

    return parallel.on_each({name: name for name in connections}, on_host)


def require_on(connections: Connections, references: Sequence[str]) -> str:
    """For one host: the id of the first of these that it has or can pull."""
    found = fetch(connections, references)
    Failed.raise_any(pull_problems(references[-1], found))
    return str(next(iter(found.values())).id)


def identify(found: Mapping[str, Found]) -> list[str]:
    """The one digest that all hosts share, or else each host's own.

    A registry's digest comes first: a spare can pull by it, and Docker's two image stores give
    one image different ids.
    """
    names = [[*sorted(each.digests), str(each.id)] for each in found.values()]
    for candidate in sorted({name for own in names for name in own}, key=_pullable_first):
        if all(candidate in own for own in names):
            return [candidate]
    return sorted({own[0] for own in names}, key=_pullable_first)


def _pullable_first(name: str) -> tuple[bool, str]:
    return "@" not in name, name


def pull_problems(image: str, found: Mapping[str, Found]) -> list[Problem]:
    failed = {name: each.problem for name, each in found.items() if each.id is None}
    return [
        Problem(f"cannot pull {image} on {hosts}: {problem}", _hint(problem))
        for problem, hosts in _grouped(failed).items()
    ]


def _hint(problem: str) -> str:
    return next((hint for words, hint in _HINTS.items() if words in problem.lower()), _USUAL_HINT)


def _warn_of_doubts(image: str, found: Mapping[str, Found], digests: Sequence[str]) -> None:
    stale = {name: each.problem for name, each in found.items() if each.problem}
    for problem, hosts in _grouped(stale).items():
        log.warning("cannot update %s on %s, so the copy there is used: %s", image, hosts, problem)
    if len(digests) > 1:
        short_ids = {name: str(each.id)[:19] for name, each in found.items()}
        owners = "; ".join(f"{own} on {hosts}" for own, hosts in _grouped(short_ids).items())
        log.warning("the hosts hold different images named %s: %s", image, owners)


def _prepare(connections: Connections, task: Task, found: Mapping[str, Found], alias: str) -> None:
    def on_host(name: str) -> str:
        def report(message: str) -> None:
            log.info("%s: %s, which %s lacks", name, message, task.image)

        limit = INSTALL_SECONDS + 600
        remote = Remote(connections[name], as_root=True, seconds=limit, on_progress=report)
        return remote.call(docker_images.prepare, str(found[name].id), alias, task.programs)

    outcomes = parallel.on_each({name: name for name in connections}, on_host)
    hint = "let the hosts reach the image's package mirror once, or name an image that has it all"
    Failed.raise_any(
        Problem(f"cannot use {task.image} on {hosts}: {problem}", hint)
        for problem, hosts in _grouped(outcomes).items()
        if problem
    )


def _is_latest(image: str) -> bool:
    _, colon, tag = image.rpartition("/")[2].partition(":")
    return not colon or tag == "latest"


def _server_may_pull(dstack: "Dstack", image: str) -> bool:
    """A user's own server can have a default registry, with a login, for names without one."""
    first, slash, _ = image.partition("/")
    names_registry = slash and ("." in first or ":" in first or first == "localhost")
    return not dstack.credentials.embedded and not names_registry


def _grouped(by_host: Mapping[str, str]) -> dict[str, str]:
    """Each text, with the hosts that have it."""
    hosts = defaultdict(list)
    for name, text in by_host.items():
        hosts[text].append(name)
    return {text: few(names) for text, names in hosts.items()}


class _Progress:
    """One line for all the hosts, now and then."""

    def __init__(self, image: str) -> None:
        self._image = image
        self._pulling: dict[str, str] = {}
        self._shown: float | None = None
        self._lock = threading.Lock()

    def update(self, host: str, message: str) -> None:
        with self._lock:
            self._pulling[host] = message
            if self._shown is None or time.monotonic() - self._shown >= _PROGRESS_SECONDS:
                self._shown = time.monotonic()
                states = [f"{hosts}: {text}" for text, hosts in _grouped(self._pulling).items()]
                more = "; ..." if len(states) > 4 else ""
                log.info("pulling %s on %s%s", self._image, "; ".join(states[:4]), more)

    def finish(self, host: str) -> None:
        with self._lock:
            self._pulling.pop(host, None)
