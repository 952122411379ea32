"""Ray runs this in each worker of a trainer, before any task."""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path
from typing import Any

OUTPUTS_VARIABLE, IMPORTS_VARIABLE = "CLUSTERCTL_OUTPUTS", "CLUSTERCTL_IMPORTS"


def add_imports() -> None:
    """Last, since a user's math.py or datasets.py must not hide the trainer's."""
    sys.path.extend(filter(None, os.environ.get(IMPORTS_VARIABLE, "").split(os.pathsep)))


def enter() -> None:
    """verl's driver is a worker, whose relative paths would otherwise end with the container."""
    folder = Path(os.environ[OUTPUTS_VARIABLE])
    folder.mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    add_imports()
    refuse = json.JSONEncoder.default

    def plain(encoder: json.JSONEncoder, value: Any) -> Any:
        return value.tolist() if type(value).__module__ == "numpy" else refuse(encoder, value)

    # In verl 0.7, writing the rollouts crashes the step if a reward is a whole number.
    json.JSONEncoder.default = plain  # type: ignore[method-assign, assignment]
