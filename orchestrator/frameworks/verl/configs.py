"""Hydra's --config-name, --config-path and --config-dir.

A file on this machine becomes overrides. So it outranks the recipe, it is checked as they are, and
the run's stored command needs no file.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from orchestrator.errors import BadInput, choices_hint
from orchestrator.frameworks.verl.engines import ENGINE, MEGATRON
from orchestrator.frameworks.verl.overrides import Override, literal, parse_overrides
from orchestrator.models.recipe import Recipe
from orchestrator.util.text import read_text
from orchestrator.util.yaml_files import parse_yaml

PROGRAM = ("python3", "-m", "verl.trainer.main_ppo")
NAME, PATH, DIR = "--config-name", "--config-path", "--config-dir"
_FLAGS = {NAME: NAME, PATH: PATH, DIR: DIR, "-cn": NAME, "-cp": PATH, "-cd": DIR}
_DEFAULT, _FOR_MEGATRON = "ppo_trainer", "ppo_megatron_trainer"
_MEGATRON_FLAG, _MEGATRON_OVERRIDE = f"{NAME}={_FOR_MEGATRON}", f"{ENGINE}={MEGATRON}"
# What each of verl's own amounts to.
_OF_VERL = {_DEFAULT: [], _FOR_MEGATRON: [_MEGATRON_OVERRIDE]}
_PLAIN_NAME = re.compile(r"[A-Za-z_][\w-]*", re.ASCII)


class _NotOverrides(Exception):
    """The file cannot be written as overrides. The message says why."""


@dataclass(frozen=True)
class Config:
    # What it changes in verl's default configuration.
    overrides: list[str] = field(default_factory=list)
    file: Path | None = None
    # Hydra's flags, for one that only the nodes can read.
    flags: dict[str, str] = field(default_factory=dict)

    @property
    def is_unread(self) -> bool:
        return bool(self.flags)

    @property
    def folders(self) -> list[str]:
        return [value for flag, value in self.flags.items() if flag != NAME]


def split_flags(words: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """Hydra's flags, and the overrides. A script's `python3 -m verl.trainer.main_ppo` may lead."""
    is_whole = PROGRAM[2] in words[:4] and words[0].startswith("python")
    rest = iter(words[words.index(PROGRAM[2]) + 1 :] if is_whole else words)
    flags, overrides = {}, []
    for word in rest:
        flag, equals, value = word.partition("=")
        if not word.startswith("-"):
            overrides.append(word)
        elif flag not in _FLAGS:
            hint = f"leave it out; of Hydra's flags, a job takes {NAME}, {PATH} and {DIR}"
            raise BadInput(f"'{word}' is not a verl override", hint)
        elif value := value if equals else next(rest, ""):
            flags[_FLAGS[flag]] = value
        else:
            raise BadInput(f"{flag} has no value", "is a shell variable unset? Fill it")
    return flags, overrides


def read(flags: dict[str, str], recipe: Recipe, *, is_local: bool = False) -> Config:
    name = flags.get(NAME, _DEFAULT).removesuffix(".yaml")
    given = {flag: flags[flag] for flag in (PATH, DIR) if flag in flags}
    if _is_verls_folder(given.get(PATH, "config")) and name in _OF_VERL:
        return Config(_OF_VERL[name])
    for flag, folder in given.items():
        is_shipped = any(PurePosixPath(folder).is_relative_to(each) for each in recipe.files)
        file = Path(recipe.files_folder if is_shipped else "", folder, f"{name}.yaml")
        if not file.is_file():
            continue
        try:
            return Config(list(_overrides_of(file, ())), file)
        except _NotOverrides as reason:
            if is_local:
                return Config(flags={**flags, flag: str(file.parent.resolve())})
            if not is_shipped:
                raise BadInput(
                    f"the nodes would need {file}, since {reason}",
                    "list its folder under `files:` in a recipe, and name it as it is listed",
                ) from None
    return Config(flags=flags)


def _is_verls_folder(path: str) -> bool:
    """Hydra takes a relative path from main_ppo.py."""
    return PurePosixPath(path) == PurePosixPath("config")


def require_known_name(config: Config) -> None:
    """For a release whose own files are known."""
    name = config.flags.get(NAME, _DEFAULT).removesuffix(".yaml")
    is_verls = config.is_unread and all(map(_is_verls_folder, config.folders))
    if is_verls and not name.startswith("_generated_ppo_"):
        hint = f"{choices_hint(name, _OF_VERL)} (for a file of your own, give {PATH})"
        raise BadInput(f"verl has no configuration '{name}'", hint)


def _overrides_of(file: Path, within: tuple[Path, ...]) -> Iterator[str]:
    if file in within:
        raise BadInput(f"{file} is among its own defaults", "remove it there")
    values = _load(file)
    defaults = values.pop("defaults", [])
    if not isinstance(defaults, list):
        raise BadInput(f"{file}: defaults is not a list", f"write defaults: [{_DEFAULT}, _self_]")
    _drop_search_path(values)
    has_base = False
    for entry in defaults if "_self_" in defaults else [*defaults, "_self_"]:
        name = entry.lstrip("/").removesuffix(".yaml") if isinstance(entry, str) else None
        if name == "_self_" and has_base:
            yield from _leaves(values, "")
        elif name and _PLAIN_NAME.fullmatch(name) and not has_base:
            beside = file.with_name(f"{name}.yaml")
            if beside.is_file():
                yield from _overrides_of(beside, (*within, file))
            elif name in _OF_VERL:
                yield from _OF_VERL[name]
            else:
                raise _NotOverrides(f"its defaults do not start with verl's {_DEFAULT}")
            has_base = True
        elif isinstance(entry, dict) and list(entry) == [f"override {ENGINE}"]:
            yield f"{ENGINE}={entry[f'override {ENGINE}']}"
        else:
            raise _NotOverrides(f"its defaults have {entry}")


def _drop_search_path(values: dict[Any, Any]) -> None:
    """It is there to find verl's own files, which the command starts from anyway."""
    if isinstance(of_hydra := values.get("hydra"), dict):
        paths = of_hydra.pop("searchpath", None) or []
        if not all(re.search(r"verl[/.]trainer[/.]config/?$", str(each)) for each in paths):
            raise _NotOverrides("its search path has more than verl's own")
        if not of_hydra:
            del values["hydra"]


def _load(file: Path) -> dict[Any, Any]:
    """As Hydra does: to YAML 1.1 alone, 1e-6 is a text."""
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    text = read_text(file)
    if not isinstance(parse_yaml(text, str(file)), dict):
        raise BadInput(f"{file} holds no settings", f"start it with defaults: [{_DEFAULT}, _self_]")
    if re.search(r"^#\s*@package\s+(?!_global_\s)", text, re.MULTILINE):
        raise _NotOverrides("it names a package")
    try:
        values = OmegaConf.to_container(OmegaConf.create(text))
    except OmegaConfBaseException as error:
        raise BadInput(f"{file}: {str(error).splitlines()[0]}", "correct it") from error
    assert isinstance(values, dict)
    return values


def _leaves(section: dict[Any, Any], prefix: str) -> Iterator[str]:
    for name, value in section.items():
        if not (isinstance(name, str) and _PLAIN_NAME.fullmatch(name)):
            raise _NotOverrides(f"an override cannot name its key '{name}'")
        if isinstance(value, dict) and value:
            yield from _leaves(value, f"{prefix}{name}.")
            continue
        word = f"++{prefix}{name}={literal(value)}"
        try:
            is_same = parse_overrides([word])[0].value == value
        except BadInput:
            is_same = False
        if not is_same:
            raise _NotOverrides(f"an override cannot hold the value of {prefix}{name}")
        yield word


def arguments(overrides: Sequence[Override], config: Config, release: str | None) -> list[str]:
    """The flags come first: Hydra takes no override after a flag that follows one."""
    words = [str(each) for each in overrides]
    # In 0.7 only the name chooses Megatron, and later releases still take it.
    is_named = release is None and _MEGATRON_OVERRIDE in config.overrides
    if _MEGATRON_OVERRIDE in words and (release == "0.7" or is_named) and not config.is_unread:
        return [_MEGATRON_FLAG, *(word for word in words if word != _MEGATRON_OVERRIDE)]
    return [*(f"{flag}={value}" for flag, value in config.flags.items()), *words]


def overrides_in(command: Sequence[str]) -> list[Override]:
    """Of a command that `arguments` made."""
    words = [_MEGATRON_OVERRIDE if word == _MEGATRON_FLAG else word for word in command]
    return parse_overrides(split_flags(words[len(PROGRAM) :])[1])


def without_flags(recipe: Recipe) -> tuple[dict[str, str], Recipe]:
    flags, overrides = split_flags(recipe.overrides)
    return flags, recipe.model_copy(update={"overrides": overrides})
