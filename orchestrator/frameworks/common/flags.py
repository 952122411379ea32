"""Overrides in the form `--flag VALUE...`, and whether a trainer has them."""

import functools
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from orchestrator.errors import BadInput, Problem, closest
from orchestrator.frameworks.common.settings import changed_settings
from orchestrator.models.framework import Request

# A flag's values. None takes a flag of the recipe's away.
Flags = dict[str, list[str] | None]
# Those that are left after `merge`.
Settings = Mapping[str, Sequence[str]]
_FLAG = re.compile(r"(?P<sign>[+~]?)(?P<name>--[\w.-]+)(?:=(?P<value>.*))?", re.DOTALL)
_KINDS = {
    "i": (r"[+-]?\d[\d_]*", "a whole number"),
    "f": (r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf)", "a number"),
    "b": (r"true|false|yes|no|[tfyn01]", "true or false"),
}


def parse_flags(words: Iterable[str]) -> Flags:
    """`~--flag` removes one. `+--flag` keeps its sign, to pass as one that is not on the list."""
    flags: Flags = {}
    values: list[str] | None = None
    for word in words:
        if match := _FLAG.fullmatch(word):
            values = (
                None if match["sign"] == "~" else [v for v in [match["value"]] if v is not None]
            )
            flags[match["sign"].strip("~") + match["name"]] = values
        elif values is None:
            name, _, value = word.partition("=")
            raise BadInput(
                f"'{word}' belongs to no flag",
                f"give the trainer's flags last: -- --{name.lstrip('-')} {value or 'VALUE'}",
            )
        else:
            values.append(word)
    return flags


def parse_lines(lines: Iterable[str]) -> Flags:
    """A recipe's entries, each written as it would be in a shell."""
    flags: Flags = {}
    for line in lines:
        try:
            flags |= parse_flags(shlex.split(line))
        except ValueError as error:
            raise BadInput(
                f"cannot read the override {line!r}: {error}", "close its quotes"
            ) from error
    return flags


def merge(*layers: Flags) -> dict[str, list[str]]:
    merged = {name.lstrip("+"): values for layer in layers for name, values in layer.items()}
    return {name: values for name, values in merged.items() if values is not None}


def to_words(flags: Mapping[str, Sequence[str]], request: Request | None = None) -> list[str]:
    words = []
    for name, values in flags.items():
        values = [request.on_nodes(value) for value in values] if request else values
        # argparse would take a value such as "-x" for the next flag.
        glued = len(values) == 1 and re.match(r"-(?!\d+$|\d*\.\d+$)", values[0])
        words += [f"{name}={values[0]}"] if glued else [name, *values]
    return words


def with_flag(command: Sequence[str], name: str, value: str) -> list[str]:
    """Sets a flag that takes one value."""
    words = list(command)
    if name in words:
        del words[words.index(name) : words.index(name) + 2]
    return [*words, name, value]


def number(flags: Mapping[str, Sequence[str]], name: str, default: int = 1) -> int:
    """For flags that `flag_problems` has passed."""
    return int(flags[name][0]) if flags.get(name) else default


@functools.cache
def known_flags(trainer: str) -> dict[str, str]:
    lines = (Path(__file__).parent.parent / trainer / "flags.txt").read_text().splitlines()
    entries = (entry for line in lines if not line.startswith("#") for entry in line.split())
    return {f"--{entry.partition(':')[0]}": entry.partition(":")[2] for entry in entries}


def name_problems(flags: Flags, known: Iterable[str], trainer: str) -> Iterator[Problem]:
    for name in flags:
        if not name.startswith("+") and name not in known:
            endings = [each for each in known if each.endswith(f".{name[2:]}")]
            match = min(endings, key=len, default=None) or closest(name, known, cutoff=0.8)
            escape = f"to pass a flag that clusterctl does not know, write +{name}"
            yield Problem(
                f"{trainer} has no flag {name}", f"did you mean {match}?" if match else escape
            )


def flag_problems(flags: Flags, trainer: str) -> Iterator[Problem]:
    known = known_flags(trainer)
    yield from name_problems(flags, known, trainer)
    for name, values in flags.items():
        kind = known.get(name.lstrip("+"))
        if values is None or kind is None:
            continue
        if kind == "!" and values:
            yield Problem(f"{name} takes no value", f"to turn it off, write '~{name}'")
        elif kind not in ("!", "b", "?") and not values:
            yield Problem(f"{name} needs a value", f"{name} VALUE")
        elif kind in _KINDS:
            pattern, wanted = _KINDS[kind]
            for value in (each for each in values if not re.fullmatch(pattern, each, re.I | re.A)):
                yield Problem(f"{name} takes {wanted}, not '{value}'", f"correct {name}")


def placement_problems(flags: Flags, ours: Mapping[str, str]) -> Iterator[Problem]:
    """`ours` has each flag that clusterctl sets, with the option that changes it."""
    for name in flags:
        if option := ours.get(name.lstrip("+")):
            yield Problem(f"clusterctl sets {name}", f"leave it out, and use {option}")


def count_problems(flags: Mapping[str, Sequence[str]], names: Iterable[str]) -> Iterator[Problem]:
    for name in names:
        if number(flags, name) < 1:
            yield Problem(f"{name} must be 1 or more", f"correct {name}")


def refuse_new_rate(parent: Sequence[str], command: Sequence[str], *prefix: str) -> list[str]:
    """For a trainer that loads its optimizer's settings from a checkpoint, over any others."""
    if changed := [name for name in changed_settings(parent, command) if name.startswith(prefix)]:
        raise BadInput(
            f"{changed[0]} would be ignored, since the trainer loads it from the checkpoint",
            "keep it; or clusterctl export the run, and give its folder as --model",
        )
    return []
