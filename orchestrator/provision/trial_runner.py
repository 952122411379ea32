"""Further measurements inside the check's containers, which saves a dstack run for each."""

import contextlib
import itertools
import logging
import secrets
import threading
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from orchestrator.node.peers import JOB_SSH_PORT
from orchestrator.node.rccl.main import LEASE_SECONDS
from orchestrator.provision import inspection
from orchestrator.provision.allocations import Allocation
from orchestrator.rccl.saved_log import TRIAL_HEADING
from orchestrator.rccl.trials import Result, Trial, read_result
from orchestrator.render.tasks import MEASURE_SCRIPT, lease_path
from orchestrator.util import parallel

log = logging.getLogger(__name__)
_RDMA_TRIAL_SECONDS, _TCP_TRIAL_SECONDS = 120, 900
# For the login, mpirun's clean-up and the collecting of RCCL's logs.
_OVERHEAD_SECONDS = 120


@contextlib.contextmanager
def leased(allocation: Allocation) -> Iterator[None]:
    """Meanwhile the task stays up after its own run. Any host may get to be its node 0."""
    path, done = lease_path(allocation.cluster), threading.Event()

    def everywhere(*argv: str) -> None:
        parallel.try_each(
            allocation.connections, lambda each: inspection.as_root(each, *argv), seconds=10
        )

    def renew() -> None:
        while not done.wait(LEASE_SECONDS / 4):
            everywhere("touch", "--no-create", path)

    everywhere("mkdir", "-p", str(PurePosixPath(path).parent))
    everywhere("touch", path)
    threading.Thread(target=renew, daemon=True).start()
    try:
        yield
    finally:
        done.set()
        everywhere("rm", "-f", path)


class TrialRunner:
    def __init__(self, allocation: Allocation, container_key: str, time_limit: int | None) -> None:
        self._allocation, self._key, self._time_limit = allocation, container_key, time_limit
        self._addresses = {host.name: host.address for host in allocation.cluster.hosts}
        # A second clusterctl may take over the same containers.
        self._prefix, self._numbers = secrets.token_hex(3), itertools.count(1)
        self.transcript: list[str] = []

    def measure(self, purpose: str, trials: Sequence[Trial]) -> list[Result]:
        log.info("measuring %s", purpose)
        results, failures = parallel.try_each(
            {trial.hosts[0]: trial for trial in trials}, self._run
        )
        return [
            results.get(first := trial.hosts[0])
            or Result(trial, None, "error", str(failures[first]))
            for trial in trials
        ]

    def _run(self, trial: Trial) -> Result:
        cluster = self._allocation.cluster
        over_tcp = len(trial.hosts) > 1 and not cluster.uses_rdma
        size = "1G" if trial.nics or over_tcp else "8G"
        limit = self._time_limit or (_TCP_TRIAL_SECONDS if over_tcp else _RDMA_TRIAL_SECONDS)
        command = [
            *("/bin/sh", MEASURE_SCRIPT, f"{self._prefix}-{next(self._numbers)}"),
            *(f"--node={self._addresses[host]}" for host in trial.hosts),
            *(f"--nic={nic}" for nic in trial.nics),
            f"--time-limit={limit}",
            f"--arguments=-b {size} -e {size} -f 2 -g 1 -w 2 -n 5 -c 1",
        ]
        host = self._allocation.connections[trial.hosts[0]]
        with host.into_container(JOB_SSH_PORT, self._key) as container:
            done = container.run(*command, timeout=limit + _OVERHEAD_SECONDS)
        text = done.stderr + done.stdout
        self.transcript.append(f"{TRIAL_HEADING}{' '.join([*trial.hosts, *trial.nics])}\n{text}")
        ranks = cluster.gpus_per_node * len(trial.hosts)
        return read_result(trial, text, done.status == 0, ranks, cluster.uses_rdma)
