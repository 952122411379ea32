"""What is noted in a checkpoint's folder once it is complete."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass


@dataclass(frozen=True)
class Manifest:
    # Each file that the trainer wrote, and the hosts on which it did.
    writers: dict[str, list[str]]
    # Whether its step's loss, reward and gradient norm were finite. None until the log says.
    healthy: bool | None = None
    validation: float | None = None
    version: int = 1

    @staticmethod
    def parse(text: str) -> Manifest | None:
        """None for one that a crash has cut short."""
        try:
            found = json.loads(text)
            return Manifest(dict(found["writers"]), found["healthy"], found["validation"])
        except (ValueError, LookupError, TypeError):
            return None

    def __str__(self) -> str:
        return json.dumps(asdict(self), sort_keys=True)
