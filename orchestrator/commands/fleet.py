"""`fleet up`, `fleet status` and `fleet down`."""

import contextlib
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.errors import BadInput, ClusterctlError, Failed, Unreachable
from orchestrator.hosts import network
from orchestrator.hosts.inventory import (
    HostSpec,
    Inventory,
    check_fleet_name,
    expand_hosts,
    parse_host,
    parse_inventory,
)
from orchestrator.models.cluster import (
    DEFAULT_CACHE_DIR,
    DEFAULT_CHECKPOINT_DIR,
    DEFAULT_FLEET_NAME,
    Fleet,
    Host,
    Login,
)
from orchestrator.models.run import RunRecord, now
from orchestrator.models.validation import host_path
from orchestrator.provision import (
    clusters,
    downloads,
    dstack_runs,
    dstack_server,
    host_check,
    inspection,
)
from orchestrator.render.fleet import fleet_path, render_fleet
from orchestrator.render.tasks import check_task_name, secret_name, training_task_names
from orchestrator.runs import supervisor_process
from orchestrator.store import fleets, generated, run_hosts
from orchestrator.store.embedded_server import server_log_file
from orchestrator.store.runs import all_runs
from orchestrator.util import parallel
from orchestrator.util.polling import Wait
from orchestrator.util.text import read_settings

if TYPE_CHECKING:
    from orchestrator.clients.dstack.api import Dstack, Instance

log = logging.getLogger(__name__)
_PROVISIONING_SECONDS = 660  # dstack itself gives up after ten minutes


@dataclass(frozen=True)
class FleetRequest:
    inventory: Inventory
    source_file: Path | None = None
    # None keeps what an earlier `fleet up` set.
    checkpoint_dir: str | None = None
    cache_dir: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    force: bool = False
    # Lets faults of the fabric through.
    skip_check: bool = False


def read_inventory(hosts: Sequence[str], file: Path | None, defaults: HostSpec) -> Inventory:
    """USER@HOST:PORT and a fleet file's own values outrank `defaults`, which come from flags."""
    inventory = parse_inventory(read_settings(file), str(file)) if file else Inventory([])
    for word in hosts:
        if word.endswith((".yml", ".yaml", ".txt")) and Path(word).is_file():
            raise BadInput(f"{word} is a file, not a host", f"-f {word}")
    named = [parse_host(name) for word in hosts for name in expand_hosts(word)]
    specs = [spec.with_defaults(defaults) for spec in (*inventory.hosts, *named)]
    if not specs:
        raise BadInput("no host was named", "name hosts, or a file of them with -f")
    return replace(inventory, hosts=specs)


def _identify(request: FleetRequest) -> tuple[str, dict[str, Login], Fleet | None]:
    """With no name given, hosts that are in a fleet already mean that fleet."""
    for correction in request.inventory.corrections:
        log.info("note: %s: %s", request.source_file, correction)
    logins = inspection.resolve_logins(request.inventory.hosts)
    known = {fleet.name: fleet for fleet in fleets.all_fleets()}
    hostnames = {login.hostname for login in logins.values()}
    owners = [
        fleet.name
        for fleet in known.values()
        if hostnames & {login.hostname for login in inspection.logins_of(fleet.hosts).values()}
    ]
    name = check_fleet_name(request.inventory.name or next(iter(owners), DEFAULT_FLEET_NAME))
    if others := [owner for owner in owners if owner != name]:
        raise BadInput(
            f"some of these hosts are in the fleet {others[0]}, and a host can be in only one",
            f"--name {others[0]}, or first: clusterctl fleet down --fleet {others[0]}",
        )
    if name not in known:
        fleets.load_fleet(name)  # raises for a record that cannot be read, which must not be lost
    if name in known and not owners and not request.inventory.name:
        raise BadInput(
            f"the fleet {name} has other hosts",
            f"give a second fleet its own --name, or replace those hosts with --name {name}",
        )
    for flag, path in (
        ("--checkpoint-dir", request.checkpoint_dir),
        ("--cache-dir", request.cache_dir),
    ):
        if path is not None:
            host_path(path, flag)
    if request.inventory.network:
        network.parse_network(request.inventory.network)
    return name, logins, known.get(name)


def dry_run(request: FleetRequest) -> dict[str, str]:
    name, logins, earlier = _identify(request)
    known = _registered_addresses(earlier)
    addresses = [spec.internal_ip or known.get(spec.name) for spec in request.inventory.hosts]
    if not all(addresses):
        log.info("note: a real run adds each host's internal_ip, which it finds over SSH")
    text = render_fleet(name, list(logins.values()), addresses, request.inventory.passed_on)
    return {fleet_path(name): text}


def up(request: FleetRequest) -> Fleet:
    name, logins, earlier = _identify(request)
    path = fleet_path(name)
    source = request.source_file
    keeps_source = (
        not request.force and source is not None and source.resolve() == Path(path).resolve()
    )
    keeps_source = keeps_source and generated.was_edited(Path(path))
    if not keeps_source:
        generated.refuse_edited({path: ""}, request.force)
    checkpoint_dir = host_path(
        request.checkpoint_dir or (earlier.checkpoint_dir if earlier else DEFAULT_CHECKPOINT_DIR),
        "--checkpoint-dir",
    )
    cache_dir = host_path(
        request.cache_dir or (earlier.cache_dir if earlier else DEFAULT_CACHE_DIR), "--cache-dir"
    )
    env = dict(request.env) or (earlier.env if earlier else {})

    with inspection.connected(logins) as connections:
        hosts, unread = inspection.survey(connections, cache_dir, checkpoint_dir)
        parallel.raise_together(unread)
        host_check.require_usable(
            host_check.examine(connections, hosts, env), not request.skip_check, repeat=True
        )
        inspection.assign_addresses(hosts, request.inventory, _registered_addresses(earlier))
        inspection.require_open_network(connections, hosts)
        shared = inspection.is_shared(connections, checkpoint_dir)
        registered = {host.address for host in earlier.hosts} if earlier else set()
        downloads.ready_for_dstack(
            {host.name: connections[host.name] for host in hosts if host.address not in registered},
            embedded=earlier.server.embedded if earlier else dstack_server.will_embed(),
        )

    used = list(inspection.logins_of(hosts).values())
    text = render_fleet(name, used, [host.address for host in hosts], request.inventory.passed_on)
    with fleets.fleet_lock(name):
        fleet = Fleet(
            name=name,
            hosts=hosts,
            server=earlier.server if earlier else dstack_server.choose_server(),
            checkpoint_dir=checkpoint_dir,
            checkpoints_shared=shared,
            cache_dir=cache_dir,
            env=env,
            created=earlier.created if earlier else now(),
        )
        dstack = dstack_server.connect(fleet.server)
        if keeps_source:
            log.info("note: %s is your own, so it stays as it is; --force rewrites it", path)
        else:
            generated.write_generated({path: text}, request.force)
            log.info("wrote %s", path)
        if dstack.is_deleting(name):
            _wait_for_deletion(dstack, name)
        dstack.apply_fleet(text)
        # Saved before the wait, so that `fleet down` can undo an interrupted start.
        fleets.save_fleet(fleet)
        instances = _wait_until_ready(dstack, fleet)
        fleet.dstack_gpu_name = instances[0].gpu_name
        fleets.save_fleet(fleet)
    # By address, because the same machine under another name must keep its agent.
    kept = {host.address for host in hosts}
    _stop_agents([host for host in (earlier.hosts if earlier else []) if host.address not in kept])
    return fleet


def _registered_addresses(fleet: Fleet | None) -> dict[str, str]:
    """dstack cannot change a host's address in place, so a second `fleet up` keeps it."""
    hosts = fleet.hosts if fleet else []
    return {h.name: h.address for h in hosts if h.address and network.is_private(h.address)}


def _wait_until_ready(dstack: "Dstack", fleet: Fleet) -> list["Instance"]:
    where = f"see {server_log_file()}" if fleet.server.embedded else "see the dstack server's log"
    for wait in Wait(_PROVISIONING_SECONDS):
        listed = dstack.instances(fleet.name)
        if listed is None:
            raise Failed(f"{fleet.name} was deleted from dstack", "run the command again")
        broken = [each for each in listed if each.status == "terminated"]
        if broken and len(listed) <= len(fleet.hosts):
            raise Failed(
                f"dstack could not add {broken[0].hostname or 'a host'}: {broken[0].problem}",
                f"{where}; then clusterctl fleet down, and up again",
            )
        instances = _instances_by_host(listed, fleet)
        ready = {
            name: each
            for name, each in instances.items()
            if each and each.status in ("idle", "busy") and not each.unreachable
        }
        if len(ready) == len(fleet.hosts):
            _require_same_gpus(fleet, ready)
            return list(ready.values())
        counts = Counter(each.status if each else "pending" for each in instances.values())
        wait.report(
            "dstack is adding the hosts: " + ", ".join(f"{n} {s}" for s, n in counts.items())
        )
    late = ", ".join(name for name in instances if name not in ready)
    raise Unreachable(f"the dstack server could not set up {late}; it needs SSH to them too", where)


def _instances_by_host(listed: Sequence["Instance"], fleet: Fleet) -> dict[str, "Instance | None"]:
    by_hostname = {each.hostname: each for each in listed if each.status != "terminated"}
    logins = inspection.logins_of(fleet.hosts)
    return {name: by_hostname.get(login.hostname) for name, login in logins.items()}


def _require_same_gpus(fleet: Fleet, instances: Mapping[str, "Instance"]) -> None:
    """dstack asks amd-smi in a container, and reports no GPU in silence when that fails."""
    for host in fleet.hosts:
        seen, real = instances[host.name].gpu_count, len(host.gpu_models)
        if seen != real:
            raise Failed(
                f"dstack sees {seen} GPUs on {host.name}, which has {real}",
                "check that `amd-smi list` works, that the GPUs are not partitioned and that "
                "Docker can pull dstackai/amd-smi; then clusterctl fleet down, and up again",
            )


def host_states(fleet: Fleet) -> dict[str, str]:
    listed = dstack_server.connect(fleet.server).instances(fleet.name) or []
    return {name: _state(each) for name, each in _instances_by_host(listed, fleet).items()}


def _state(instance: "Instance | None") -> str:
    if instance is None:
        return "not in dstack"
    return "unreachable" if instance.unreachable else instance.status


def down(fleet: Fleet | None, force: bool) -> None:
    """With no fleet, there may still be an embedded server from a `fleet up` that failed."""
    if fleet:
        _remove(fleet, force)
        supervisor_process.wait_for_exit(fleet.name)
    others = fleets.all_fleets()
    # A fleet whose record cannot be read may still be on that server.
    if len(others) == len(fleets.fleet_names()) and not any(f.server.embedded for f in others):
        dstack_server.stop_embedded()


def unsaved_runs(fleet: Fleet) -> list[RunRecord]:
    """Those whose last checkpoint is only on its hosts."""
    return [each for each in all_runs() if each.spec.fleet == fleet.name and each.is_unsaved]


def _remove(fleet: Fleet, force: bool) -> None:
    clusters.end_runs(fleet, force)
    with fleets.fleet_lock(fleet.name):
        dstack = dstack_server.connect(fleet.server)
        own = {check_task_name(fleet.name), *training_task_names(fleet.name)}
        active = {task.name for task in dstack.active_tasks(fleet.name)}
        if active - own and not force:
            raise BadInput(
                f"other dstack runs are using the fleet: {', '.join(sorted(active - own))}",
                "stop them, or end them too with --force",
            )
        clusters.take_down(dstack, fleet, force)
        dstack_runs.stop(dstack, sorted(active | own))
        if dstack.instances(fleet.name) is not None:
            _delete(dstack, fleet.name)
        _wait_for_deletion(dstack, fleet.name)
        dstack.delete_secrets(secret_name(fleet.name, ""))
        _stop_agents(fleet.hosts)
        for record in all_runs():
            if record.spec.fleet == fleet.name and record.has_started:
                with contextlib.suppress(BadInput):  # a damaged file must not block this
                    run_hosts.remember(record, fleet)
        fleets.forget_fleet(fleet.name)


def _delete(dstack: "Dstack", name: str) -> None:
    for _ in Wait(60, interval=1):
        try:
            return dstack.delete_fleet(name)
        except Failed as error:
            if "Try again later" not in str(error):  # dstack is processing the fleet
                raise
    return dstack.delete_fleet(name)


def _wait_for_deletion(dstack: "Dstack", name: str) -> None:
    for wait in Wait(300):
        if dstack.instances(name) is None:
            return
        wait.report(f"dstack is deleting the fleet {name}")
    raise Failed(f"dstack has not deleted {name}", "run the command again")


def _stop_agents(hosts: Sequence[Host]) -> None:
    """dstack leaves its shim running as a service on a host that it lets go."""
    command = ("systemctl", "--quiet", "disable", "--now", "dstack-shim")

    def stop(host: Host) -> None:
        try:
            with inspection.connected(inspection.logins_of([host])) as connections:
                parallel.on_each(connections, lambda each: inspection.as_root(each, *command))
        except ClusterctlError as error:
            log.warning("%s; to stop dstack's agent there: sudo %s", error, " ".join(command))

    parallel.on_each({host.name: host for host in hosts}, stop)
