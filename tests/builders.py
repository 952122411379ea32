"""Hosts and fleets for tests that need no running cluster."""

import functools
import pickle
import tempfile
from pathlib import Path

from orchestrator.models.cluster import ClusterSpec, Fleet, Host, Login, Server
from orchestrator.models.framework import Launch
from orchestrator.node.host.health import read_health
from orchestrator.node.host.probe import Interface, read_facts
from orchestrator.store.run_format import RunFile
from orchestrator.store.runs import RunStore
from tests.lab.sysfs import broadcom_host, build_sysroot


@functools.cache
def _probed(pickled_machine):
    """Many tests ask for the same few machines, and each is a thousand files."""
    with tempfile.TemporaryDirectory() as folder:
        facts = read_facts(build_sysroot(Path(folder), pickle.loads(pickled_machine)))
        return pickle.dumps((facts, read_health(Path(folder), facts)))


def host_of(machine, address="10.0.0.11"):
    """Goes through the real probe, so that tests see what discovery sees."""
    facts, health = pickle.loads(_probed(pickle.dumps(machine)))
    front_end: Interface = next(each for each in facts.interfaces if each.name == machine.front_end)
    front_end.addresses = [f"{address}/24"]
    login = Login(hostname=machine.name, port=22, user="root", identity_files=("/keys/id",))
    return Host(name=machine.name, login=login, facts=facts, health=health, address=address)


def hosts_of(machines):
    return [host_of(machine, f"10.0.0.{11 + n}") for n, machine in enumerate(machines)]


def cluster_of(*machines, **more):
    hosts = hosts_of(machines)
    gpus = hosts[0].gpu_models
    return ClusterSpec("amd-fleet", len(hosts), gpus[0], len(gpus), hosts, **more)


def fleet_of(count, name="amd-fleet"):
    return Fleet(
        name=name,
        hosts=hosts_of(broadcom_host(f"gpu-{n + 1}") for n in range(count)),
        server=Server(embedded=False, url="http://127.0.0.1:9", project="main"),
        checkpoint_dir="/checkpoints",
        checkpoints_shared=False,
        cache_dir="/var/cache/clusterctl",
    )


def perf_log(
    peak=350.0,
    hosts=2,
    wrong="0",
    largest=33,
    network="IB",
    finished=True,
    *,
    names=None,
    gpus=8,
    smallest=23,
):
    """all_reduce_perf's output on MI325X, from 2**smallest to 2**largest bytes."""
    names = names or [f"gpu-{n + 1}" for n in range(hosts)]
    ranks = gpus * len(names)
    lines = [f"# nThread 1 nGpus 1 validation: {int(wrong != 'N/A')} graph: 0"]
    lines += [
        f"#  Rank {rank} Group 0 Pid 7 on {names[rank // gpus]} device {rank % gpus} "
        "[0000:05:00] AMD Instinct MI325X"
        for rank in range(ranks)
    ]
    if network:
        lines.append(f"{names[0]}:7:7 [0] NCCL INFO Using network {network}")
    lines.append("#   out-of-place   in-place")
    lines.append("# size count type redop root" + " time algbw busbw #wrong" * 2)
    for size in (2**power for power in range(smallest, largest + 1)):
        busbw = peak if size >= 2**30 else peak * size / 2**30
        algbw = busbw * ranks / (2 * (ranks - 1))
        timing = f"  {size / algbw / 1e3:.0f}  {algbw:.2f}  {busbw:.2f}  {wrong}"
        lines.append(f"  {size}  {size // 4}  float  sum  -1{timing * 2}")
    if finished:
        lines += ["# Out of bounds values : 0 OK", "# Avg bus bandwidth    : 92.3"]
    return "\n".join(lines) + "\n"


def new_run(name, save_every=3, job=None, **fields):
    """`fields` are keys of the run's file. By default it is over, with nothing left to do."""
    launch = Launch([], ["python3", "-m", "verl.trainer.main_ppo"], save_every=save_every)
    usual = {
        "recipe": "ppo-gsm8k",
        "framework": "verl",
        "request": "",
        "notified": True,
        "released": True,
        "state": "stopped",
        "checkpoint_dir": "/checkpoints/a",
        "job": job or {"launch": launch, "nodes": 2},
    }
    RunStore(name).create(RunFile(name=name, **usual | fields).record())
    return RunStore(name)
