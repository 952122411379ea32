"""The error that a log ends with, and the kind of failure that it is."""

import functools
import itertools
import re
from collections.abc import Iterator, Sequence

from orchestrator.diagnosis import exceptions
from orchestrator.diagnosis.exceptions import Raised
from orchestrator.diagnosis.signatures import Signature, signatures
from orchestrator.diagnosis.window import Window, readable

UNKNOWN = Signature(
    category="unknown",
    rank="unknown",
    cause="This failure is not one that clusterctl knows. The evidence is the log's last error.",
    fix="Read the error from its last line up.",
    retryable=True,
)
# Each request in flight repeats the engine's failure. The limits keep a log of tracebacks cheap.
_MAX_TRACEBACKS_AFTER_ENGINE = 2000
_MAX_TRACEBACKS_READ = 100
# An engine's processes print their exception, and each process above them only points to it.
_ENGINE = re.compile(
    rb"\((?:EngineCore|VllmWorker|Worker(?=[ _]))[^()]*pid=|ERROR \d\d-\d\d | hit an exception: "
    rb"| TP\d+[^\]]{0,20}\] Traceback"
)
_LAST_LINES = 4
_ERROR_LINE = re.compile(
    r"(?i:\b(?:error|fatal|panic) ?[:\]!])|\bERROR\b|\b[Ff]ailed (?:to|with)\b|: not found$"
    r"|: command not found|: Permission denied|: No such file or directory|^\s*what\(\):"
)
# Compiled code says these as it aborts.
_DYING = re.compile(r"what\(\):|LLVM ERROR|rocBLAS error|MIOpen Error")
# These say that the job has failed, and not why.
_EXIT = re.compile(
    r"(?i)(?:failed|exited|terminated) with (?:exit|error|status) (?:code|status):? -?[1-9A-Z]"
    r"|Job '[^']*' failed|\(core dumped\)|container_exited_with_error"
    r"|\(Executor error\)|reason: EXECUTOR_ERROR"
)


class LastTraceback:
    """Of the tracebacks that it is given, keeps the last that is more than a wrapper."""

    def __init__(self) -> None:
        # Innermost first.
        self.chain: list[Raised] = []
        self._of_engine: list[Raised] = []

    def take(self, window: Window, starts: list[int], not_about: int | None = None) -> bool:
        """Passes over a traceback whose message is at the offset `not_about`."""
        firsts = [window.index_at(at) for at in starts[-_MAX_TRACEBACKS_AFTER_ENGINE:]]
        of_engines = [at for at in firsts if _ENGINE.search(window.lines[at], 0, 300)]
        for chain, _ in _chains(window, of_engines):
            if chain[0].message and not _points_to(chain):
                self._of_engine = _fuller(chain, self._of_engine)
                break
        weak: list[Raised] = []
        for chain, end in _chains(window, firsts):
            if not_about is not None and window.index_at(not_about) <= end:
                # It was taken before, when a window's end had cut it.
                if self.chain and self.chain[-1].line == chain[-1].line:
                    self.chain = []
            elif _is_weak(chain):
                weak = weak or chain
            else:
                self.chain = _fuller((_points_to(chain) and self._of_engine) or chain, self.chain)
                return True
        if weak and (not self.chain or _is_weak(self.chain)):
            self.chain = weak
        return bool(weak)


def _chains(window: Window, firsts: list[int]) -> Iterator[tuple[list[Raised], int]]:
    """The last first, without those that a later one wraps."""
    reported = (at for at in reversed(firsts) if not exceptions.is_ignored(window, at))
    for first in itertools.islice(reported, _MAX_TRACEBACKS_READ):
        yield exceptions.chain_at(window, first)


def _fuller(new: list[Raised], old: list[Raised]) -> list[Raised]:
    """The next window repeats the end of a long chain, without its start."""
    return old if old and old[-1] == new[-1] and len(old) > len(new) else new


@functools.cache
def _wrappers() -> list[Signature]:
    return [each for each in signatures() if each.points_to]


def _points_to(chain: list[Raised]) -> str | None:
    fitting = (
        each.points_to
        for each in _wrappers()
        for raised in chain
        # What a wrapper is chained to is the real exception, unless it is a broken connection.
        if each.fits_error(raised.message, raised.evidence)
        and (raised is chain[0] or each.rank != "unknown")
    )
    return next(fitting, None)


def _is_weak(chain: list[Raised]) -> bool:
    return not chain[0].message or _points_to(chain) == "earlier"


def kind_of(chain: Sequence[Raised]) -> tuple[Signature, Raised]:
    """The narrowest signature that fits any of a chain's exceptions, and that exception."""
    for signature in signatures():
        for raised in chain:
            if raised.message and signature.fits_error(raised.message, raised.evidence):
                return signature, raised
    return UNKNOWN, chain[0]


def in_doubt(signature: Signature) -> Signature:
    """For an error that the job may have caught, or that may not come again."""
    if signature.retryable:
        return signature
    return signature.model_copy(update={"rank": "unknown", "retryable": True})


def _as_a_hint(signature: Signature) -> Signature:
    """For a line that is too little to give a run up for."""
    return signature.model_copy(update={"rank": "consequence", "retryable": True})


class Ending:
    """A log's last lines since its last step, for failures that left no whole traceback."""

    def __init__(self, window: Window, indexes: list[int]) -> None:
        self._window = window
        texts = ((at, readable(exceptions.message_of(window.lines[at]))) for at in indexes[::-1])
        # The last first.
        self._lines = [(at, text) for at, text in texts if any(map(str.isalnum, text))]
        self.has_failed = any(_EXIT.search(text) for _, text in self._lines)

    def exceptions(self) -> Iterator[Raised]:
        found = (exceptions.without_heading(self._window, at) for at, _ in self._lines)
        return filter(None, found)

    def last_words(self) -> tuple[Signature, Raised] | None:
        """Healthy jobs print these too, but then go on."""
        for at, text in self._lines[:_LAST_LINES]:
            for signature in signatures():
                if signature.fits_last_words(text):
                    return signature, self._raised(at, text)
        return None

    def dying_words(self) -> Iterator[tuple[Signature, Raised]]:
        """They explain a death that others then report, and rank as those reports do."""
        for at, text in self._lines:
            if _DYING.search(text):
                signature, raised = kind_of([self._raised(at, text)])
                yield _as_a_hint(signature), raised

    def error_line(self) -> tuple[Signature, Raised] | None:
        """Healthy logs have such lines too, so one counts only at the end or before an exit."""
        exits = [(at, text) for at, text in self._lines if _EXIT.search(text)]
        others = [line for line in self._lines if line not in exits]
        errors = [
            (at, text)
            for at, text in (others if exits else others[:_LAST_LINES])
            if _ERROR_LINE.search(text) and not exceptions.is_only_logged(self._window.lines[at])
        ]
        kinds = [kind_of([self._raised(*line)]) for line in (errors[:_LAST_LINES] or exits[:1])]
        if not kinds:
            return None
        signature, raised = next((kind for kind in kinds if kind[0] is not UNKNOWN), kinds[0])
        if signature.rank == "error" and errors and raised == self._raised(*others[0]):
            return signature, raised
        return _as_a_hint(signature), raised

    def _raised(self, at: int, text: str) -> Raised:
        context = readable(self._window.lines[at][:600])
        return Raised(text.strip(), text.strip(), self._window.line_number(at), context)
