"""Runs a command in a job's container, with the variables that its trainer has.

This file is given to `python3 -c`, so it works in containers of any release.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import sys
from pathlib import Path


def _holder_variables() -> dict[str, str]:
    """Of the process that starts this node's jobs. It has the fabric's settings and the secrets."""
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            words = (folder / "cmdline").read_text(errors="replace").split("\0")
            if words[0].endswith("/raylet") or words[1:4:2] == ["-m", "--hold"]:
                entries = os.fsdecode((folder / "environ").read_bytes()).split("\0")
                return dict(entry.split("=", 1) for entry in entries if "=" in entry)
    raise SystemExit("clusterctl: error: nothing takes jobs in this container yet")


def enter(request: dict[str, list[str]], variables: dict[str, str], base: dict[str, str]) -> None:
    env = {**base, **variables, "TERM": os.environ.get("TERM", "dumb")}
    env["PYTHONPATH"] = os.pathsep.join([*request["python_path"], env.get("PYTHONPATH", "")])
    env["PYTHONPATH"] = env["PYTHONPATH"].rstrip(os.pathsep)
    for folder in request["folders"]:
        with contextlib.suppress(OSError):
            os.chdir(folder)
            break
    command = request["command"] or [shutil.which("bash", path=env["PATH"]) or "/bin/sh"]
    try:
        os.execvpe(command[0], command, env)
    except OSError as error:
        print(f"clusterctl: error: {command[0]}: {error.strerror}", file=sys.stderr)
        raise SystemExit(127) from error


if __name__ == "__main__":
    own = dict(os.environ) if "--local" in sys.argv else _holder_variables()
    enter(json.loads(sys.argv[1]), json.loads(sys.argv[2]), own)
