"""Flags that have no effect beside another. The first release took them, so they are no error."""

import logging
from collections.abc import Mapping

log = logging.getLogger(__name__)


def warn_ignored(when: str, flags: Mapping[str, object]) -> None:
    # By identity, since 0 equals False.
    given = [name for name, value in flags.items() if value is not None and value is not False]
    if given:
        log.warning("%s %s no effect %s", ", ".join(given), "have" if given[1:] else "has", when)
