"""The final answer in a worked one. It is taken whole or not at all."""

from __future__ import annotations

import re

_NUMBER = r"(-?(?:[0-9]+|[1-9][0-9]{0,2}(?:,[0-9]{3})+)(?:\.[0-9]+)?)"
_MARKED = re.compile(r"####\s*((?:(?!####).)*)")
# As in "Step 2: add" and "1. Add the two".
_HEADING = re.compile(r"[*_]*(?:[^\W\d_]{2}|[0-9.]+[.):][*_]*\s+\S)")
# Punctuation and a unit may follow the number, but nothing that would change its value.
_UNIT = r"(?: ?%)?[.,;]?(?:\s+(?!hundred|thousand|[bm]illion|trillion)[^\W\d_]+[.,]?)*"
# LaTeX needs no braces around one character.
_BOX = re.compile(r"\\(?:boxed|fbox)(?:\s*\{|\s+(\w)(?=\s*\$))")
_BRACE = re.compile(r"\\.|[{}]")


def marked(answer: str) -> str | None:
    """What follows GSM8K's last `####`, unless that is a Markdown heading."""
    found = [each for each in _MARKED.finditer(answer) if any(map(str.isnumeric, each[1]))]
    if not found:
        return None
    text, rest = found[-1][1].strip(), answer[found[-1].end() :]
    if (rest.strip() and _HEADING.match(text)) or boxed(rest) not in (None, text):
        return None
    return text


def number(answer: str) -> str | None:
    text = marked(answer)
    found = re.fullmatch(_NUMBER + (_UNIT if text else ""), text or answer.strip(), re.IGNORECASE)
    # verl compares texts, so a spreadsheet's 12.0 would never equal a model's 12.
    return re.sub(r",|\.0+$", "", found[1]) if found else None


def boxed(answer: str) -> str | None:
    r"""What the last `\boxed{}` holds, as in MATH's solutions."""
    boxes = list(_BOX.finditer(answer))
    if not boxes or boxes[-1][1]:
        return boxes[-1][1] if boxes else None
    start, depth = boxes[-1].end(), 1
    for brace in _BRACE.finditer(answer, start):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return answer[start : brace.start()].strip() or None
    return None
