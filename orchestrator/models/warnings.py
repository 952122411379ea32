"""What a run's metrics say of its learning."""

from typing import Literal

from pydantic import BaseModel

WarningKind = Literal["non-finite", "constant-reward", "reward-collapse", "slowdown"]


class RunWarning(BaseModel, frozen=True):
    kind: WarningKind
    # Where it was raised, counted from 1. The message says where the trouble began.
    step: int
    message: str
