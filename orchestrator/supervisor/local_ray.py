"""A local run's Ray node. A daemon owns it, so that it outlives a supervisor.

The daemon is this module, run as `python -m orchestrator.supervisor.local_ray RUN`.
"""

import contextlib
import os
import secrets
import signal
import sys

from orchestrator.clients.jobs.ray import RayJobs
from orchestrator.clients.local_ray import local_ray
from orchestrator.clients.processes import free_port, identify, is_alive, start_detached
from orchestrator.errors import Failed, Unreachable
from orchestrator.render.node_bundle import NODE_PACKAGE, program_files, programs_named
from orchestrator.runs import supervisor_process
from orchestrator.store.home import write_whole
from orchestrator.store.runs import RunStore
from orchestrator.util.polling import Wait
from orchestrator.util.text import last_lines, read_text

_ORPHAN_SECONDS = 60


def start(run: RunStore) -> None:
    jobs = RayJobs(port := free_port(), secrets.token_hex())
    write_whole(run.token_file, jobs.token)
    with run.editing() as record:
        record.claim_cluster()
        record.cluster.dashboard_port = port
    env = {**os.environ, **record.spec.env, **record.spec.user_env}
    command = [sys.executable, "-m", __name__, run.name]
    pid = start_detached(command, env, run.ray_log_file)
    with run.editing() as record:
        daemon = record.cluster.ray_daemon = identify(pid)
    for wait in Wait(180):
        wait.report("starting Ray on this machine")
        with contextlib.suppress(Unreachable):
            if jobs.nodes():
                with run.editing() as record:
                    record.cluster.id = secrets.token_hex(8)
                return
        if not is_alive(daemon):
            break
    raise Failed(f"Ray did not start:{last_lines(read_text(run.ray_log_file))}")


def _keep(run: RunStore) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    job = run.read().spec
    named = [*job.launch.prepare, *job.launch.command, *job.env.values(), *job.user_env.values()]
    files = program_files(programs_named(named))
    modules = {f"{NODE_PACKAGE}/{name}": text for name, text in files.items()}
    try:
        with local_ray(run.read().cluster.dashboard_port or 0, run.token_file, modules) as head:
            supervised_at = 0.0
            for wait in Wait(None):
                if head.poll() is not None or (record := run.read()).is_over:
                    break
                # Only a supervisor sees the job's end, without which Ray would stay for good.
                if not supervisor_process.is_orphan(record):
                    supervised_at = wait.elapsed
                elif wait.elapsed - supervised_at > _ORPHAN_SECONDS:
                    supervisor_process.start(run)
                    supervised_at = wait.elapsed
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
    except KeyboardInterrupt:
        pass
    finally:
        run.token_file.unlink(missing_ok=True)


if __name__ == "__main__":
    _keep(RunStore(sys.argv[1]))
