"""The jobs that come before the trainer on a new cluster: the image check, and the preparation."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from orchestrator.clients.jobs.base import Jobs, JobState
from orchestrator.errors import Failed
from orchestrator.provision import dstack_runs
from orchestrator.provision.image_check import ImageCheck
from orchestrator.store.runs import RunStore
from orchestrator.supervisor.errors import AttemptFailed
from orchestrator.supervisor.job_follower import JobFollower, LogCopy
from orchestrator.util.durations import format_duration
from orchestrator.util.polling import Stopwatch, Wait
from orchestrator.util.text import last_lines, read_text, strip_colours

# Downloads and conversions can take far longer than the trainer's start.
_PREPARATION_IN_STARTUPS = 6


def prepare(run: RunStore, follower: JobFollower, image_check: ImageCheck | None) -> None:
    """The two run side by side."""
    record, wait, elapsed = run.read(), Wait(None), Stopwatch()
    job_id, command = record.status.history[-1].job_id, record.spec.launch.prepare
    limit = _PREPARATION_IN_STARTUPS * record.policy.startup_timeout

    def start(name: str, command: Sequence[str], file: Path) -> LogCopy:
        file.write_bytes(b"")
        follower.send(f"{job_id}.{name}", command)
        return LogCopy(f"{job_id}.{name}", file)

    def follow(copy: LogCopy, doing: Callable[[], str]) -> JobState:
        def report(_jobs: Jobs, _is_current: bool) -> None:
            wait.report(doing())
            if elapsed.read() > limit:
                message = f"preparing the nodes has taken over {format_duration(limit)}"
                raise AttemptFailed("hang", message)

        return follower.follow(copy, report)

    run.image_log_file.write_bytes(b"")
    checking = image_check and start("image-check", image_check.command, run.image_log_file)
    preparing = start("prepare", command, run.prepare_log_file)
    if image_check and checking:
        follow(checking, lambda: "checking the training image")
        image_check.require(strip_colours(read_text(run.image_log_file)))
    job = follow(preparing, lambda: _last_message(run))
    if job.status != "succeeded":
        raise Failed(_explain(run, job), f"see {run.prepare_log_file}")
    with run.editing() as stored:
        stored.cluster.prepared_id = stored.cluster.id


def _last_message(run: RunStore) -> str:
    return dstack_runs.last_node_message(read_text(run.prepare_log_file)) or "preparing the nodes"


def _explain(run: RunStore, job: JobState) -> str:
    text = strip_colours(read_text(run.prepare_log_file))
    errors = re.findall(r"clusterctl: error: (.*)", text)
    return (
        "\n".join(errors) or f"preparing the nodes {job.status}:{last_lines(text or job.message)}"
    )
