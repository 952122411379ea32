"""Loads the signatures in `known/`, and finds all of their phrases in one pass."""

import functools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

import yaml
from ahocorasick_rs import BytesAhoCorasick, Implementation
from pydantic import BaseModel

from orchestrator.diagnosis.window import squeeze

# From the likeliest root cause down. Of an unknown one, nobody can say whether it will come again.
Rank = Literal["error", "unknown", "lost-contact", "fallback", "consequence", "warning"]
# The first signature to fit an error names it, so the broad ones come last.
_SUBJECTS = ("fabric", "gpus", "inputs", "kernels", "engines", "ray", "trainer", "dstack", "python")
_WILDCARDS = {b"*": rb".{0,160}?", b"#": rb"\d{1,20}"}


class Signature(BaseModel, frozen=True, extra="forbid"):
    """docs/diagnosis.md explains the fields."""

    category: str
    rank: Rank
    phrases: tuple[str, ...] = ()
    unless: tuple[str, ...] = ()
    last_error: tuple[str, ...] = ()
    raised_in: str | None = None
    last_words: tuple[str, ...] = ()
    points_to: Literal["engine", "earlier"] | None = None
    cause: str
    fix: str
    retryable: bool

    def fits_error(self, message: str, frames: str) -> bool:
        if self.raised_in and not re.search(self.raised_in, frames):
            return False
        if not self.last_error:
            return self.raised_in is not None
        return any(re.search(pattern, message) for pattern in self.last_error)

    def fits_last_words(self, line: str) -> bool:
        return any(re.search(pattern, line) for pattern in self.last_words)


@functools.cache
def signatures() -> list[Signature]:
    # The loader in C takes a tenth of the time, which every failed command would wait for.
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    files = (Path(__file__).with_name("known") / f"{subject}.yml" for subject in _SUBJECTS)
    entries = (entry for file in files for entry in yaml.load(file.read_text(), loader))
    return [Signature.model_validate(entry) for entry in entries]


class PhraseFinder:
    """Its time does not grow with the number of phrases, as that of one search for each would."""

    def __init__(self, phrases: Iterable[str]) -> None:
        by_opening: dict[bytes, list[tuple[str, re.Pattern[bytes]]]] = {}
        for phrase in phrases:
            parts = re.split(rb"([*#])", squeeze(phrase.encode()))
            pattern = b"".join(_WILDCARDS.get(part) or re.escape(part) for part in parts)
            by_opening.setdefault(parts[0], []).append((phrase, re.compile(pattern)))
        self._patterns = list(by_opening.values())
        self._openings = BytesAhoCorasick(list(by_opening), implementation=Implementation.DFA)

    def find(self, squeezed: bytes) -> Iterator[tuple[str, int, int]]:
        """Each phrase with its start and end, in the order of the text.

        Of those that open alike, only the first to match is given.
        """
        for index, start, _ in self._openings.find_matches_as_indexes(squeezed, overlapping=True):
            for phrase, pattern in self._patterns[index]:
                if match := pattern.match(squeezed, start):
                    yield phrase, start, match.end()
                    break
