"""A run: its status, its results, and stopping and resuming it."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from typing_extensions import Unpack

from orchestrator.api import arguments
from orchestrator.api.arguments import PolicyOptions, checked
from orchestrator.api.logs import StepMetrics, select_metrics
from orchestrator.commands import (
    checkpoints,
    download,
    export,
    follow,
    metrics,
    resume,
    samples,
    shell,
    stacks,
    stop,
    ui,
)
from orchestrator.commands.checkpoints import CheckpointInfo
from orchestrator.commands.download import Downloaded
from orchestrator.commands.export import Exported
from orchestrator.commands.follow import Follower
from orchestrator.commands.resume import Changes
from orchestrator.commands.run_access import RunAccess
from orchestrator.commands.samples import Sample
from orchestrator.diagnosis.causes import Diagnosis
from orchestrator.errors import BadInput, ClusterctlError
from orchestrator.models.framework import Step
from orchestrator.models.gpus import GpuUse
from orchestrator.models.run import RunRecord, RunSummary, user_name
from orchestrator.models.stacks import Stacks
from orchestrator.runs import diagnosis, queue, supervisor_process
from orchestrator.runs.progress import pieces_of_log
from orchestrator.runs.stored_checkpoints import StepChoice
from orchestrator.supervisor import launch_error


@dataclass(frozen=True)
class Report:
    file: Path
    wall_seconds: float
    useful_seconds: float
    goodput: float


class Run:
    """A handle. The run goes on without it, and without this process."""

    is_remote = False

    def __init__(self, follower: Follower) -> None:
        self._follower, self._store = follower, follower.run
        self.name = follower.run.name
        self.log_file = follower.run.log_file
        self.created = follower.run.read().created

    def __repr__(self) -> str:
        return f"Run({self.name!r})"

    def status(self) -> RunSummary:
        return self.record().summary()

    @checked
    def wait(self, timeout: float | None = None) -> RunSummary:
        """Until the run has ended, however it ends. Raises TimeoutError after `timeout` seconds."""
        self.record(adopt=False)
        supervisor_process.adopt(self._store)
        record = self._own(self._follower.until(follow.has_ended, timeout))
        if not record.is_over:
            raise TimeoutError(f"{self.name} is still {record.status.state}")
        return record.summary()

    @checked
    def metrics(self, metric: Sequence[str] = ()) -> list[StepMetrics]:
        """Over all attempts. A repeated step keeps its last values."""
        return select_metrics(self.steps(), metric)

    def logs(self) -> str:
        """The trainer's output; for a run that never got that far, that of its preparation."""
        return "".join(self.log_pieces())

    def checkpoints(self) -> list[CheckpointInfo]:
        """As the hosts have them now, oldest first."""
        return checkpoints.list_checkpoints(self.record())

    @checked
    def export(
        self, output: Path | str | None = None, *, step: StepChoice = None, merge: bool = False
    ) -> Exported:
        """Writes a Hugging Face folder here, or at HOST:/PATH. `step` may be "best"."""
        return export.export(self._access(), step, arguments.location(output), merge=merge)

    @checked
    def download(
        self, output: Path | str | None = None, *, checkpoint: bool = False, step: StepChoice = None
    ) -> Downloaded:
        """Fetches what the trainer has written, and with `checkpoint` one for `from_`."""
        if step is not None and not checkpoint:
            raise BadInput("--step chooses a checkpoint", "give --checkpoint too")
        folder = Path(output or self.name).expanduser().resolve()
        return download.download(self._access(), folder, checkpoint=checkpoint, step=step)

    @checked
    def samples(self, step: int | None = None) -> list[Sample]:
        """Some of a step's answers, from the best reward to the worst. Default: the last step."""
        return samples.of_step(self.record(), step)

    @checked
    def shell_command(
        self, command: Sequence[str] = (), *, host: str | None = None, terminal: bool = False
    ) -> list[str]:
        """What runs `command`, or a shell, in the run's container; for `subprocess.run`."""
        return shell.command_for(self.record(), host, command, terminal=terminal)

    def diagnose(self) -> list[Diagnosis]:
        """The root cause first."""
        self.record()
        return diagnosis.of_run(self._store)

    def stacks(self) -> Stacks:
        """Every rank's Python stack now: equal ones grouped, and the odd group first."""
        return stacks.stacks(self.record())

    @checked
    def report(self, output: Path | str | None = None) -> Report:
        """Writes the run as one HTML page."""
        path = Path(output or f"{self.name}.html")
        arguments.require_writable(path)
        page, times = self._report_page()
        arguments.write_page(path, page)
        return Report(path, **times)

    @checked
    def stop(self, *, force: bool = False) -> RunSummary:
        """Returns once the job has stopped. Checkpoints stay. Another's run needs `force`."""
        self._own(self._store.read())
        return stop.stop([self._store], force=force)[0].summary()

    @checked
    def resume(
        self,
        *,
        nodes: int | None = None,
        from_step: int | None = None,
        steps: int | None = None,
        exclude: Sequence[str] | None = None,
        force: bool = False,
        **options: Unpack[PolicyOptions],
    ) -> None:
        """Continues from the newest complete checkpoint; with `steps`, also after a success."""
        spec = self.record().spec
        own_secrets = spec.secrets if spec.owner == user_name() else []
        changes = Changes(
            nodes=nodes,
            exclude=arguments.host_names(exclude),
            from_step=from_step,
            steps=steps,
            policy=arguments.policy(options),
            request=arguments.queue_request(options),
            on_finish=arguments.webhook_url(options),
            secrets={name: value for name in own_secrets if (value := os.environ.get(name))},
            force=force,
        )
        self._resume(changes)

    def _resume(self, changes: Changes) -> None:
        self._follower = Follower(self._store)
        self._follower.skip_old_logs()
        resume.resume(self._store, changes)

    def _access(self) -> RunAccess:
        self.record()
        return RunAccess(self._store)

    def _report_page(self) -> tuple[str, dict[str, float]]:
        self.record()
        return metrics.report(self._store)

    # The rest serves the command line's display, and may change between releases.

    def record(self, *, adopt: bool = True) -> RunRecord:
        found = supervisor_process.current(self._store) if adopt else self._store.read()
        return queue.with_places([self._own(found)])[0]

    def _own(self, record: RunRecord) -> RunRecord:
        if record.created != self.created:
            raise BadInput(
                f"this {self.name} never started, and a later run has taken its name",
                f"clusterctl.get({self.name!r})",
            )
        return record

    def follow(
        self, *, detach: bool = False, show_line: Callable[[str], None] | None = None
    ) -> RunRecord:
        """Logs the run's progress until it ends; with `detach`, until its job is submitted."""
        follower = Follower(self._store, show_line) if show_line else self._follower
        record = follower.until(follow.is_sent if detach else follow.has_ended)
        return queue.with_places([record])[0]

    def log_pieces(self, only_the_end: bool = False) -> Iterator[str]:
        self.record()
        store = self._store
        for file in (store.log_file, store.prepare_log_file, store.image_log_file):
            if file.exists() and (size := file.stat().st_size):
                return pieces_of_log(file, max(size - 2**16, 0) if only_the_end else 0)
        return iter(())

    def has_log(self) -> bool:
        return self.log_file.exists() and self.log_file.stat().st_size > 0

    def causes(self) -> list[Diagnosis]:
        """Of a run that has failed, from the end of its log."""
        return diagnosis.of_failed_run(self._store)

    def launch_error(self) -> ClusterctlError | None:
        return launch_error.load(self._store)

    def steps(self) -> list[Step]:
        self.record()
        return metrics.steps_of_run(self._store)

    def gpu_use(self) -> dict[str, list[GpuUse]]:
        return metrics.gpu_use(self._store.read())

    def pages(self, *, ray: bool) -> contextlib.AbstractContextManager[ui.Urls]:
        return ui.opened(self._store.read(), forward_ray=ray)

    def token(self, *, ray: bool) -> str:
        record = self._store.read()
        return ui.ray_token(record) if ray else ui.dstack_token(record)
