"""Terminal colour codes, which Ray and the trainers leave in their logs."""

import re

COLOUR_CODE = re.compile(r"\x1b\[[0-9;?]{0,40}[A-Za-z]")


def strip_colours(text: str) -> str:
    return COLOUR_CODE.sub("", text)
