"""Test hosts in the parts of a team's laptops and its controller."""

import json
import shlex
import signal
import time
from pathlib import Path

from tests.conftest import Result
from tests.lab.cluster import make_key, wait_for, write_scripted_inputs
from tests.lab.sysfs import broadcom_host

# A laptop runs the checkout's clusterctl, so it has to see it.
CHECKOUT = Path(__file__).parents[2]
ROOT = "/var/lib/clusterctl/controller"


def other_machines(*names):
    return [broadcom_host(name, 1) for name in names]


class Laptop:
    """Named after its user, who has a key of their own."""

    def __init__(self, lab, name, may_log_in_to):
        self.lab, self.name = lab, name
        self.home = lab.folder / "shared" / name
        (self.home / ".ssh").mkdir(parents=True)
        make_key(self.home / ".ssh/id_ed25519")
        write_scripted_inputs(self.home)
        lab.ssh(name, f"cp /shared/{name}/.ssh/id_ed25519 /root/.ssh/")
        for host in may_log_in_to:
            lab.ssh(host, f"cat /shared/{name}/.ssh/id_ed25519.pub >>/root/.ssh/authorized_keys")

    def command(self, *argv, env=None):
        variables = self.lab.env | {"HOME": "/root", "LOGNAME": self.name} | (env or {})
        settings = [f"{name}={value}" for name, value in variables.items()]
        return shlex.join(["env", f"--chdir=/shared/{self.name}", *settings, *map(str, argv)])

    def run(self, *argv, expect=0, env=None):
        done = self.lab.ssh(self.name, self.command(*argv, env=env))
        assert done.returncode == expect, f"{argv}\n{done.stdout}\n{done.stderr}"
        assert "Traceback" not in done.stderr, done.stderr
        return Result(done.returncode, done.stdout, done.stderr)

    def clusterctl(self, *argv, **options):
        return self.run("clusterctl", *argv, **options)


class Controller:
    def __init__(self, lab, name):
        self.lab, self.name = lab, name

    def record(self, run):
        return json.loads(self.lab.ssh(self.name, f"cat {ROOT}/home/runs/{run}/run.json").stdout)

    def wait_until(self, run, condition, seconds=900):
        def is_there():
            record = self.record(run)
            if condition(record):
                return True
            assert record["state"] not in ("succeeded", "failed", "stopped"), record["events"]
            return time.sleep(1)

        wait_for(is_there, f"{run} to get further", seconds)

    def crash(self):
        self.lab.signal(f"{ROOT}/releases/", signal.SIGKILL, self.name)

    def reboot(self):
        self.crash()
        assert self.lab.ssh(self.name, "systemctl default").returncode == 0
