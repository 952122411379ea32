"""The host warnings that were shown lately, so that each command need not repeat them."""

import contextlib
import time
from collections.abc import Collection
from typing import Literal

from pydantic import BaseModel

from orchestrator.errors import BadInput
from orchestrator.store.home import home, load_record, save_record

_QUIET_SECONDS = 24 * 3600


class _Shown(BaseModel):
    version: Literal[1] = 1
    times: dict[str, float] = {}


def new_among(warnings: Collection[str]) -> set[str]:
    """Those not shown in the last day. From now on they count as shown."""
    file, recent = home() / "shown-warnings.json", {}
    with contextlib.suppress(BadInput, OSError):
        times = (load_record(file, _Shown) or _Shown()).times
        recent = {text: at for text, at in times.items() if 0 <= time.time() - at < _QUIET_SECONDS}
    new = set(warnings) - set(recent)
    if new:
        with contextlib.suppress(OSError):
            save_record(file, _Shown(times=recent | dict.fromkeys(new, time.time())))
    return new
