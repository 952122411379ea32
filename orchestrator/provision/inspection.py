"""Looks at hosts over SSH, before dstack is involved."""

import contextlib
import logging
import secrets
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath

from orchestrator.clients.ssh.config import resolve_login
from orchestrator.clients.ssh.connection import Connection, Connections, connect_all
from orchestrator.clients.ssh.remote_call import Remote
from orchestrator.errors import BadInput, Failed
from orchestrator.hosts import naming, network
from orchestrator.hosts.inventory import HostSpec, Inventory
from orchestrator.models.cluster import Host, Login
from orchestrator.models.slot import is_own_container
from orchestrator.node.host import health, probe, runtime
from orchestrator.node.peers import JOB_SSH_PORT
from orchestrator.store.fleets import fleet_names, known_hosts_file
from orchestrator.store.home import make_private_folder
from orchestrator.util import parallel
from orchestrator.util.parallel import Failures
from orchestrator.util.text import few

log = logging.getLogger(__name__)


def resolve_logins(specs: Sequence[HostSpec]) -> dict[str, Login]:
    """By each host's name, in the order given."""
    with ThreadPoolExecutor() as pool:
        return naming.by_name(specs, list(pool.map(resolve_login, specs)))


def logins_of(hosts: Sequence[Host]) -> dict[str, Login]:
    return {host.name: host.login for host in hosts if host.login}


@contextlib.contextmanager
def connected_where_possible(logins: Mapping[str, Login]) -> Iterator[tuple[Connections, Failures]]:
    make_private_folder(known_hosts_file().parent)
    with connect_all(logins, known_hosts_file()) as opened:
        yield opened


@contextlib.contextmanager
def connected(logins: Mapping[str, Login]) -> Iterator[Connections]:
    with connected_where_possible(logins) as (connections, failures):
        parallel.raise_together(failures)
        yield connections


def survey(
    connections: Connections,
    cache_dir: str,
    checkpoint_dir: str,
    known: Sequence[Host] = (),
    ask_niccli: bool = False,
    taken_over: Sequence[str] = (),
) -> tuple[list[Host], Failures]:
    """Those of the hosts that are `known` keep their address. Broadcom's niccli can be slow.

    The containers of the fleets that are `taken_over` count as clusterctl's own.
    """
    log.info("inspecting %s", few(list(connections)))
    folders = {"models": cache_dir, "checkpoints": checkpoint_dir}
    addresses = {host.name: host.address for host in known}
    behind_gateway = {host.name for host in known if host.is_behind_gateway}

    def read(name: str) -> Host:
        connection, sent = connections[name], time.time()
        remote = Remote(connection)
        facts, state, running = remote.call(runtime.survey, folders, ask_niccli)
        fleets = [*fleet_names(), *taken_over]
        running.own_containers = own_containers(running.dstack_containers or {}, fleets)
        running.clock_ahead_at_least = running.ended - time.time()
        running.clock_ahead_at_most = running.began - sent
        running.login_noise = remote.noise[:200]
        running.allows_forwarding = connection.allows_forwarding()
        return Host(
            name=name,
            login=connection.login,
            facts=facts,
            health=state,
            live=running,
            address=addresses.get(name),
            is_behind_gateway=name in behind_gateway,
        )

    hosts, failures = parallel.try_each({name: name for name in connections}, read)
    return list(hosts.values()), failures


def own_containers(names_by_id: Mapping[str, str], fleets: Sequence[str]) -> list[str]:
    return [
        key
        for key, name in names_by_id.items()
        if any(is_own_container(fleet, name) for fleet in fleets)
    ]


def require_open_network(connections: Connections, hosts: Sequence[Host]) -> None:
    """Each host tries the next. Behind a firewall, mpirun and Ray would only wait."""

    def reach(pair: tuple[Host, Host]) -> None:
        host, peer = pair
        remote = Remote(connections[host.name])
        problem = remote.call(runtime.problem_reaching, str(peer.address), JOB_SSH_PORT)
        if problem:
            raise Failed(
                f"cannot reach {peer.name} at {peer.address}, port {JOB_SSH_PORT}: {problem}",
                "let the hosts reach each other on all TCP ports (with ufw: ufw allow from "
                "NETWORK), or choose another --network",
            )

    ring = zip(hosts, [*hosts[1:], hosts[0]], strict=True)
    parallel.on_each({host.name: (host, peer) for host, peer in ring if peer is not host}, reach)


def read_sysroot(folder: Path) -> Host:
    if not (folder / "sys").is_dir():
        raise BadInput(
            f"{folder} has no sys folder",
            "give a copy of a host's /sys, /proc, /dev and library folders, or / for this machine",
        )
    root = folder.resolve()
    facts = probe.read_facts(root)
    return Host(
        name=facts.hostname or root.name, facts=facts, health=health.read_health(root, facts)
    )


def assign_addresses(
    hosts: Sequence[Host], inventory: Inventory, names: Iterable[str], kept: Mapping[str, str]
) -> None:
    """`names` are those of the inventory's hosts."""
    specs = zip(names, inventory.hosts, strict=True)
    given = {name: spec.internal_ip for name, spec in specs if spec.internal_ip}
    wanted = network.parse_network(inventory.network) if inventory.network else None
    facts = {host.name: host.facts for host in hosts}
    addresses = network.choose_addresses(facts, given if wanted else {**kept, **given}, wanted)
    for host in hosts:
        host.address = addresses[host.name]


def as_root(connection: Connection, *argv: str) -> str:
    done = connection.run("sudo", "-n", *argv)
    if done.status:
        raise Failed(
            f"`{' '.join(argv)}` failed: {done.stderr.strip()}", "root must be able to do it"
        )
    return done.stdout


def write(connection: Connection, path: str, text: str) -> None:
    """Whole or not at all."""
    as_root(connection, "mkdir", "-p", str(PurePosixPath(path).parent))
    part = f"{path}.part"
    done = connection.run("sudo", "-n", "tee", part, feed=lambda stdin: stdin.write(text.encode()))
    if done.status:
        raise Failed(f"cannot write {path}: {done.stderr.strip()}", "check that disk")
    as_root(connection, "mv", "-T", part, path)


def exists(connection: Connection, path: str) -> bool:
    return connection.run("sudo", "-n", "test", "-e", path).status == 0


def is_shared(connections: Connections, folder: str) -> bool:
    """Makes the folder everywhere. It is shared if every host sees a file that the first writes."""
    parallel.on_each(connections, lambda each: as_root(each, "mkdir", "-p", folder))
    marker = f"{folder}/.clusterctl-{secrets.token_hex(8)}"
    first = dict(list(connections.items())[:1])
    parallel.on_each(first, lambda each: as_root(each, "touch", marker))
    try:
        return all(parallel.on_each(connections, lambda each: exists(each, marker)).values())
    finally:
        parallel.on_each(first, lambda each: as_root(each, "rm", "-f", marker))


def describe_checkpoints(folder: str, shared: bool, hosts: int, mirrors: bool = True) -> str:
    if hosts == 1:
        return f"checkpoints go to {folder}"
    if shared:
        return (
            f"checkpoints go to {folder}, which the hosts share, so a spare can replace a lost one"
        )
    if mirrors:
        return (
            f"checkpoints go to {folder} on each host's own disk, with a copy on a second host of "
            "the run, so a spare can replace a lost one"
        )
    return (
        f"checkpoints go to {folder} on each host's own disk, so a run can resume only on the "
        "same hosts; --checkpoint-dir can name a shared folder"
    )
