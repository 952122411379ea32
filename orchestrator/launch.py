"""The released home of `models/framework.py`, from which users' own trainers import."""

from orchestrator.models.framework import (
    Checkpoint,
    Framework,
    Launch,
    Request,
    Source,
    Step,
    StepReader,
)

__all__ = ["Checkpoint", "Framework", "Launch", "Request", "Source", "Step", "StepReader"]
