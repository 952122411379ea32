"""This host's fabric settings as shell commands, for a task that is not clusterctl's own."""

from __future__ import annotations

import contextlib
import os
import shlex
import sys

from .job_env import apply_fabric
from .variables import KEEP_VARIABLE


def print_exports() -> None:
    """Whatever is set already is the user's, and stays."""
    before = dict(os.environ)
    os.environ[KEEP_VARIABLE] = ",".join(before)
    with contextlib.redirect_stdout(sys.stderr):
        apply_fabric()
    for name, value in sorted(os.environ.items()):
        if name != KEEP_VARIABLE and value != before.get(name):
            print(f"export {name}={shlex.quote(value)}")
