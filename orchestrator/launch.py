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
from orchestrator.node.host.checkpoint_files import Listing

__all__ = [
    "Checkpoint",
    "Framework",
    "Launch",
    "Listing",
    "Request",
    "Source",
    "Step",
    "StepReader",
]
