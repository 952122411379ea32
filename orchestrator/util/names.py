"""The names that dstack allows."""

import re

# dstack allows 41 characters, and a fleet's tasks add "-rccl" to its name.
LONGEST_FLEET_NAME = 36


def is_dstack_name(name: str, longest: int = 41) -> bool:
    return bool(re.fullmatch(rf"[a-z][a-z0-9-]{{1,{longest - 1}}}", name))


def mend_name(name: str) -> str:
    stem = re.sub(r"(\.dstack)?\.ya?ml$", "", name.lower())
    mended = re.sub(r"[^a-z0-9]+", "-", stem).strip("-")[:LONGEST_FLEET_NAME]
    return mended if is_dstack_name(mended) else f"fleet-{mended}"[:LONGEST_FLEET_NAME]
