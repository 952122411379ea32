"""The ways in which a supervisor's work is cut short."""

from orchestrator.models.run import FaultKind


class AttemptFailed(Exception):
    """The attempt is over, and another may succeed."""

    def __init__(self, kind: FaultKind, message: str) -> None:
        super().__init__(message)
        self.kind = kind


class FatalError(Exception):
    """No retry can help. The text is the reason that the run fails with."""


class Interrupted(BaseException):
    """A command has stopped the run. No handler of ordinary errors may swallow this."""
