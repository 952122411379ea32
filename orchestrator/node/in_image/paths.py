"""Which paths an image has of its own."""

from __future__ import annotations

import os


def present(paths: list[str]) -> list[str]:
    return list(filter(os.path.lexists, paths))
