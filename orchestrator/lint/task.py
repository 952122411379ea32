"""A task's configuration, read the same way whether it has `nodes` or `groups`."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from orchestrator.lint import shell
from orchestrator.lint.violation import Place
from orchestrator.models.gpus import gpu_named_in

PLUGIN_SWITCH = "CLUSTERCTL_PLUGIN"


class Variable(NamedTuple):
    name: str
    value: str
    place: Place
    # The assignment, where a command makes it.
    word: shell.Word | None = None

    @property
    def in_env(self) -> bool:
        return self.word is None


def as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _gpu_words(resources: object) -> list[str]:
    """In any of dstack's spellings: `MI300X:8`, `amd:192GB`, or a mapping."""
    return re.findall(r"\w+", str(resources.get("gpu") if isinstance(resources, Mapping) else None))


def _names_amd_gpu(resources: object) -> bool:
    return any(word.lower() == "amd" or gpu_named_in(word) for word in _gpu_words(resources))


@dataclass(frozen=True)
class TaskView:
    config: Mapping[str, Any]
    # Set to look at one group alone.
    group: Place = ()

    @cached_property
    def parts(self) -> list[tuple[Place, Mapping[str, Any]]]:
        """Each group, or the task itself, with its place."""
        groups = enumerate(as_list(self.config.get("groups")))
        found: list[tuple[Place, Mapping[str, Any]]] = [
            (("groups", n), group)
            for n, group in groups
            if isinstance(group, Mapping) and self.group in ((), ("groups", n))
        ]
        return found or [((), self.config)]

    def each_group(self) -> list["TaskView"]:
        return [replace(self, group=place) for place, _ in self.parts]

    @property
    def nodes(self) -> int:
        counts = (part.get("nodes") for _, part in self.parts)
        return sum(count if isinstance(count, int) else 1 for count in counts)

    @property
    def switch(self) -> str:
        given = (
            each.value for each in self.variables if each.in_env and each.name == PLUGIN_SWITCH
        )
        value = next(given, "").lower()
        # YAML reads a bare on or off as a truth value.
        return {"true": "on", "1": "on", "false": "off", "0": "off"}.get(value, value)

    @property
    def is_amd(self) -> bool:
        named = any(_names_amd_gpu(part.get("resources")) for _, part in self.parts)
        return named or self.switch == "on" or (not self.group and "rocm" in self.image.lower())

    @property
    def is_instinct(self) -> bool:
        words = (word for _, part in self.parts for word in _gpu_words(part.get("resources")))
        return any(map(gpu_named_in, words))

    @property
    def runs_ray(self) -> bool:
        return "ray start" in self.script

    @property
    def runs_verl(self) -> bool:
        """An image that has verl may serve other work too."""
        places = self.script + (f" {self.image}" if self.runs_ray else "")
        return bool(re.search(r"(?<![a-z])verl(?![a-z])", places.lower()))

    @property
    def image(self) -> str:
        return str(self.config.get("image") or "")

    @cached_property
    def commands(self) -> list[tuple[Place, str]]:
        """Without their comments."""
        return [
            ((*place, "commands", n), shell.without_comments(str(command)))
            for place, part in self.parts
            for n, command in enumerate(as_list(part.get("commands")))
        ]

    @cached_property
    def script(self) -> str:
        return "\n".join(text for _, text in self.commands)

    def find(self, pattern: str) -> Iterator[tuple[Place, re.Match[str]]]:
        """The first match in each command."""
        for place, text in self.commands:
            if match := re.search(pattern, text):
                yield place, match

    @cached_property
    def variables(self) -> list[Variable]:
        env, found = self.config.get("env"), []
        for name, value in env.items() if isinstance(env, Mapping) else ():
            found.append(Variable(str(name), "" if value is None else str(value), ("env", name)))
        for n, entry in enumerate(as_list(env)):
            name, _, value = str(entry).partition("=")
            found.append(Variable(name, value, ("env", n)))
        return found + [
            Variable(each.name, each.value, place, each.word)
            for place, each in self._settings
            if each.value is not None
        ]

    @cached_property
    def _settings(self) -> list[tuple[Place, shell.Setting]]:
        return [(place, each) for place, text in self.commands for each in shell.settings(text)]

    @cached_property
    def _last_settings(self) -> dict[str, shell.Setting]:
        return {each.name: each for _, each in self._settings}

    def value(self, name: str) -> str | None:
        return next((each.value for each in reversed(self.variables) if each.name == name), None)

    def is_overruled(self, variable: Variable) -> bool:
        """A command unsets it later, or sets it over its value under `env`."""
        last = self._last_settings.get(variable.name)
        return last is not None and (variable.in_env or last.value is None)
