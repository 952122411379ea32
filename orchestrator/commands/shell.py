"""`shell`: a shell or a command in a run's container, with the job's environment."""

import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from orchestrator.clients.ssh.openssh import ssh_command
from orchestrator.errors import BadInput, Unreachable, choices_hint
from orchestrator.models.run import RunRecord
from orchestrator.node.host import enter_job
from orchestrator.node.prepare.worker_setup import IMPORTS_VARIABLE
from orchestrator.provision import containers, dstack_runs, endpoints, inspection
from orchestrator.store.fleets import known_hosts_file


def command_for(
    record: RunRecord, host_name: str | None, command: Sequence[str], *, terminal: bool
) -> list[str]:
    """What to run on this machine."""
    spec, launch = record.spec, record.spec.launch
    request = {
        "command": list(command),
        "python_path": [*launch.python_path, *filter(None, [launch.job_env.get(IMPORTS_VARIABLE)])],
        "folders": list(filter(None, [launch.working_dir, launch.outputs_dir])),
    }
    program = ["-c", Path(enter_job.__file__).read_text()]
    if spec.is_local:
        if host_name is not None:
            raise BadInput(f"{record.name} is a run on this machine", "leave out --host")
        search = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        variables = {**spec.user_env, **launch.job_env, "PATH": search}
        return [sys.executable, *program, json.dumps(request), json.dumps(variables), "--local"]
    if record.cluster.id is None or (record.is_over and record.status.released):
        raise BadInput(
            f"{record.name} has no containers; its state is {record.status.state}",
            f"clusterctl {'download' if record.is_over else 'status --follow'} {record.name}",
        )
    name = host_name or record.cluster.hosts[0]
    if name not in record.cluster.hosts:
        hint = choices_hint(name, record.cluster.hosts)
        raise BadInput(f"{record.name} has no container on {name}", hint)
    _, fleet, state = endpoints.task_of_run(record)
    hosts = [host for host in fleet.hosts if host.name == name]
    jobs = [job.id for job in state.jobs if dstack_runs.host_of_job(hosts, job)]
    with inspection.connected(inspection.logins_of(hosts)) as connections:
        running = containers.running(connections).get(name, {})
        if not jobs or jobs[0] not in running:
            raise Unreachable(f"the container on {name} is gone", "clusterctl status")
        login = connections[name].login
    docker = ["sudo", "-n", "docker", "exec", "-it" if terminal else "-i", running[jobs[0]]]
    inner = ["python3", *program, json.dumps(request), json.dumps(dict(launch.job_env))]
    return ssh_command(login, known_hosts_file(), [*docker, *inner], terminal=terminal)
