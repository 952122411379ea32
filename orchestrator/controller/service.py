"""What systemd runs on the controller: it starts whatever is missing, after a reboot too."""

import contextlib
import logging
import shutil
import sys
import time
from pathlib import Path

import psutil

from orchestrator.errors import ClusterctlError
from orchestrator.provision import dstack_server
from orchestrator.runs import queue
from orchestrator.store import controller, fleets
from orchestrator.store.runs import all_runs, run_names

log = logging.getLogger(__name__)
_LOOK_SECONDS, _TIDY_SECONDS = 10, 3600
# A `submit` or an install may be under way.
_KEPT_SECONDS = 24 * 3600


def look() -> None:
    for fleet in fleets.all_fleets():
        dstack_server.credentials_for(fleet.server)
    queue.adopt_orphans()


def _remove_old(folder: Path, needed: set[Path]) -> None:
    for each in folder.glob("*"):
        if each not in needed and time.time() - each.stat().st_mtime > _KEPT_SECONDS:
            shutil.rmtree(each, ignore_errors=True)


def tidy(uploads: Path, releases: Path) -> None:
    """Removes the uploads that no run names, and the releases that no process is running."""
    records = all_runs()
    if len(records) == len(run_names()):
        sources = [source for each in records for source in each.spec.all_sources]
        _remove_old(uploads, {each.local_path.parent for each in sources if each.local_path})
    programs = [sys.executable]
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            programs += process.cmdline()[:1]
    _remove_old(releases, {parent for each in programs for parent in Path(each).parents})


def run() -> None:
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    tidied = time.monotonic()
    while True:
        try:
            look()
            if time.monotonic() - tidied > _TIDY_SECONDS:
                tidied = time.monotonic()
                tidy(Path(controller.UPLOADS), Path(controller.ROOT, "releases"))
        except (ClusterctlError, OSError) as error:
            log.warning("%s", error)
        time.sleep(_LOOK_SECONDS)
