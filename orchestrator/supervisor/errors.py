"""The ways in which a supervisor's work is cut short."""

from collections.abc import Sequence

from orchestrator.models.run_status import FaultKind


class AttemptFailed(Exception):
    """The attempt is over, and another may succeed."""

    def __init__(self, kind: FaultKind, message: str, lost_hosts: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.kind, self.lost_hosts = kind, lost_hosts


class Hang(AttemptFailed):
    """The trainer is silent, and only its stacks can say why."""

    def __init__(self, message: str) -> None:
        super().__init__("hang", message)


class HangAfterError(Hang):
    """Its log says why."""


class NotFinite(AttemptFailed):
    def __init__(self, since: int, count: int) -> None:
        message = (
            f"the loss, reward or gradient was not finite in {count} steps from step {since} on"
        )
        super().__init__("crash", message)
        self.since = since


class FatalError(Exception):
    """No retry can help. The text is the reason that the run fails with."""


class Interrupted(BaseException):
    """A command has stopped the run. No handler of ordinary errors may swallow this."""


class BackInQueue(Exception):
    """The run has given up its hosts, and waits for others."""
