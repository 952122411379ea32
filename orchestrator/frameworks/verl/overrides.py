"""Hydra's overrides: their syntax, and what several of them amount to."""

import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override as HydraOverride
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from orchestrator.errors import BadInput, Problem


@dataclass(frozen=True)
class Override:
    # "" changes a key, "+" adds one, "++" does either and "~" removes one.
    prefix: str
    key: str
    value: Any
    # The text from "=" on, as it was typed.
    assignment: str

    def __str__(self) -> str:
        return self.prefix + self.key + self.assignment


@functools.lru_cache(maxsize=1024)
def _parse(text: str) -> HydraOverride | None:
    """Cached, since Hydra's parser takes most of a plan's time."""
    try:
        return OverridesParser.create().parse_overrides([text])[0]
    except HydraException:
        return None


def parse_overrides(texts: Iterable[str]) -> list[Override]:
    overrides, problems = [], []
    for text in texts:
        parts = re.fullmatch(r"(\+{0,2}|~)([\w.@/-]+)(=.*)?", text.strip(), re.DOTALL)
        if not parts or not (parts[3] or parts[1] == "~"):
            hint = "write KEY=VALUE, as in data.train_batch_size=512"
            problems.append(Problem(f"'{text}' is not a verl override", hint))
            continue
        parsed = _parse(parts[0])
        if parsed is None or parsed.is_sweep_override():
            hint = f"quote a text, as in \"{parts[2]}='a, b'\", or write a list as [a,b]"
            problems.append(Problem(f"Hydra cannot read the value in '{text}'", hint))
            continue
        overrides.append(Override(parts[1], parts[2], parsed.value(), parts[3] or ""))
    BadInput.raise_any(problems)
    return overrides


def values_by_key(overrides: Iterable[Override]) -> dict[str, Any]:
    settings: dict[str, Any] = {}

    def add(key: str, value: object) -> None:
        settings[key] = value
        if isinstance(value, dict):  # Hydra merges a mapping into its section
            for name, inner in value.items():
                add(f"{key}.{name}", inner)

    for override in overrides:
        if override.prefix == "~":
            for key in [key for key in settings if is_within(key, override.key)]:
                del settings[key]
        else:
            add(override.key, override.value)
    return settings


def setting(key: str, value: str | float) -> Override:
    """An override whose value reaches verl as it is, whatever characters it has."""
    text = str(value)
    if isinstance(value, str) and not re.fullmatch(r"(?=.*[/-])[A-Za-z/][\w./-]*", value, re.ASCII):
        # OmegaConf would take "${" for a reference to another key.
        escaped = re.sub(r"(\\*)\$\{", r"\1\1\\${", value)
        text = QuotedString(text=escaped, quote=Quote.single).with_quotes()
    return Override("", key, value, f"={text}")


def literal(value: object) -> str:
    """A value of a YAML file in Hydra's syntax. A reference to another key stays one."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{name}:{literal(inner)}" for name, inner in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(literal, value)) + "]"
    if isinstance(value, str):
        return QuotedString(text=value, quote=Quote.single).with_quotes()
    return "null" if value is None else str(value)


def with_value(override: Override, value: object) -> Override:
    return replace(override, value=value, assignment=f"={literal(value)}")


def is_within(key: str, section: str) -> bool:
    return f"{key}.".startswith(f"{section}.")


def is_reference(value: object) -> bool:
    """To another key or a variable, which only verl resolves."""
    return "${" in str(value)


def merged(overrides: Iterable[Override]) -> list[Override]:
    """With the same effect, and each plain key once: where it first stood, with its last value."""
    result: list[Override] = []
    for new in overrides:
        related = [
            place
            for place, old in enumerate(result)
            if is_within(old.key, new.key) or is_within(new.key, old.key)
        ]
        old = result[related[-1]] if related else None
        if old and old.key == new.key and _is_plain(old) and _is_plain(new):
            # If the first one made the key, the last must now make it.
            prefix = "++" if old.prefix and new.prefix != old.prefix else new.prefix
            result[related[-1]] = replace(new, prefix=prefix)
        else:
            result.append(new)
    return result


def _is_plain(override: Override) -> bool:
    """Hydra merges a mapping with what is there, and can only remove what is there."""
    return override.prefix != "~" and not isinstance(override.value, dict)


def words_of(changes: dict[str, Any]) -> str:
    return " ".join(f"{key}={value}" for key, value in changes.items())
