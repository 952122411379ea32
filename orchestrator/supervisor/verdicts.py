"""What the end of an attempt means for its run."""

import re

from orchestrator.diagnosis.causes import Diagnosis
from orchestrator.frameworks import framework
from orchestrator.models.run import RunRecord
from orchestrator.models.run_status import EndState, Rollback, now
from orchestrator.runs.progress import LogReader
from orchestrator.store.runs import RunStore
from orchestrator.supervisor.errors import AttemptFailed, FatalError, HangAfterError, NotFinite

_FRAME = re.compile(r"File .{1,500}, line \d+, in ")
_LOADING = re.compile(r"checkpoint|_load_optimizer_and_scheduler|_load_rng_state")


def of_clean_exit(record: RunRecord, log_problem: str | None) -> tuple[EndState, str | None]:
    """A trainer also exits with status 0 when its data runs out."""
    total, launch = record.progress.total_steps, record.spec.launch
    reached = max(record.progress.step or 0, record.status.checkpoint_step or 0)
    only_validates = framework(record.spec.framework).only_validates(launch.command)
    if (
        (origin := record.spec.origin)
        and reached <= origin.step
        and not (only_validates or log_problem)
    ):
        return (
            "failed",
            f"the trainer exited without an error, and with no step after {origin.step}",
        )
    if not launch.reports_steps or only_validates or (reached and reached >= (total or 0)):
        return "succeeded", None
    if log_problem:
        return "failed", (
            f"the trainer exited without an error, but nothing shows that it got past step "
            f"{reached}, since its log cannot be read: {log_problem}"
        )
    if not reached:
        return "failed", "the trainer exited without an error, and without training one step"
    if framework(record.spec.framework).estimates_total:
        return "succeeded", f"its data ran out at step {reached}, of an estimated {total}"
    return "failed", (
        f"the trainer exited without an error at step {reached} of {total}, as when its data runs "
        "out; the steps after its last checkpoint are not saved"
    )


def rollback_after(run: RunStore, fault: AttemptFailed, root: Diagnosis | None) -> Rollback | None:
    if isinstance(fault, NotFinite):
        reason = f"the steps from {fault.since} on were not finite"
        return Rollback(at_most=fault.since - 1, reason=reason, healthy_only=True)
    record = run.read()
    last = record.status.history[-1]
    if not last.resumed_from or _has_trained(record) or root is None:
        return None
    if root.category == "checkpoint-corrupt" and _was_loading_checkpoint(run, last.log_offset):
        reason = f"the trainer could not load the checkpoint of step {last.resumed_from}"
        return Rollback(at_most=last.resumed_from - 1, reason=reason)
    return None


def _was_loading_checkpoint(run: RunStore, offset: int) -> bool:
    """A damaged file of the base model gives the same errors, under other frames."""
    lines = LogReader(run.log_file, offset).new_lines(to_the_end=True)
    frames = [line for line in lines if _FRAME.search(line)]
    is_in_model = any("in from_pretrained" in frame for frame in frames)
    return not is_in_model and any(map(_LOADING.search, frames))


def require_retry_can_help(record: RunRecord, fault: AttemptFailed, root: Diagnosis | None) -> None:
    if isinstance(fault, NotFinite) and record.status.went_back_from_non_finite:
        raise FatalError(f"{fault}, though the run had gone back once to a healthy checkpoint")
    if root is None or not (fault.kind == "crash" or isinstance(fault, HangAfterError)):
        return
    # A restart gives back the memory that a trainer has leaked over many steps.
    if root.category == "host-oom" and _has_trained(record):
        return
    if not root.retryable:
        raise FatalError(f"a retry cannot help: {root.cause}")
    never_trained = record.attempts == 1 and record.progress.step is None
    if root.rank == "unknown" and never_trained and record.spec.launch.reports_steps:
        last_line = root.evidence.splitlines()[-1]
        raise FatalError(f"the trainer failed before its first step: {last_line}")


def _has_trained(record: RunRecord) -> bool:
    last = record.status.history[-1]
    return (last.step or 0) > (last.resumed_from or 0)


def got_further_by_itself(record: RunRecord) -> bool:
    """The checkpoints of a command cannot be seen, so its steps or its time show progress."""
    *earlier, last = record.status.history
    if not record.spec.launch.resumes_itself:
        return False
    if last.step is not None:
        return last.step > max((each.step or 0 for each in earlier), default=0)
    return (now() - (last.sent or now())).total_seconds() > record.policy.startup_timeout
