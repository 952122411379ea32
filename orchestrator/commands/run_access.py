"""What `export` and `download` need of a run. They work on this machine, wherever it is kept."""

import contextlib
from collections.abc import Sequence

from orchestrator.commands import metrics
from orchestrator.models.framework import Step
from orchestrator.models.run import RunRecord
from orchestrator.runs import machines
from orchestrator.runs.machines import Machines
from orchestrator.store import run_hosts
from orchestrator.store.home import locked
from orchestrator.store.runs import RunStore


class RunAccess:
    def __init__(self, run: RunStore) -> None:
        self._run, self.name = run, run.name

    def record(self) -> RunRecord:
        return self._run.read()

    def steps(self) -> list[Step]:
        return metrics.steps_of_run(self._run)

    def host_names(self) -> list[str]:
        return list(run_hosts.known_hosts_of(self.record()))

    def cache_dir(self) -> str | None:
        return run_hosts.cache_dir_of(self.record())

    def note_saved(self, step: int) -> None:
        with self._run.editing() as record:
            record.status.note_saved(step)

    def exporting(self) -> contextlib.AbstractContextManager[None]:
        return locked(self._run.folder / "export", f"another export of {self.name}")

    def machines(self, also: Sequence[str] = ()) -> contextlib.AbstractContextManager[Machines]:
        return machines.of_run(self.record(), also)
