"""Runs a script of slime or Miles with the model's flags added, from --hf-checkpoint's config.json.

usage: python3 -m clusterctl_node.prepare.megatron SCRIPT [~--FLAG_NOT_TO_ADD...] FLAG...

A hub model's config.json is not known where the command is planned.
"""

from __future__ import annotations

import json
import os
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Sequence

from ..container import say, stop
from . import megatron_flags
from .megatron_flags import Config, Flags

LAUNCHER = ("-m", "clusterctl_node.prepare.megatron")


@dataclass(frozen=True)
class Command:
    """Of the trainer or its converter, through the launcher or not."""

    script: str
    words: Sequence[str]
    derives: bool
    left_out: Sequence[str] = ()

    @classmethod
    def parse(cls, command: Sequence[str]) -> Command:
        derives = tuple(command[1:3]) == LAUNCHER
        script, *words = command[3 if derives else 1 :]
        left_out = []
        while words and words[0].startswith("~"):
            left_out.append(words.pop(0)[1:])
        return cls(script, words, derives, left_out)

    @property
    def argv(self) -> list[str]:
        if not self.derives:
            return ["python3", self.script, *self.words]
        left_out = [f"~{name}" for name in self.left_out]
        return ["python3", *LAUNCHER, self.script, *left_out, *self.words]

    @property
    def flags(self) -> Flags:
        flags: Flags = {}
        values: list[str] = []
        for word in self.words:
            if word.startswith("--"):
                name, equals, value = word.partition("=")
                values = flags[name] = [value] if equals else []
            else:
                values.append(word)
        return flags

    def added_words(self, config: Config) -> list[str]:
        """Refuses a command that does not describe this model, even with them."""
        given = self.flags
        missing = megatron_flags.missing(config, given) if self.derives else {}
        added = {name: values for name, values in missing.items() if name not in self.left_out}
        megatron_flags.check(config, {**added, **given})
        return [word for name, values in added.items() for word in (name, *values)]


def read_config(folder: Path) -> Any:
    file = folder / "config.json"
    try:
        config = json.loads(file.read_bytes())
    except (OSError, ValueError) as error:
        raise ValueError(f"cannot read {file}: {error}") from error
    if not isinstance(config, dict):
        raise ValueError(f"{file} is not a model's configuration")
    return config


def main() -> None:
    command = Command.parse([sys.executable, *LAUNCHER, *sys.argv[1:]])
    try:
        added = command.added_words(read_config(Path(command.flags["--hf-checkpoint"][0])))
    except ValueError as error:
        raise stop(str(error)) from error
    say(f"from the model's config.json: {shlex.join(added) or 'no further flags'}")
    os.execv(sys.executable, [sys.executable, command.script, *added, *command.words])


if __name__ == "__main__":
    main()
