"""What a rule reports, and how it can be fixed."""

from dataclasses import dataclass
from typing import Literal

# Keys and list places from the top of the file.
Place = tuple[str | int, ...]


@dataclass(frozen=True)
class Remove:
    """The entry at the fault's place goes."""


@dataclass(frozen=True)
class Replace:
    """Within the fault's `near`."""

    old: str
    new: str


@dataclass(frozen=True)
class Insert:
    """A line before the fault's own."""

    text: str


@dataclass(frozen=True)
class Violation:
    rule: str
    severity: Literal["error", "warning"]
    place: Place
    message: str
    fix: str
    # The text at fault within its entry.
    near: str = ""
    edit: Remove | Replace | Insert | None = None
    # Where `near` starts in the entry's value; None for the last place that has it.
    offset: int | None = None
