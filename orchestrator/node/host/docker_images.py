"""Gets an image onto a host, and gives it a name under which dstack will not pull it again."""

from __future__ import annotations

import json
import os
import shlex
import subprocess
from dataclasses import dataclass, field
from typing import Any

from ..remote_call import report_progress
from .docker_pull import pull

LOCAL_REPOSITORY = "localhost/clusterctl"
INSTALL_SECONDS = 1800
_COMMAND_SECONDS = 300
_UNKNOWN_ORIGIN = "this Docker does not say whether it was built there; `docker pull` updates it"


@dataclass
class Found:
    id: str | None = None
    # Each is REPOSITORY@sha256:HASH. An image that is known to be built or loaded here has none.
    digests: list[str] = field(default_factory=list)
    # With an id, a pull failed and the host's own copy is used.
    problem: str = ""
    pulled: bool = False


def _docker(*argv: str, seconds: float = _COMMAND_SECONDS) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        ["docker", *argv],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=seconds,
    )


def _inspect(reference: str) -> Found:
    image = _details("image", reference)
    if not image:
        return Found()
    # The containerd store, Docker 29's default, makes up a digest for every name that an image has.
    listed = image.get("RepoDigests") or []
    digests = [each for each in listed if not each.startswith(f"{LOCAL_REPOSITORY}@")]
    if not any(each.endswith(image["Id"]) for each in digests):
        return Found(image["Id"], digests, pulled=bool(digests))
    origin = image.get("Identity") or {}  # from API 1.53
    if origin.get("Build") and not origin.get("Pull"):
        return Found(image["Id"])
    return Found(image["Id"], digests, pulled=bool(origin.get("Pull")))


def _details(kind: str, name: str) -> dict[str, Any]:
    done = _docker(kind, "inspect", name)
    return {} if done.returncode else dict(json.loads(done.stdout)[0])


def fetch(references: list[str], refresh: bool) -> Found:
    """The first of these that the host has, or else the first that it can pull."""
    for reference in references:
        found = _inspect(reference)
        if found.id is None:
            continue
        # A pull would take the name away from an image that was built here.
        if not refresh or not found.digests:
            return found
        found.problem = pull(reference) if found.pulled else _UNKNOWN_ORIGIN
        return found if found.problem else _inspect(reference)
    problem = "Docker has no such image"
    for reference in references:
        if not reference.startswith(("sha256:", f"{LOCAL_REPOSITORY}:")):
            problem = pull(reference)
            if not problem:
                return _inspect(reference)
    return Found(problem=problem)


def prepare(image_id: str, alias: str, programs: dict[str, list[str]]) -> str:
    """What went wrong, or nothing. `programs` has the packages for each that the task needs."""
    if _inspect(alias).id:
        return ""
    # Without apt, installing is left to dstack and to the task, which know other ways.
    script = "command -v apt-get >/dev/null || exit 0\n" + "".join(
        f"command -v {name} >/dev/null || echo {name}\n" for name in programs
    )
    looked = _docker("run", "--rm", "--network=none", *_as_root(image_id, script))
    if looked.returncode:
        return f"it does not start: {_last_line(looked)}"
    missing = looked.stdout.split()
    if not missing:
        tagged = _docker("tag", image_id, alias)
        return _last_line(tagged) if tagged.returncode else ""
    report_progress(f"installing {' and '.join(missing)}")
    problem = _install(image_id, alias, [each for name in missing for each in programs[name]])
    return problem and f"it has no {' and no '.join(missing)}, and the install failed: {problem}"


def _install(image_id: str, alias: str, packages: list[str]) -> str:
    """Once for the host, where dstack and the task would do it at every start."""
    name = f"clusterctl-install-{os.urandom(4).hex()}"
    install = shlex.join(["apt-get", "install", "--yes", "--no-install-recommends", *packages])
    script = f"apt-get update && DEBIAN_FRONTEND=noninteractive {install}"
    options = [f"--name={name}", "--network=host", *_as_root(image_id, script)]
    try:
        done = _docker("run", *options, seconds=INSTALL_SECONDS)
        if done.returncode == 0:
            done = _docker("commit", *_without_proxies(name, image_id), name, alias)
    finally:
        _docker("rm", "--force", name)
    return _last_line(done) if done.returncode else ""


def _without_proxies(container: str, image_id: str) -> list[str]:
    """`docker run` adds root's proxies, with any password in them, and a commit would keep them."""
    own, now = _variables("image", image_id), _variables("container", container)
    return [
        f"--change=ENV {name}={json.dumps(own.get(name, ''))}"
        for name, value in now.items()
        if name.lower().endswith("_proxy") and value != own.get(name)
    ]


def _variables(kind: str, name: str) -> dict[str, str]:
    listed = (_details(kind, name).get("Config") or {}).get("Env") or []
    return dict(each.partition("=")[::2] for each in listed)


def _as_root(image_id: str, script: str) -> list[str]:
    return ["--user=root", "--entrypoint=/bin/sh", image_id, "-c", script]


def _last_line(done: subprocess.CompletedProcess[str]) -> str:
    return (done.stderr.strip() or done.stdout.strip() or "no output").splitlines()[-1]
