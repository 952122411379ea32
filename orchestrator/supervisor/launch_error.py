"""Why a run got no cluster. The supervisor saves the error, and `submit` raises it again."""

import traceback
from typing import Literal

from pydantic import BaseModel

from orchestrator.errors import BadInput, ClusterctlError, Failed, Problem, Unreachable
from orchestrator.provision.preflight import FabricCheckFailed
from orchestrator.rccl.report import CheckReport
from orchestrator.store.home import load_record, save_record
from orchestrator.store.runs import RunStore

_BY_EXIT_STATUS = {kind.exit_status: kind for kind in (Failed, BadInput, Unreachable)}


# A benchmark that went wrong may have printed nan.
class _Saved(BaseModel, ser_json_inf_nan="constants"):
    version: Literal[1] = 1
    exit_status: int
    problems: list[Problem]
    log: str
    check: CheckReport | None


def explain(run: RunStore, error: Exception) -> ClusterctlError:
    if isinstance(error, ClusterctlError):
        return error
    if isinstance(error, OSError) and error.filename is not None:
        return BadInput.from_os_error(error)
    traceback.print_exception(error)
    return Failed(f"the launch crashed: {error!r}", f"see {run.supervisor_log_file}")


def save(run: RunStore, error: ClusterctlError) -> None:
    saved = _Saved(
        exit_status=error.exit_status,
        problems=error.problems,
        log=error.log,
        check=error.report if isinstance(error, FabricCheckFailed) else None,
    )
    save_record(run.launch_error_file, saved)


def load(run: RunStore) -> ClusterctlError | None:
    saved = load_record(run.launch_error_file, _Saved)
    if saved is None:
        return None
    if saved.check:
        return FabricCheckFailed(saved.check)
    error = _BY_EXIT_STATUS[saved.exit_status].from_problems(saved.problems)
    error.log = saved.log
    return error
