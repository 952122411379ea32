"""Reads Python's exceptions out of a log in which many processes write at once."""

import re
from dataclasses import dataclass

from orchestrator.diagnosis.window import Window, readable
from orchestrator.util.log_prefixes import strip_prefixes_from_bytes

_MAX_SHOWN_LINES = 30
_MAX_LINES = 1000
_MAX_CHAIN = 6
_MAX_MESSAGE_LINES = 4
_WRITER = re.compile(rb"(?:\([^()]*pid=\d+[^()]*\) ?)+|\[rank\d+\]")
_HEADING = re.compile(rb"Traceback \(most recent call last\)|ray::\S+\(\) \(pid=")
_NAMED = (
    rb"(?:[A-Za-z_][\w.]*(?:Error|Interrupt)|[\w.]*Exception|[a-z]+\.[a-z]*error"
    rb"|[\w.]+\.(?:errors?|exc|exceptions|lib)\.[A-Z]\w+)"
)
# At the end of a traceback any class name will do, but no log level and no statement.
_ANY_EXCEPTION = re.compile(rb"(?:[A-Z]\w*[a-z]\w*|[A-Za-z_]\w*(?:\.\w+)+)(?::|\s*$)")
# A collector that log_prefixes.py does not know may have put anything before it.
_NAMED_EXCEPTION = re.compile(rb"(?:^\s*|[\])|>:^\d] ?)(%s)(?::(?: |$)|\s*$)" % _NAMED)
# Ray's wrapper is followed by the remote frames and the real exception.
_RAY_WRAPPER = re.compile(rb"ray\.exceptions\.RayTaskError|ray::\S+\(\) \(pid=")
_REPEATED = re.compile(rb" \[repeated \d+x across cluster\].*")
_CONTINUES = re.compile(rb":\s*$|validation errors? for \S+\s*$")
# The program reports these and goes on.
_IGNORED = re.compile(rb"Exception ignored|--- Logging error ---")
_ERROR_WORD = re.compile(rb"Error|ERROR|Exception")
_LOGGED = re.compile(rb"\b(?:WARN|WARNING|INFO|DEBUG)\b|Warning: |\bW\d{4} \d\d:")


@dataclass(frozen=True)
class Raised:
    # Empty where the traceback was cut before it.
    message: str
    evidence: str
    line: int
    # Its first line with the prefix, which may name the host.
    context: str


def message_of(line: bytes) -> bytes:
    return _REPEATED.sub(b"", strip_prefixes_from_bytes(line[:600])).rstrip()


def is_only_logged(line: bytes) -> bool:
    """The level comes before the error, whose own text may name one too."""
    return _LOGGED.search(_ERROR_WORD.split(line[:300], maxsplit=1)[0]) is not None


def is_ignored(window: Window, index: int, reach: int = 3) -> bool:
    above = window.lines[max(index - reach, 0) : index + 1]
    return is_only_logged(above[-1]) or any(_IGNORED.search(line, 0, 600) for line in above)


def is_from_ray_worker(line: bytes) -> bool:
    return _writer(line).startswith(b"(")


def chain_at(window: Window, first: int) -> tuple[list[Raised], int]:
    """The traceback at this index and those that it wraps, innermost first; and where it ends."""
    lines, message = _traceback(window.lines, first)
    chain = [_raised(window, lines, message)]
    while len(chain) < _MAX_CHAIN and (earlier := _chained_before(window.lines, first)):
        first, is_cause = earlier
        inner = _raised(window, *_traceback(window.lines, first))
        # One that was only being handled is a cause if the next repeats its words.
        words = inner.message.partition(": ")[2]
        if not inner.message or not (is_cause or (len(words) > 15 and words in chain[0].message)):
            break
        chain.insert(0, inner)
    return chain, lines[-1]


def without_heading(window: Window, index: int) -> Raised | None:
    """The exception on this line, with the frames above it: an excerpt may start anywhere."""
    lines = window.lines
    if not (start := _named_exception(lines[index])) or is_ignored(window, index, reach=60):
        return None
    above = range(index - 1, max(index - _MAX_SHOWN_LINES, -1), -1)
    own = [at for at in above if _writer(lines[at]) == _writer(lines[index])]
    frames: list[int] = []
    for count, at in enumerate(own):
        if b'File "' in lines[at]:
            frames = own[count::-1]
        elif count - len(frames) >= 2 or _HEADING.search(lines[at], 0, 600):
            break
    rest = _rest_of_message(lines, index)
    return _raised(
        window, [*frames, index, *rest], [start, *(message_of(lines[at]) for at in rest)]
    )


def _writer(line: bytes) -> bytes:
    named = _WRITER.match(line[:300].lstrip())
    return named[0].rstrip() if named else b""


def _named_exception(line: bytes) -> bytes | None:
    text = message_of(line)
    found = _NAMED_EXCEPTION.search(text)
    return text[found.start(1) :] if found and not _RAY_WRAPPER.search(text) else None


def _traceback(lines: list[bytes], first: int) -> tuple[list[int], list[bytes]]:
    """Its lines' indexes, and its message. Lines from other processes may come in between."""
    own, writer = [first], _writer(lines[first])
    for at in range(first + 1, min(first + _MAX_LINES, len(lines))):
        text = message_of(lines[at])
        if not text or _writer(lines[at]) != writer:
            continue
        if text.startswith(b"Traceback (most recent call last)"):
            break
        own.append(at)
        is_plain = _ANY_EXCEPTION.match(text) and not _RAY_WRAPPER.search(text)
        if start := text if is_plain else _named_exception(lines[at]):
            rest = _rest_of_message(lines, at)
            return [*own, *rest], [start, *(message_of(lines[each]) for each in rest)]
    return own, []


def _rest_of_message(lines: list[bytes], first: int) -> list[int]:
    rest: list[int] = []
    if _CONTINUES.search(message_of(lines[first])):
        for at in range(first + 1, min(first + 1 + _MAX_MESSAGE_LINES, len(lines))):
            if _HEADING.search(lines[at], 0, 600) or (rest and not message_of(lines[at])):
                break
            if message_of(lines[at]) and _writer(lines[at]) == _writer(lines[first]):
                rest.append(at)
    return rest


def _chained_before(lines: list[bytes], first: int) -> tuple[int, bool] | None:
    """Where the traceback before starts, and whether Python calls it this one's cause."""
    writer = _writer(lines[first])
    above = range(first - 1, max(first - _MAX_LINES, -1), -1)
    own = (at for at in above if _writer(lines[at]) == writer and message_of(lines[at]))
    link = next((lines[at] for at in own), b"")
    is_cause = b"The above exception was the direct cause" in link
    if not is_cause and b"During handling of the above exception" not in link:
        return None
    return next(((at, is_cause) for at in own if _HEADING.search(lines[at], 0, 600)), None)


def _raised(window: Window, lines: list[int], message: list[bytes]) -> Raised:
    kept = [lines[0], *lines[1:][-_MAX_SHOWN_LINES:]]
    return Raised(
        message=readable(b" ".join(part.strip() for part in message)),
        evidence=readable(b"\n".join(message_of(window.lines[at]) for at in kept)),
        line=window.line_number(lines[0]),
        context=readable(window.lines[lines[0]][:600]),
    )
