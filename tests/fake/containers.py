"""What runs in a task's containers: the fabric check, or something that takes jobs.

The lines that they print are written out here, since containers that an earlier release started
go on printing them.
"""

import argparse
import json
import shlex
from dataclasses import dataclass
from pathlib import PurePosixPath

from orchestrator.clients.ssh.connection import Output
from tests.builders import perf_log
from tests.fake.jobs import JobRunner, missing_module
from tests.fake.keeper import Keepers

MEASURE_SECONDS = 5


@dataclass(eq=False)
class Container:
    run: object
    host: object
    job_id: str
    name: str
    log: str = ""
    exit_status: int | None = None
    # Why dstack could not start it.
    problem: str | None = None

    def __post_init__(self):
        self.keepers = Keepers(self)

    @property
    def is_up(self):
        return self in self.host.containers and self.run.status == "running"

    def exit(self, status, last_words=""):
        self.log += last_words
        self.exit_status = status

    def remove(self):
        host = self.host
        host.world.clock.wait(lambda: not host.cut_off and not host.stuck_gpu)
        self.keepers.stop_all()
        if self in host.containers:
            host.containers.remove(self)

    def file(self, path):
        """Only the first node has the jobs' logs."""
        if path.removeprefix("/opt/clusterctl/") in self.run.files:
            return b"#!/bin/sh"
        jobs = self.run.program.jobs if self is self.run.containers[0] else {}
        logs = {self.run.program.LOG.format(name): job for name, job in jobs.items()}
        return logs[path].log.encode(errors="surrogateescape") if path in logs else b""

    def execute(self, argv, stdin):
        shell, script, *arguments = argv
        if script == "-c":
            return self._shell(*arguments)
        if shell != "/bin/sh" or script.removeprefix("/opt/clusterctl/") not in self.run.files:
            return Output(2, b"", f"{shell}: cannot open {script}")
        if script.endswith("keeper.sh"):
            answer = json.dumps(self.keepers.execute(*arguments, stdin))
            return Output(0, f"clusterctl-answer {answer}\n".encode(), "")
        return self.run.program.execute(arguments, stdin)

    def _shell(self, script, _name="", path="", skip=0, count=0):
        if self.host.world.script.log_is_unreadable and "log" in path:
            return Output(1, b"clusterctl-answer ", f"dd: error reading '{path}': I/O error")
        if "--log_dir" in script:
            data = f"--log_dir={PurePosixPath(JobRunner.LOG).parent}\0".encode()
        else:
            data = self.file(path)[int(skip) :][: int(count)]
            self.host.world.bytes_read += len(data) if "log" in path else 0
        return Output(0, b"clusterctl-answer " + data, "")


def start_program(world, run, env):
    (command,) = run.config["commands"]
    argv = shlex.split(command)
    if error := missing_module(argv, run.files):
        run.containers[0].exit(1, error)
    for each in run.containers:
        # A container that lingers on the host still holds the shim's lock on the GPUs.
        if each.host.shim_sees_no_gpus or len(each.host.containers) > 1:
            counted = f"0 of the {world.gpus} GPUs that dstack counted on {each.host.name}"
            each.exit(1, f"clusterctl: error: this container has {counted}\n")
    if "--hold-while" in argv:
        return FabricCheck(world, run, argv[argv.index("--hold-while") + 1])
    if "--dashboard-port" in argv:
        return JobRunner(world, run, env, int(argv[argv.index("--dashboard-port") + 1]))
    return CommandRunner(world, run, env)


def all_reduce(hosts, **sizes):
    """The output and the exit status."""
    faults, gpus = {host.fabric_fault for host in hosts}, hosts[0].world.gpus
    # In GB/s, as the test cluster's all_reduce_perf works it out.
    busbw, network = 319 * (gpus - 1) / 7 or 400, None
    if len(hosts) > 1:
        line_rate, network = (2.5, "Socket") if "tcp" in faults else (gpus * 50, "IB")
        busbw = min(busbw * 8 / 7, line_rate * 0.875)
    text = perf_log(
        peak=busbw / 2 if "slow" in faults else busbw,
        names=[host.name for host in hosts],
        gpus=gpus,
        wrong="1" if "wrong" in faults else "0",
        network=None if "unconfirmed" in faults else network,
        **sizes,
    )
    return text, int("wrong" in faults)


class FabricCheck:
    def __init__(self, world, run, lease):
        self._world, self._run = world, run
        world.in_background(lambda: self._lead(run.containers[0], lease))

    def _lead(self, head, lease):
        clock = self._world.clock
        clock.sleep(MEASURE_SECONDS)
        if self._run.status != "running":
            return
        text, status = all_reduce([each.host for each in self._run.containers])
        head.log += f"{text}clusterctl: the run over all nodes ended with status {status}\n"
        while head.host.path(lease).exists() and not self._run.is_over:
            clock.sleep(1)
        head.exit(status)

    def execute(self, arguments, stdin):
        parser = argparse.ArgumentParser()
        parser.add_argument("--node", action="append")
        options, _ = parser.parse_known_args(arguments)
        self._world.clock.sleep(MEASURE_SECONDS)
        text, status = all_reduce([self._world.host_at(each) for each in options.node], smallest=33)
        return Output(status, text.encode(), "")


class CommandRunner(JobRunner):
    """For a trainer without Ray. It is asked over SSH."""

    LOG = "/run/clusterctl/jobs/{}/log"

    def execute(self, arguments, stdin):
        try:
            answer = self._answer(arguments, stdin.decode())
        except (KeyError, ValueError) as error:
            return Output(1, b"clusterctl-answer ", repr(error))
        return Output(0, f"clusterctl-answer {json.dumps(answer)}".encode(), "")

    def _answer(self, arguments, stdin):
        match arguments:
            case ["nodes"]:
                return dict.fromkeys(self.joined(), self.world.gpus)
            case ["active"]:
                return [name for name, job in self.jobs.items() if job.status == "running"]
            case ["status", name]:
                job = self.jobs.get(name)
                return job and [job.status, job.message]
            case ["submit", name]:
                return self.submit(name, stdin)
            case ["stop", name]:
                return self.jobs[name].stop()
        raise ValueError(arguments)
