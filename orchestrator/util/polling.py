"""Polling with progress."""

import logging
import time
from collections.abc import Iterator

from orchestrator.util.durations import format_duration

log = logging.getLogger(__name__)
_REMINDER_SECONDS = 30
_MAX_POLL_SECONDS = 14


class Wait:
    """Iterate to poll; the loop ends when the time is up. `report` says what is awaited."""

    def __init__(self, seconds: float | None, interval: float = 0.5) -> None:
        self._started = time.monotonic()
        self._seconds = seconds
        self._interval = interval
        self._last_report = ("", 0.0)

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def __iter__(self) -> Iterator["Wait"]:
        yield self
        while self._seconds is None or self.elapsed < self._seconds:
            time.sleep(self._interval)
            yield self

    def report(self, message: str) -> None:
        """Says it when it is new, and again now and then, so a long wait does not look hung."""
        last, when = self._last_report
        if message != last:
            log.info("%s", message)
        elif self.elapsed - when >= _REMINDER_SECONDS:
            log.info("%s (%s so far)", message, format_duration(self.elapsed))
        else:
            return
        self._last_report = (message, self.elapsed)


class Stopwatch:
    """Counts the time that this process has been watching, whatever the clocks did meanwhile."""

    def __init__(self) -> None:
        self._seconds, self._read_at = 0.0, time.monotonic()

    def read(self) -> float:
        """Call it at every poll. A longer gap is a pause, which proves nothing about the job."""
        before, self._read_at = self._read_at, time.monotonic()
        self._seconds += min(self._read_at - before, _MAX_POLL_SECONDS)
        return self._seconds

    def skip(self) -> None:
        """Leaves out the time since the last reading."""
        self._read_at = time.monotonic()

    def restart(self) -> None:
        self._seconds, self._read_at = 0.0, time.monotonic()
