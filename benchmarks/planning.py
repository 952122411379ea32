"""How planning grows with the fleet: all that is worked out for hosts without reaching them."""

import contextlib
import io
import os
import statistics
import tempfile
import time
import tracemalloc
from pathlib import Path

from benchmarks.table import print_ratio, table
from orchestrator.cli.main import run
from orchestrator.hosts import checks, network
from orchestrator.hosts.checks import reachability
from orchestrator.models.cluster import Fleet, Host
from orchestrator.store import fleets
from tests.builders import fleet_of

FEW, MANY, ROUNDS = 102, 1024, 5


def numbered(model: Host, number: int) -> Host:
    host, suffix = Host(**model.model_dump()), f"{number // 250}.{number % 250 + 1}"
    host.name = host.facts.hostname = f"gpu-{number}"
    host.address = f"10.0.{suffix}"
    host.login = model.login and model.login.model_copy(update={"hostname": host.name})
    rails = [nic.netdev for nic in host.fabric.rails]
    for interface in host.facts.interfaces:
        if interface.addresses or interface.name in rails:
            subnet = 100 + rails.index(interface.name) if interface.name in rails else 0
            interface.addresses = [f"10.{subnet}.{suffix}/16"]
    return host


def store_fleet(count: int) -> None:
    fleet: Fleet = fleet_of(1)
    fleet.hosts = [numbered(fleet.hosts[0], number) for number in range(count)]
    fleets.save_fleet(fleet)


def plan(count: int) -> None:
    hosts = fleets.require_fleet(None).hosts
    network.choose_addresses({host.name: host.facts for host in hosts}, {}, None)
    checks.examine(
        hosts,
        {},
        reachability.judge(hosts, dict.fromkeys(reachability.paths_to_try(hosts), "full")),
    )
    for command in (f"fleet up gpu-[0-{count - 1}]", "rccl-check", "submit ppo-gsm8k"):
        output = io.StringIO()
        with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
            status = run([*command.split(), "--dry-run"])
        if status:
            raise SystemExit(output.getvalue())


def seconds(count: int) -> float:
    store_fleet(count)
    started = time.perf_counter()
    plan(count)
    return time.perf_counter() - started


def megabytes(count: int) -> float:
    store_fleet(count)
    tracemalloc.start()
    plan(count)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def main() -> None:
    before = dict(os.environ)
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(HOME=home, CLUSTERCTL_HOME=str(Path(home, "state")))
        seconds(2)  # the imports, which would flatter the ratio
        rounds = [(seconds(MANY), seconds(FEW)) for _ in range(ROUNDS)]
        many, few = map(statistics.median, zip(*rounds, strict=True))
        print_ratio(f"Planning for {MANY:,} hosts: time", many, few, 12)
        print_ratio("The same: memory", megabytes(MANY), megabytes(FEW), 12, "MB")
    os.environ.clear()
    os.environ.update(before)


if __name__ == "__main__":
    with table():
        main()
