"""Finds the root cause in a log of any size, in one pass and in bounded memory."""

import functools
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import get_args

from orchestrator.diagnosis.signatures import PhraseFinder, Rank, Signature, signatures
from orchestrator.diagnosis.window import Window, readable, windows
from orchestrator.util.log_prefixes import strip_prefixes_from_bytes
from orchestrator.util.text import blocks_of_text

# Hydra prints a Ray task's traceback with only Ray's own heading.
_TRACEBACKS = ("Traceback (most recent call last):", "ray::*() (pid=#, ip=")
_SUCCESS = "Job '*' succeeded"
# After verl's last words, Ray reports the exit of its workers as a death.
_LAST_VALIDATION = "Final validation metrics:"
_WORKER_EXIT = "A worker died or was killed while executing a task"
_ENDINGS = (_SUCCESS, _LAST_VALIDATION)
_STEPS = ("step:# - ", "step #: {'", "Epoch #/#:*|#/# [")
# One step line after a failure may only have been flushed late.
_STEPS_THAT_OUTLIVE = 2
# These still hold while training goes on.
_LASTING = ("fallback", "warning")
_OF_A_PEER = ("lost-contact", "consequence")
_UNKNOWN = Signature(
    category="unknown",
    rank="unknown",
    phrases=(),
    cause="This failure is not one that clusterctl knows. The evidence is the last traceback.",
    fix="Read the traceback from its last line up.",
    retryable=True,
)
_HOST = re.compile(
    r"\bip=([\d.]+)[,)]"
    r"|(?:^|[\s\]])([\w.-]{1,255}):\d+:\d+ \[\d+\]|([\w.-]{1,255}): Test \w+ failure"
    r"|\[([A-Za-z][\w.-]{0,255}):\d+(?::\d+)?\]|clusterctl: error: ([\w.-]{1,255}): "
    r"|GPUs that dstack counted on ([\w.-]{1,255}): "
)
_SOURCE_FILE = re.compile(r"\.(py|cc|cpp|cu|h|hpp)$")
_PEER = re.compile(
    r"(?:from peer|[Cc]onnect to|by peer|remote GID) (?:\[|::ffff:)?(\d+(?:\.\d+){3})"
)
# Python reports these and goes on.
_IGNORED = re.compile(rb"Exception ignored|--- Logging error ---")
# Ray's wrapper is followed by the remote frames and the real exception.
_EXCEPTION = re.compile(rb"(?!ray\.exceptions\.RayTaskError)[A-Za-z_][\w.]*(:|\s*$)")
_MAX_TRACEBACK_LINES = 30
# Each request in flight repeats the engine's failure. The limit keeps a log of tracebacks cheap.
_MAX_TRACEBACKS_AFTER_ENGINE = 2000
_WRITER = re.compile(rb"(?:\([^()]*pid=\d+[^()]*\) ?)+|\[rank\d+\]")
# vLLM's engine and workers print their exception, and each process above them only points to it.
_ENGINE = re.compile(rb"\((?:EngineCore|VllmWorker|Worker(?=[ _]))[^()]*pid=|ERROR \d\d-\d\d ")
_SEE_ABOVE = re.compile(
    rb"See root cause above|stack trace (?:\(?above\)? )?for (?:the )?root cause"
)


@dataclass(frozen=True)
class Diagnosis:
    category: str
    cause: str
    fix: str
    evidence: str
    retryable: bool
    line: int
    # Who wrote the line and whom it complains of, where it says so.
    host: str | None
    peer: str | None
    rank: Rank

    def with_host_names(self, names: Mapping[str | None, str]) -> "Diagnosis":
        peer = self.peer and names.get(self.peer, self.peer)
        return replace(self, host=names.get(self.host, self.host), peer=peer)


@functools.cache
def _finder() -> PhraseFinder:
    known = [phrase for each in signatures() for phrase in (*each.phrases, *each.unless)]
    return PhraseFinder([*known, *_TRACEBACKS, *_ENDINGS, *_STEPS])


def _diagnosis(signature: Signature, evidence: str, line: int, context: str = "") -> Diagnosis:
    hosts = (match[match.lastindex or 0] for match in _HOST.finditer(f"{context} {evidence}"))
    peer = _PEER.search(evidence)
    return Diagnosis(
        **signature.model_dump(exclude={"phrases", "unless"}),
        evidence=evidence,
        line=line,
        host=next((host for host in hosts if not _SOURCE_FILE.search(host)), None),
        peer=peer[1] if peer else None,
    )


class _Scan:
    def __init__(self) -> None:
        self._by_phrase = {phrase: each for each in signatures() for phrase in each.phrases}
        self._seen: set[str] = set()
        self._found: dict[Signature, Diagnosis] = {}
        # The last that no signature explains, and the last of vLLM's own.
        self._traceback: Diagnosis | None = None
        self._engine_traceback: Diagnosis | None = None
        # For each failure in `_found`, and for the traceback: the steps since it was last seen.
        self._steps_since: dict[Signature, set[bytes]] = {}
        # Once ranks report a peer's failure, further tracebacks are only their reports.
        self._aftermath = False
        self._finished = False

    def read(self, window: Window) -> None:
        starts: list[int] = []
        for phrase, start, end in _finder().find(window.squeezed):
            self._seen.add(phrase)
            if phrase in _TRACEBACKS:
                if not self._aftermath:
                    starts.append(start)
            elif phrase in _STEPS or phrase in _ENDINGS:
                # Not a metric such as perf/time_per_step.
                if window.squeezed[start - 1 : start] not in (b"_", b"/"):
                    self._take_last_traceback(window, starts)
                    self._note_progress(phrase, window.squeezed[start:end])
            elif phrase in self._by_phrase and not (self._finished and phrase == _WORKER_EXIT):
                self._note_message(self._by_phrase[phrase], window, starts, (start, end))
        self._take_last_traceback(window, starts)

    def _note_message(
        self, signature: Signature, window: Window, starts: list[int], span: tuple[int, int]
    ) -> None:
        if signature.rank not in _LASTING:
            self._steps_since[signature] = set()
        if signature in self._found:
            return
        line = window.line_number(window.index_at(span[0]))
        self._found[signature] = _diagnosis(signature, window.excerpt(*span), line)
        if signature.rank in _OF_A_PEER and not self._aftermath:
            self._take_last_traceback(window, starts, not_about=span[0])
            self._aftermath = True

    def _note_progress(self, phrase: str, text: bytes) -> None:
        self._finished = phrase == _LAST_VALIDATION
        for signature, steps in list(self._steps_since.items()):
            steps.add(text)
            if phrase == _SUCCESS or len(steps) >= _STEPS_THAT_OUTLIVE:
                del self._steps_since[signature]
                self._found.pop(signature, None)
                self._aftermath = any(each.rank in _OF_A_PEER for each in self._found)
                if signature is _UNKNOWN:
                    self._traceback = self._engine_traceback = None

    def _take_last_traceback(
        self, window: Window, starts: list[int], not_about: int | None = None
    ) -> None:
        """Empties `starts`. Passes over a traceback whose message is at the offset `not_about`."""
        if not starts:
            return
        for lines in _tracebacks(window, _of_engines(window, starts)):
            if not _SEE_ABOVE.search(window.lines[lines[-1]]):
                self._engine_traceback = _unknown(window, lines)
                break
        for lines in _tracebacks(window, starts):
            if not_about is not None and window.index_at(not_about) <= lines[-1]:
                # It was taken before, when a window's end had cut it.
                if self._traceback and self._traceback.line == window.line_number(lines[0]):
                    self._traceback = None
                continue
            points_up = _SEE_ABOVE.search(window.lines[lines[-1]])
            self._traceback = (points_up and self._engine_traceback) or _unknown(window, lines)
            self._steps_since[_UNKNOWN] = set()
            break
        starts.clear()

    def findings(self) -> list[Diagnosis]:
        by_category: dict[str, Diagnosis] = {}
        for signature, diagnosis in self._found.items():
            if self._seen.isdisjoint(signature.unless):
                by_category.setdefault(signature.category, diagnosis)
        found = list(by_category.values())
        if self._traceback and not any(each.rank == "error" for each in found):
            found.append(self._traceback)
        # Within a rank the log's order holds, except that a fall-back comes before its reasons.
        order = [signature.category for signature in signatures()]
        return sorted(
            found,
            key=lambda each: (
                get_args(Rank).index(each.rank),
                order.index(each.category) if each.rank == "fallback" else 0,
            ),
        )


def _of_engines(window: Window, starts: list[int]) -> list[int]:
    last = starts[-_MAX_TRACEBACKS_AFTER_ENGINE:]
    return [at for at in last if _ENGINE.search(window.lines[window.index_at(at)], 0, 300)]


def _tracebacks(window: Window, starts: list[int]) -> Iterator[list[int]]:
    """The lines of each, the last traceback first."""
    for start in reversed(starts):
        first = window.index_at(start)
        if not _IGNORED.search(b"".join(window.lines[max(first - 3, 0) : first + 1])):
            yield _traceback_lines(window.lines, first)


def _unknown(window: Window, lines: list[int]) -> Diagnosis:
    kept = [lines[0], *lines[1:][-_MAX_TRACEBACK_LINES:]]
    text = b"\n".join(_message(window.lines[at]).rstrip() for at in kept)
    context = readable(window.lines[lines[0]][:600])
    return _diagnosis(_UNKNOWN, readable(text), window.line_number(lines[0]), context)


def _message(line: bytes) -> bytes:
    return strip_prefixes_from_bytes(line[:600])


def _traceback_lines(lines: list[bytes], first: int) -> list[int]:
    """Up to the exception's own line. Ray's lines from other processes may come in between."""

    def writer(line: bytes) -> bytes:
        named = _WRITER.match(line[:300])
        return named[0] if named else b""

    own = [first]
    for at in range(first + 1, min(first + 1000, len(lines))):
        message = _message(lines[at])
        if message.strip() and writer(lines[at]) == writer(lines[first]):
            own.append(at)
            if _EXCEPTION.match(message):
                break
    return own


def diagnose(blocks: Iterable[bytes]) -> list[Diagnosis]:
    """`blocks` are a log's UTF-8 bytes, in order. The root cause comes first."""
    scan = _Scan()
    for window in windows(blocks):
        scan.read(window)
    return scan.findings()


def diagnose_text(text: str) -> list[Diagnosis]:
    return diagnose(blocks_of_text(text))
