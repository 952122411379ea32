"""The names that dstack allows."""

import re

# dstack allows 41 characters, and a fleet's tasks add "-rccl" to its name.
MAX_FLEET_NAME = 36


def is_dstack_name(name: str, longest: int = 41) -> bool:
    return bool(re.fullmatch(rf"[a-z][a-z0-9-]{{1,{longest - 1}}}", name))


def corrected_name(name: str) -> str:
    stem = re.sub(r"(\.dstack)?\.ya?ml$", "", name.lower())
    fixed = re.sub(r"[^a-z0-9]+", "-", stem).strip("-")[:MAX_FLEET_NAME]
    return fixed if is_dstack_name(fixed) else f"fleet-{fixed}"[:MAX_FLEET_NAME]
