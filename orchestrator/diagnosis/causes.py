"""Finds the root cause in a log of any size, in one pass and in bounded memory."""

import functools
import re
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import get_args

from orchestrator.diagnosis.exceptions import Raised, is_from_ray_worker
from orchestrator.diagnosis.last_error import UNKNOWN, Ending, LastTraceback, in_doubt, kind_of
from orchestrator.diagnosis.signatures import PhraseFinder, Rank, Signature, signatures
from orchestrator.diagnosis.window import Window, windows
from orchestrator.util.text import blocks_of_text

# Hydra prints a Ray task's traceback with only Ray's own heading.
_TRACEBACKS = ("Traceback (most recent call last):", "ray::*() (pid=#, ip=")
# After these, Ray and the ranks report each other's exits as deaths.
_FINISHED = ("Job '*' succeeded", "Final validation metrics:")
# transformers has still to save the model.
_ENDINGS = (*_FINISHED, "{'train_runtime':")
# verl, slime, VeOmni, transformers and Megatron.
_STEPS = (
    "step:# - ",
    "step #: {'",
    "Epoch #/#:*|#/# [",
    "{'loss':*'epoch':*}",
    "iteration #/# | consumed samples",
)
# One step line after a failure may only have been flushed late.
_STEPS_THAT_OUTLIVE = 2
# These still hold while training goes on.
_LASTING = ("fallback", "warning")
_ROOTS = ("error", "unknown")
_OF_A_PEER = ("lost-contact", "consequence")
# Python's warnings and vLLM's quote errors that they have caught.
_WARNING = re.compile(rb"\wWarning: |WARNING \d\d-\d\d ")
# A phrase on an exception's line, or on these lines after it, says more than its kind does.
_LINES_OF_A_MESSAGE = 3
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
        **signature.model_dump(include={"category", "cause", "fix", "retryable", "rank"}),
        evidence=evidence,
        line=line,
        host=next((host for host in hosts if not _SOURCE_FILE.search(host)), None),
        peer=peer[1] if peer else None,
    )


def _of_error(signature: Signature, raised: Raised) -> Diagnosis:
    return _diagnosis(signature, raised.evidence, raised.line, raised.context)


class _Scan:
    def __init__(self) -> None:
        self._by_phrase = {phrase: each for each in signatures() for phrase in each.phrases}
        self._seen: set[str] = set()
        self._found: dict[Signature, Diagnosis] = {}
        self._traceback = LastTraceback()
        # For each failure in `_found`, and for the traceback: the steps since it was last seen.
        self._steps_since: dict[Signature, set[bytes]] = {}
        # Once ranks report a peer's failure, further tracebacks are only their reports.
        self._aftermath = False
        self._trained = False
        self._finished = False
        # The last window, with the offsets of its last step and of its last phrases.
        self._window = Window(b"", 1)
        self._progress_at: int | None = None
        self._phrases_at: deque[int] = deque(maxlen=1000)

    def read(self, window: Window) -> None:
        self._window, self._progress_at = window, None
        self._phrases_at.clear()
        starts: list[int] = []
        for phrase, start, end in _finder().find(window.squeezed):
            self._seen.add(phrase)
            if phrase in _TRACEBACKS:
                if not self._aftermath:
                    starts.append(start)
            elif phrase in _STEPS or phrase in _ENDINGS:
                # Not a metric such as perf/time_per_step.
                if window.squeezed[start - 1 : start] not in (b"_", b"/"):
                    self._take_last_traceback(starts)
                    self._note_progress(phrase, window.squeezed[start:end])
                    self._progress_at = start
            elif phrase in self._by_phrase:
                self._note_message(self._by_phrase[phrase], starts, (start, end))
        self._take_last_traceback(starts)

    def _note_message(self, signature: Signature, starts: list[int], span: tuple[int, int]) -> None:
        window = self._window
        if self._finished and signature.rank in _OF_A_PEER:
            return
        # A repeat with no step in between changes nothing, and there may be millions.
        is_news = self._steps_since.get(signature) != set()
        may_be_quoted = is_news and signature.rank in _ROOTS
        if may_be_quoted and _WARNING.search(window.line_at(span[0]), 0, 300):
            return
        if signature.rank not in _LASTING:
            self._steps_since[signature] = set()
            self._phrases_at.append(span[0])
        if signature in self._found:
            return
        line = window.line_number(window.index_at(span[0]))
        self._found[signature] = _diagnosis(signature, window.excerpt(*span), line)
        if signature.rank in _OF_A_PEER and not self._aftermath:
            self._take_last_traceback(starts, not_about=span[0])
            self._aftermath = True

    def _note_progress(self, phrase: str, text: bytes) -> None:
        self._trained, self._finished = True, phrase in _FINISHED
        for signature, steps in list(self._steps_since.items()):
            steps.add(text)
            if phrase in _ENDINGS or len(steps) >= _STEPS_THAT_OUTLIVE:
                del self._steps_since[signature]
                self._found.pop(signature, None)
                self._aftermath = any(each.rank in _OF_A_PEER for each in self._found)
                if signature is UNKNOWN:
                    self._traceback = LastTraceback()

    def _take_last_traceback(self, starts: list[int], not_about: int | None = None) -> None:
        """Empties `starts`."""
        if self._finished:
            starts[:] = (at for at in starts if not is_from_ray_worker(self._window.line_at(at)))
        if starts and self._traceback.take(self._window, starts, not_about):
            self._steps_since[UNKNOWN] = set()
        starts.clear()

    def _last_error(self, found: list[Diagnosis]) -> Diagnosis | None:
        """What the log ends with, where no phrase gives a root cause."""
        reports = [each.line for each in found if each.rank in _OF_A_PEER]
        chain = self._traceback.chain
        ending = Ending(self._window, self._window.last_indexes(after=self._progress_at))
        is_over = self._finished and not ending.has_failed
        if not is_over and not (chain and chain[0].message):
            chain = self._exception_in(ending, min(reports, default=None)) or chain
        if chain:
            signature, raised = kind_of(chain)
            # A process that died in silence may have caught this one long before.
            return _of_error(in_doubt(signature) if reports or self._trained else signature, raised)
        if is_over:
            return None
        if reports:
            explained = self._lines_with_phrases()
            dying = (each for each in ending.dying_words() if each[1].line not in explained)
            error = next(dying, None) or ending.last_words()
        else:
            error = ending.last_words() or ending.error_line()
        return error and _of_error(in_doubt(error[0]) if self._trained else error[0], error[1])

    def _lines_with_phrases(self) -> set[int]:
        window = self._window
        return {window.line_number(at) for at in set(map(window.index_at, self._phrases_at))}

    def _exception_in(self, ending: Ending, first_report: int | None) -> list[Raised]:
        explained = self._lines_with_phrases()
        for raised in ending.exceptions():
            last = raised.line + raised.evidence.count("\n")
            if not explained.isdisjoint(range(raised.line, last + _LINES_OF_A_MESSAGE + 1)):
                continue
            # A rank's own error can reach the log after its peers' reports of it.
            if first_report is None or last < first_report or kind_of([raised])[0].rank == "error":
                return [raised]
        return []

    def findings(self) -> list[Diagnosis]:
        by_category: dict[str, Diagnosis] = {}
        for signature, diagnosis in self._found.items():
            if self._seen.isdisjoint(signature.unless):
                by_category.setdefault(signature.category, diagnosis)
        found = list(by_category.values())
        last = None if any(each.rank in _ROOTS for each in found) else self._last_error(found)
        if last and last.category not in by_category:
            found.insert(sum(each.line <= last.line for each in found), last)
        # Within a rank the log's order holds, except that a fall-back comes before its reasons.
        order = [signature.category for signature in signatures()]
        return sorted(
            found,
            key=lambda each: (
                get_args(Rank).index(each.rank),
                order.index(each.category) if each.rank == "fallback" else 0,
            ),
        )


def diagnose(blocks: Iterable[bytes]) -> list[Diagnosis]:
    """`blocks` are a log's UTF-8 bytes, in order. The root cause comes first."""
    scan = _Scan()
    for window in windows(blocks):
        scan.read(window)
    return scan.findings()


def diagnose_text(text: str) -> list[Diagnosis]:
    return diagnose(blocks_of_text(text))
