"""Hydra overrides: their syntax, and whether verl has their keys."""

import functools
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override as HydraOverride
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from orchestrator.errors import BadInput, Problem, closest
from orchestrator.frameworks.verl.releases import RELEASES

# The names that one key or section has had.
_RENAMED = (
    ("critic.model.fsdp_config", "critic.fsdp"),
    ("actor_rollout_ref.rollout.skip_rollout", "actor_rollout_ref.rollout.skip.enable"),
    ("actor_rollout_ref.rollout.skip_dump_dir", "actor_rollout_ref.rollout.skip.dump_dir"),
)
# Choosing another training engine swaps whole sections, whose keys keys.txt does not list.
ENGINE_GROUP = "model_engine"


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
    settings = {}

    def add(key: str, value: object) -> None:
        settings[key] = value
        if isinstance(value, dict):  # Hydra merges a mapping into its section
            for name, inner in value.items():
                add(f"{key}.{name}", inner)

    for override in overrides:
        if override.prefix != "~":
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


def added(key: str, value: str | int) -> Override:
    """A setting that works whether or not verl's YAML has the key."""
    everywhere = known_keys().get(key) == RELEASES
    return replace(setting(key, value), prefix="" if everywhere else "++")


@functools.cache
def known_keys() -> dict[str, tuple[str, ...]]:
    """Each key and section, with the releases that have it."""
    keys: dict[str, tuple[str, ...]] = {}
    for line in Path(__file__).with_name("keys.txt").read_text().splitlines():
        if line.startswith("#"):
            continue
        section, _, names = line.partition(":")
        for entry in names.split():
            name, _, marked = entry.partition("@")
            releases = tuple(marked.split(",")) if marked else keys.get(section, RELEASES)
            keys[f"{section}.{name}".lstrip(".")] = releases
    return keys


def _has(release: str | None, key: str) -> bool:
    return release in known_keys().get(key, ())


def spelled_for(override: Override, release: str | None) -> Override:
    """With the name that this release has for a key or a section that was renamed."""
    for spellings in _RENAMED:
        right = next((name for name in spellings if _has(release, name)), None)
        typed = next(
            (name for name in spellings if f"{override.key}.".startswith(f"{name}.")), None
        )
        if right and typed and typed != right:
            key = right + override.key.removeprefix(typed)
            prefix = override.prefix.strip("+") if _has(release, key) else override.prefix
            return replace(override, prefix=prefix, key=key)
    return override


def key_problem(override: Override, release: str | None) -> Problem | None:
    """With no release given, a key of any will do; the image has the last word."""
    key = override.key
    releases = known_keys().get(key, ())
    exists = release in releases if release else bool(releases)
    if override.prefix == "+" and exists and (release or releases == RELEASES):
        if isinstance(override.value, dict | list):
            return None
        return Problem(f"{key} exists, so Hydra refuses to add it", f"{key}{override.assignment}")
    if exists or "+" in override.prefix or key.partition(".")[0] in ("hydra", ENGINE_GROUP):
        return None
    if releases:
        return Problem(
            f"{key} is a key of verl {releases[-1]}, and this job runs verl {release}",
            f"leave it out, or name an image with verl {releases[-1]} with --image",
        )
    return _unknown(
        override, [k for k, found in known_keys().items() if release is None or release in found]
    )


def fork_key_problem(override: Override, keys: Collection[str]) -> Problem | None:
    key = override.key
    if override.prefix == "+" and key in keys and not isinstance(override.value, dict | list):
        return Problem(f"{key} exists, so Hydra refuses to add it", f"{key}{override.assignment}")
    if key in keys or "+" in override.prefix or key.partition(".")[0] in ("hydra", ENGINE_GROUP):
        return None
    return _unknown(override, sorted(keys), "the recipe's verl")


def _unknown(override: Override, known: list[str], trainer: str = "verl") -> Problem:
    key, value = override.key, override.assignment
    # By the last part alone, since all keys of a long section look alike.
    near = [each for each in known if closest(_last(key), [_last(each)], cutoff=0.6)]
    same_ending = [candidate for candidate in known if candidate.endswith(f".{key}")]
    match = min(same_ending, key=len, default=None) or closest(key, near, cutoff=0.75)
    escape = f"to add a key that clusterctl does not know, write ++{key}{value}"
    hint = f"did you mean {match}{value}? Or, {escape}" if match else escape
    return Problem(f"{trainer} has no key {key}", hint)


def _last(key: str) -> str:
    return key.rpartition(".")[2]
