"""A run: submitting it, its status, its results, and stopping and resuming it."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from typing_extensions import Unpack

from orchestrator.api import arguments
from orchestrator.api.arguments import PolicyOptions, adopting, checked
from orchestrator.api.logs import StepMetrics, select_metrics
from orchestrator.api.plans import SubmitOptions, submission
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
from orchestrator.commands import submit as submit_command
from orchestrator.commands.checkpoints import CheckpointInfo as CheckpointInfo
from orchestrator.commands.download import Downloaded
from orchestrator.commands.export import Exported
from orchestrator.commands.follow import Follower
from orchestrator.commands.samples import Sample
from orchestrator.diagnosis.causes import Diagnosis
from orchestrator.errors import BadInput, ClusterctlError
from orchestrator.models.framework import Step
from orchestrator.models.gpus import GpuUse
from orchestrator.models.run import RunRecord, RunSummary
from orchestrator.models.stacks import Stacks
from orchestrator.runs import diagnosis, queue, supervisor_process
from orchestrator.runs.progress import pieces_of_log
from orchestrator.runs.stored_checkpoints import StepChoice
from orchestrator.store.runs import RunStore, all_runs, find_run
from orchestrator.supervisor import launch_error


@dataclass(frozen=True)
class Report:
    file: Path
    wall_seconds: float
    useful_seconds: float
    goodput: float


class Run:
    """A handle. The run goes on without it, and without this process."""

    def __init__(self, follower: Follower) -> None:
        self._follower, self._store = follower, follower.run
        self.name = follower.run.name
        self.log_file = follower.run.log_file
        self._created = follower.run.read().created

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
        self.record()
        return export.export(self._store, step, arguments.location(output), merge=merge)

    @checked
    def download(
        self, output: Path | str | None = None, *, checkpoint: bool = False, step: StepChoice = None
    ) -> Downloaded:
        """Fetches what the trainer has written, and with `checkpoint` one for `from_`."""
        if step is not None and not checkpoint:
            raise BadInput("--step chooses a checkpoint", "give --checkpoint too")
        self.record()
        folder = Path(output or self.name).expanduser().resolve()
        return download.download(self._store, folder, checkpoint=checkpoint, step=step)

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
        self.record()
        page, times = metrics.report(self._store)
        arguments.write_page(path, page)
        return Report(path, **times)

    @checked
    def stop(self, *, force: bool = False) -> RunSummary:
        """Returns once the job has stopped. Checkpoints stay. Another's run needs `force`."""
        return stop_all([self], force=force)[0].summary()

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
        policy, url = arguments.policy(options), arguments.webhook_url(options)
        excluded = arguments.host_names(exclude)
        self.record()
        self._follower = Follower(self._store)
        self._follower.skip_old_logs()
        request = arguments.queue_request(options)
        resume.resume(self._store, nodes, excluded, policy, url, from_step, steps, request, force)

    # The rest serves the command line's display, and may change between releases.

    def record(self, *, adopt: bool = True) -> RunRecord:
        found = supervisor_process.current(self._store) if adopt else self._store.read()
        return queue.with_places([self._own(found)])[0]

    def _own(self, record: RunRecord) -> RunRecord:
        if record.created != self._created:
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
        return queue.with_places([follower.until(follow.is_sent if detach else follow.has_ended)])[
            0
        ]

    def log_pieces(self, only_the_end: bool = False) -> Iterator[str]:
        self.record()
        store = self._store
        for file in (store.log_file, store.prepare_log_file, store.image_log_file):
            if file.exists() and (size := file.stat().st_size):
                return pieces_of_log(file, max(size - 2**16, 0) if only_the_end else 0)
        return iter(())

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


@adopting
def submit(
    recipe: str | Path, overrides: Sequence[str] = (), **options: Unpack[SubmitOptions]
) -> Run:
    """Stores the run, starts its supervisor, and returns at once."""
    return Run(*submit_command.submit(submission(recipe, overrides, options)))


@adopting
def sweep(
    recipe: str | Path,
    overrides: Sequence[str] = (),
    *,
    sweep: Sequence[str],
    **options: Unpack[SubmitOptions],
) -> list[Run]:
    """A run for each combination of `sweep`, whose entries are KEY=A,B. All are checked first."""
    return list(map(Run, submit_command.submit(submission(recipe, overrides, options), sweep)))


def records_of(found: Sequence[Run]) -> list[RunRecord]:
    """As each one's `record`, with one look at the queue for all."""
    return queue.with_places(run._own(supervisor_process.current(run._store)) for run in found)


def follow_all(found: Sequence[Run], *, detach: bool) -> list[RunRecord]:
    """Logs each change of state, until all have ended; with `detach`, are submitted or queued."""
    follow.several([run._store for run in found], follow.is_sent if detach else follow.has_ended)
    return records_of(found)


def stop_all(found: Sequence[Run], *, force: bool) -> list[RunRecord]:
    for run in found:
        run._own(run._store.read())
    return stop.stop([run._store for run in found], force=force)


@adopting
def get(name: str | None = None) -> Run:
    """With no name, this user's newest run."""
    return Run(Follower(find_run(name)))


@adopting
def named(names: Sequence[str]) -> list[Run]:
    return [Run(Follower(find_run(name))) for name in dict.fromkeys(names)] or [get()]


def to_resume(name: str | None) -> Run:
    """With no name, the newest that has something to continue."""
    newest = get(name)
    if name is not None:
        return newest
    owner = newest.record(adopt=False).spec.owner
    started = [each for each in all_runs() if each.has_started and each.spec.owner == owner]
    return get(started[-1].name) if started else newest


@adopting
def runs() -> list[Run]:
    """Newest first."""
    return [Run(Follower(RunStore(record.name))) for record in reversed(all_runs())]
