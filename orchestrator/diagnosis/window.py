"""Reduces a log to the characters that carry its messages, and finds the way back to its lines."""

import bisect
import re
import string
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import accumulate

from orchestrator.util.log_prefixes import strip_prefixes_from_bytes
from orchestrator.util.text import COLOUR_CODE

_OVERLAP = 2**15  # longer than any phrase or traceback that is worth showing
_COLOUR_CODE = re.compile(COLOUR_CODE.pattern.encode())
_LOWER = bytes.maketrans(string.ascii_uppercase.encode(), string.ascii_lowercase.encode())
_UNSEEN = bytes([*range(0x21), *range(0x7F, 0x100)])


def squeeze(data: bytes) -> bytes:
    """Without spaces and line breaks, a wrapped message equals a whole one."""
    return data.translate(_LOWER, _UNSEEN)


class Window:
    """A stretch of a log. Phrases are sought in `squeezed`."""

    def __init__(self, data: bytes, first_line: int) -> None:
        self._first_line = first_line
        self._plain = _COLOUR_CODE.sub(b"", data)
        self._has_carriage_returns = b"\r" in self._plain
        self._messages = strip_prefixes_from_bytes(self._plain.replace(b"\r", b"\n"))
        self.squeezed = squeeze(self._messages)

    @cached_property
    def lines(self) -> list[bytes]:
        """With their prefixes. A carriage return ends one too, as it does on a terminal."""
        return self._plain.replace(b"\r", b"\n").split(b"\n")

    @cached_property
    def _ends(self) -> list[int]:
        seen = self._messages.translate(None, _UNSEEN.replace(b"\n", b""))
        return list(accumulate(map(len, seen.split(b"\n"))))

    def index_at(self, offset: int) -> int:
        """Which of `lines` holds this offset of `squeezed`."""
        return bisect.bisect_right(self._ends, offset)

    def line_at(self, offset: int) -> bytes:
        return self.lines[self.index_at(offset)]

    def last_indexes(self, after: int | None) -> list[int]:
        """Of the lines below an offset, those that a log's last window has wherever it starts."""
        first = bisect.bisect_left(self._starts, len(self._plain) - _OVERLAP // 2)
        below = 0 if after is None else self.index_at(after) + 1
        return list(range(max(first, below), len(self.lines)))

    @cached_property
    def _starts(self) -> list[int]:
        return list(accumulate((len(line) + 1 for line in self.lines), initial=0))

    def line_number(self, index: int) -> int:
        if not self._has_carriage_returns:
            return self._first_line + index
        return self._first_line + self._plain.count(b"\n", 0, self._starts[index])

    def excerpt(self, start: int, end: int, reach: int = 300) -> str:
        """The lines that hold this part of `squeezed`; of a very long one, the part around it."""
        first, last = self.index_at(start), self.index_at(end - 1)
        text = b" ".join(filter(None, (line.strip() for line in self.lines[first : last + 1])))
        if len(text) > 3 * reach:
            wanted = start - (self._ends[first - 1] if first else 0)
            at = bisect.bisect(range(len(text)), wanted, key=lambda n: len(squeeze(text[:n])))
            text = text[max(at - reach, 0) : at + 2 * reach]
        return readable(text)


def readable(data: bytes) -> str:
    """A log must not be able to move the cursor of the terminal that shows a line from it."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", data.decode(errors="replace"))


def windows(blocks: Iterable[bytes]) -> Iterator[Window]:
    """Each one repeats the end of the last, so that no message falls between two."""
    carried, first_line = b"", 1
    for block in blocks:
        data = carried + block
        yield Window(data, first_line)
        cut = max(len(data) - _OVERLAP, 0)
        cut = data.rfind(b"\n", max(cut - _OVERLAP, 0), cut) + 1 or cut
        first_line += data.count(b"\n", 0, cut)
        carried = data[cut:]
