"""verl prints a set's size before and after it drops the long prompts, and never the difference."""

import re

_SIZE = re.compile(r"(filter )?dataset len: (\d+)$|selected (\d+) random samples out of")


class DroppedRows:
    def __init__(self) -> None:
        self._rows = 0

    def __call__(self, line: str) -> str | None:
        found = _SIZE.search(line.rstrip())
        if found is None:
            return None
        before, self._rows = self._rows, int(found[2] or found[3])
        if not found[1] or self._rows >= before:
            return None
        return (
            f"verl drops {before - self._rows:,} of {before:,} rows, whose prompts are longer "
            "than data.max_prompt_length"
        )
