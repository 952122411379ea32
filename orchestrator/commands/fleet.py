"""`fleet up`, `fleet status` and `fleet down`."""

import contextlib
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.clients.ssh.connection import Connections
from orchestrator.commands import take_down, take_over
from orchestrator.errors import BadInput
from orchestrator.hosts import naming, network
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
from orchestrator.models.run import RunRecord
from orchestrator.models.run_status import now
from orchestrator.models.slot import Slot, secrets_prefix
from orchestrator.models.validation import host_path
from orchestrator.provision import (
    agents,
    downloads,
    dstack_runs,
    dstack_server,
    gateways,
    host_check,
    host_records,
    inspection,
    ownership,
    registration,
    takeover,
)
from orchestrator.render.fleet import fleet_path, render_fleet
from orchestrator.runs import queue, supervisor_process
from orchestrator.runs.occupancy import Occupancy, describe
from orchestrator.store import fleets, generated, host_states, run_hosts
from orchestrator.store.runs import all_runs
from orchestrator.util import parallel
from orchestrator.util.text import few, read_settings

if TYPE_CHECKING:
    from orchestrator.clients.dstack.api import Dstack, TaskState

log = logging.getLogger(__name__)
BY_FORCE = "--force takes the hosts over, and ends what clusterctl runs there"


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
    # For a controller, whose ~/.ssh/config and shell are not the user's.
    logins: Mapping[str, Login] = field(default_factory=dict)
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)


def read_inventory(hosts: Sequence[str], file: Path | None, defaults: HostSpec) -> Inventory:
    """USER@HOST:PORT and a fleet file's own values outrank `defaults`, which come from flags."""
    inventory = parse_inventory(read_settings(file), str(file)) if file else Inventory([])
    for word in hosts:
        if word.endswith((".yml", ".yaml", ".txt")) and Path(word).is_file():
            raise BadInput(f"{word} is a file, not a host", f"-f {word}")
    named = [parse_host(name) for word in hosts for name in expand_hosts(word)]
    specs = [spec.with_defaults(defaults) for spec in (*inventory.hosts, *named)]
    return replace(inventory, hosts=specs)


def require_hosts(inventory: Inventory) -> None:
    if not inventory.hosts:
        raise BadInput("no host was named", "name the GPU hosts, or a file of them with -f")


def _identify(request: FleetRequest) -> tuple[str, dict[str, Login], Fleet | None]:
    """With no name given, hosts that are in a fleet already mean that fleet."""
    require_hosts(request.inventory)
    for correction in request.inventory.corrections:
        log.info("note: %s: %s", request.source_file, correction)
    logins = dict(request.logins) or inspection.resolve_logins(request.inventory.hosts)
    known = {fleet.name: fleet for fleet in fleets.all_fleets()}
    owners = [
        fleet.name
        for fleet in known.values()
        if naming.share_a_host(logins, inspection.logins_of(fleet.hosts))
    ]
    name = check_fleet_name(request.inventory.name or next(iter(owners), DEFAULT_FLEET_NAME))
    if others := [owner for owner in owners if owner != name]:
        raise BadInput(
            f"some of these hosts are in the fleet {others[0]}, and a host can be in only one",
            f"--name {others[0]}, or first: clusterctl fleet down --fleet {others[0]}",
        )
    if name not in known:
        fleets.load_fleet(name)  # raises for a record that cannot be read, which must not be lost
    is_replacing = bool(owners or request.inventory.name)
    gateways.require_unshared(
        logins, [f for f in known.values() if f.name != name or not is_replacing]
    )
    if name in known and not is_replacing:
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
    if earlier := known.get(name):
        logins = naming.as_before(
            request.inventory.hosts, logins, inspection.logins_of(earlier.hosts)
        )
    return name, logins, earlier


def dry_run(request: FleetRequest) -> dict[str, str]:
    name, logins, earlier = _identify(request)
    known = _registered_addresses(earlier)
    specs = zip(logins, request.inventory.hosts, strict=True)
    addresses = [spec.internal_ip or known.get(host) for host, spec in specs]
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
        foreign = _foreign(connections)
        if not request.force:
            ownership.refuse(foreign, BY_FORCE)
        theirs = [mark.fleet for mark in foreign.values()]
        hosts, unread = inspection.survey(connections, cache_dir, checkpoint_dir, taken_over=theirs)
        parallel.raise_together(unread)
        host_check.require_usable(
            host_check.examine(connections, hosts, env), not request.skip_check, repeat=True
        )
        gateways.require_distinct_machines(hosts)
        inspection.assign_addresses(
            hosts, request.inventory, logins, _registered_addresses(earlier)
        )
        gateways.mark(hosts)
        inspection.require_open_network(connections, hosts)
        shared = inspection.is_shared(connections, checkpoint_dir)
        registered = {host.address for host in earlier.hosts} if earlier else set()
        known = {h.name: connections[h.name] for h in hosts if h.address in registered}
        without_agent = agents.repair(known)
        _require_held_hosts_kept(earlier, hosts)
        if earlier and _must_register_anew(earlier, hosts, without_agent):
            without_agent = list(connections)
        downloads.ready_for_dstack(
            {n: each for n, each in connections.items() if n not in known or n in without_agent},
            embedded=earlier.server.embedded if earlier else dstack_server.will_embed(),
        )
        take_over.begin(connections, foreign, name)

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
            registration.wait_for_deletion(dstack, name)
        if without_agent:
            _drop(dstack, fleet, without_agent, request.inventory)
        elif earlier is None and gateways.out_of_date(dstack, name, hosts):
            raise BadInput(
                f"dstack has a fleet named {name}, with other hosts behind the same gateway",
                f"remove it first (dstack fleet delete {name}), or choose another --name",
            )
        registration.apply(dstack, text)
        # Saved before the wait, so that `fleet down` can undo an interrupted start.
        fleets.save_fleet(fleet)
        with inspection.connected(logins) as connections:
            ownership.write_marks(connections, fleet)
            if earlier is None:
                host_records.save_all(connections, [r for r in all_runs() if r.spec.fleet == name])
        instances = registration.wait_until_ready(dstack, fleet)
        fleet.dstack_gpu_name = instances[0].gpu_name
        fleets.save_fleet(fleet)
    host_states.record_faults(name, {}, sound=[host.name for host in hosts])
    queue.advance(name)
    # By address, because the same machine under another name must keep its agent.
    kept = {host.address for host in hosts}
    agents.let_go([host for host in (earlier.hosts if earlier else []) if host.address not in kept])
    take_over.resume_runs(name, request.secrets)
    return fleet


def _foreign(connections: Connections) -> dict[str, ownership.Mark]:
    return ownership.foreign_among(parallel.try_each(connections, ownership.read_mark)[0])


def _drop(dstack: "Dstack", fleet: Fleet, names: Sequence[str], inventory: Inventory) -> None:
    """dstack installs its agent only on a host that is new to it."""
    log.info("dstack's agent is installed anew on %s", few(list(names)))
    kept = [host for host in fleet.hosts if host.name not in names]
    if not kept or dstack.instances(fleet.name) is None:
        registration.delete(dstack, fleet.name)
        return
    logins, addresses = list(inspection.logins_of(kept).values()), [h.address for h in kept]
    text = render_fleet(fleet.name, logins, addresses, inventory.passed_on)
    registration.shrink(dstack, fleet.name, text, len(kept))


def _must_register_anew(
    earlier: Fleet, hosts: Sequence[Host], without_agent: Sequence[str]
) -> bool:
    """Refuses while that would end or disturb any work."""
    dstack = dstack_server.connect(earlier.server)
    changed = gateways.out_of_date(dstack, earlier.name, hosts, without_agent)
    if not changed:
        return False
    view = Occupancy(earlier.name)
    # One that waits for a spare has no containers, and may be waiting for this very host.
    waiting = {("run", demand.name) for demand in view.demands}
    users = [
        describe(h) for h in view.holds if h.kind != "busy" and (h.kind, h.name) not in waiting
    ]
    users += [f"the task {task.name}" for task in dstack.active_tasks(earlier.name)]
    if users:
        raise BadInput(
            f"dstack can change the hosts behind {changed[0]} only in a new fleet, and "
            f"{users[0]} is using this one",
            "wait for it, or end it with clusterctl stop or clusterctl ray down; then try again",
        )
    log.info("the hosts behind %s change, so dstack gets the fleet anew", few(changed))
    return True


def _require_held_hosts_kept(earlier: Fleet | None, hosts: Sequence[Host]) -> None:
    if earlier is None:
        return
    view = Occupancy(earlier.name)
    # A lost host may go, since its run takes a spare.
    leaving = view.in_service - {host.name for host in hosts}
    for hold in (each for each in view.holds if each.kind != "busy"):
        if dropped := [name for name in hold.hosts if name in leaving]:
            raise BadInput(
                f"{dropped[0]} would leave the fleet, and {describe(hold)} has it",
                "name it too, or wait",
            )


def _registered_addresses(fleet: Fleet | None) -> dict[str, str]:
    """dstack cannot change a host's address in place, so a second `fleet up` keeps it."""
    hosts = fleet.hosts if fleet else []
    return {h.name: h.address for h in hosts if h.address and network.is_private(h.address)}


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
    if not force:
        with inspection.connected_where_possible(inspection.logins_of(fleet.hosts)) as (found, _):
            by_force = "--force forgets the fleet here, and leaves those hosts alone"
            ownership.refuse(_foreign(found), by_force)
    runs = take_down.runs_under_way(fleet)
    if runs and not force:
        raise take_down.refusal(fleet, runs)
    take_down.end_runs(runs)
    with fleets.fleet_lock(fleet.name), contextlib.ExitStack() as locks:
        dstack = dstack_server.connect(fleet.server)
        slots = take_down.slots_in_use(dstack, fleet)
        for slot in (each for each in slots if each.number > 1):
            locks.enter_context(fleets.slot_lock(slot))
        active = dstack.active_tasks(fleet.name)
        if not force:
            _require_idle(dstack, fleet, active)
        dstack_runs.stop(dstack, [task.name for task in active])
        for slot in slots:
            takeover.relieve(fleet, slot=slot)
        registration.delete(dstack, fleet.name)
        dstack.delete_secrets(lambda name: name.startswith(secrets_prefix(fleet.name)))
        agents.let_go(fleet.hosts)
        for record in all_runs():
            if record.spec.fleet == fleet.name and record.has_started:
                with contextlib.suppress(BadInput):  # a damaged file must not block this
                    run_hosts.remember(record, fleet)
        host_states.forget(fleet.name)
        fleets.forget_fleet(fleet.name)


def _require_idle(dstack: "Dstack", fleet: Fleet, active: Sequence["TaskState"]) -> None:
    slots = {task.name: Slot.of_task(fleet.name, task.name) for task in active}
    if others := sorted(name for name, slot in slots.items() if slot is None):
        raise BadInput(
            f"other dstack runs are using the fleet: {', '.join(others)}",
            "stop them, or end them too with --force",
        )
    for task in active:
        if (slot := slots[task.name]) and task.name in slot.training_tasks:
            takeover.require_no_job(dstack, fleet, task)
