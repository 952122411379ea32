"""Refuses variables, arguments, host paths and image names that a task must not have."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from orchestrator.errors import BadInput
from orchestrator.models.secret_values import find_secret
from orchestrator.node.container import FORBIDDEN_VARIABLES
from orchestrator.node.variables import looks_secret

_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_MAX_DIGITS = 4300  # Python converts no longer number
# A host folder mounted over one of these would hide the image's own software.
_IMAGE_FOLDERS = {
    *("/", "/app", "/bin", "/dev", "/dstack", "/etc", "/lib", "/opt", "/proc", "/root", "/run"),
    *("/sbin", "/sys", "/tmp", "/usr", "/usr/local", "/var", "/workspace"),
}


def check_variable_name(name: str) -> str:
    if not _VARIABLE.fullmatch(name):
        raise BadInput(f"'{name}' is not a variable's name", "use letters, digits and _")
    if name in FORBIDDEN_VARIABLES:
        raise BadInput(f"{name} breaks verl and Ray on ROCm", "leave it out; Ray assigns the GPUs")
    return name


def check_env(env: dict[str, str]) -> dict[str, str]:
    for name, value in env.items():
        if looks_secret(check_variable_name(name)) or find_secret(value):
            raise BadInput(
                f"{name} looks like a secret, and its value would be written into the task's file",
                f"export {name}, and give --secret {name} to submit or ray up",
            )
    return env


def check_arguments(words: Sequence[str]) -> None:
    """A command is stored with its run, and shown in reports and in each host's process list."""
    if found := find_secret(" ".join(words)):
        raise BadInput(
            f"{found} looks like a secret, and would be written into the job's command",
            "export it, give --secret NAME, and read that variable in your code",
        )


def check_numbers(words: Sequence[str]) -> None:
    for word in words:
        if any(len(digits) > _MAX_DIGITS for digits in re.findall(r"\d+", word)):
            raise BadInput(f"the number in '{word[:60]}...' has too many digits", "correct it")


def host_path(text: str, flag: str) -> str:
    """A path that can be mounted at the same place in a container."""
    path = PurePosixPath("/" + text.lstrip("/"))
    if not text.startswith("/") or ".." in path.parts:
        raise BadInput(
            f"{flag} needs an absolute path on the hosts, not '{text}'", f"{flag} /data/x"
        )
    if re.search(r"[:$\x00-\x1f]", text):
        raise BadInput(f"dstack cannot mount '{text}'", "use a path without ':' and '$'")
    if str(path) in _IMAGE_FOLDERS:
        inside = path / "clusterctl-data"
        raise BadInput(f"mounting {path} would hide the image's own {path}", f"{flag} {inside}")
    return str(path)


def check_image(image: str) -> str:
    if not re.fullmatch(r"[a-zA-Z0-9][\w./:@-]*", image, re.ASCII):
        raise BadInput(f"'{image}' is not an image name", "write REPOSITORY:TAG")
    return image


def check_requirement(text: str, *, is_file: bool) -> None:
    """pip itself judges the rest. Anything else would be one of its options, or a stray path."""
    if not is_file and not re.match(r"[A-Za-z0-9][\w.-]*($|[\s\[<>=!~;@])|(git\+)?https://", text):
        raise BadInput(
            f"pip: '{text}' is not a requirement",
            "write NAME, NAME==VERSION or NAME @ URL, or name a wheel that `files` lists",
        )
