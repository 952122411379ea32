"""Loads `signatures.yml`, and finds all of its phrases in one pass."""

import functools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

import yaml
from ahocorasick_rs import BytesAhoCorasick, Implementation
from pydantic import BaseModel

from orchestrator.diagnosis.window import squeeze

# From the likeliest root cause down. An unknown error is a traceback that no signature explains.
Rank = Literal["error", "unknown", "lost-contact", "fallback", "consequence", "warning"]
_WILDCARDS = {b"*": rb".{0,160}?", b"#": rb"\d{1,20}"}


class Signature(BaseModel, frozen=True, extra="forbid"):
    category: str
    rank: Rank
    phrases: tuple[str, ...]
    unless: tuple[str, ...] = ()
    cause: str
    fix: str
    retryable: bool


@functools.cache
def signatures() -> list[Signature]:
    entries = yaml.safe_load(Path(__file__).with_name("signatures.yml").read_text())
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
