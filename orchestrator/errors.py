"""Refusals and failures that a user can act on. Each kind has its own exit status."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar, NamedTuple, TypeVar

_Error = TypeVar("_Error", bound="ClusterctlError")


class Problem(NamedTuple):
    message: str
    hint: str = ""


class ClusterctlError(Exception):
    exit_status: ClassVar[int]

    def __init__(self, message: str, hint: str = "", log: str = "") -> None:
        """`log` is the output of what failed, in which the command line looks for the cause."""
        super().__init__(message)
        self.log = log
        self.problems = [Problem(message, hint)]

    @classmethod
    def from_problems(cls: type[_Error], problems: Sequence[Problem]) -> _Error:
        """One error for everything that is wrong, so that the user can fix it in one go."""
        error = cls("\n".join(problem.message for problem in problems))
        error.problems = list(problems)
        return error

    @classmethod
    def raise_any(cls, problems: Iterable[Problem]) -> None:
        if found := list(problems):
            raise cls.from_problems(found)

    @property
    def hint(self) -> str:
        return "\n".join(dict.fromkeys(problem.hint for problem in self.problems if problem.hint))


class Failed(ClusterctlError):
    """A check did not pass, or work that was started did not succeed."""

    exit_status = 1


class BadInput(ClusterctlError):
    """The request cannot be carried out as given. Nothing was changed."""

    exit_status = 2

    @classmethod
    def from_os_error(cls, error: OSError) -> "BadInput":
        return cls(f"{error.filename}: {error.strerror}", "check the path and its permissions")


class Unreachable(ClusterctlError):
    """A host or a server could not be reached."""

    exit_status = 3


class NotListening(Unreachable):
    """The way there is open, and the server at its end is gone."""


def refuse_together(flag: str, others: Mapping[str, object]) -> None:
    given = [name for name, value in others.items() if value not in (None, False, [], {})]
    if given:
        raise BadInput(f"{', '.join(given)} cannot go with {flag}", f"leave out {given[0]}")


def closest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    matches = difflib.get_close_matches(word, list(known), n=1, cutoff=cutoff)
    return matches[0] if matches else None


def choices_hint(word: str, known: Iterable[str]) -> str:
    names = list(known)
    match = closest(word, names)
    return f"did you mean {match}?" if match else f"choose from: {', '.join(names)}"
