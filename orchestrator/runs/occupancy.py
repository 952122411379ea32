"""Who has each host of a fleet, and who waits. It is worked out from the records at each look."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property

from orchestrator.clients.processes import is_alive
from orchestrator.models.cluster import names_by_alias
from orchestrator.models.run import QueuePlace, RunRecord
from orchestrator.models.run_status import now
from orchestrator.planning import check_history, scheduling
from orchestrator.planning.scheduling import Demand
from orchestrator.store import fleets, host_states
from orchestrator.store.host_states import Hold, HostStates
from orchestrator.store.runs import all_runs
from orchestrator.util.text import few

# The runs of a local sweep take turns on it.
THIS_MACHINE = "this machine"
_MAX_NAMED = 3


def describe(hold: Hold) -> str:
    return f"the run {hold.name}" if hold.kind == "run" else hold.name


def is_in_force(hold: Hold) -> bool:
    has_lapsed = hold.until is not None and hold.until <= now()
    return not has_lapsed and (hold.process is None or is_alive(hold.process))


def _hold_of(record: RunRecord, hosts: list[str]) -> Hold:
    owner, slot = record.spec.owner, record.cluster.slot
    return Hold(kind="run", name=record.name, hosts=hosts, owner=owner, slot=slot)


class Occupancy:
    def __init__(self, fleet_name: str | None, unsaved: Iterable[RunRecord] = ()) -> None:
        """None stands for this machine. `unsaved` records take the place of the stored ones."""
        self.fleet_name = fleet_name
        self.hosts, states = [THIS_MACHINE], HostStates()
        self._aliases: dict[str | None, str] = {}
        if fleet_name:
            hosts, states = fleets.load_host_names(fleet_name), host_states.load(fleet_name)
            self._aliases, self.hosts = names_by_alias(hosts), [host.name for host in hosts]
        self.records = {each.name: each for each in all_runs() if each.spec.fleet == fleet_name}
        self.records |= {each.name: each for each in unsaved}
        self.faults = {name: states.faults[name] for name in self.hosts if name in states.faults}
        others = list(filter(is_in_force, states.holds))
        runs = self.records.values()
        self.holds = [_hold_of(each, each.held_hosts) for each in runs if each.held_hosts]
        self.holds += [each for each in others if each.kind != "ray"]
        # These are up with no run in them. One of `ray up` gives way only to its owner's runs.
        self.idle = [each for each in others if each.kind == "ray"]
        self.idle += [
            _hold_of(each, each.cluster.hosts)
            for each in runs
            if each.cluster.id and not each.status.released and not each.held_hosts
        ]

    def holder_of(self, host: str) -> Hold | None:
        return self._holders.get(host)

    @cached_property
    def _holders(self) -> dict[str, Hold]:
        return {host: hold for hold in (*self._ray_clusters, *self.holds) for host in hold.hosts}

    @cached_property
    def _ray_clusters(self) -> list[Hold]:
        return [each for each in self.idle if each.kind == "ray"]

    @cached_property
    def _busy(self) -> set[str]:
        return {host for hold in self.holds if hold.kind == "busy" for host in hold.hosts}

    @cached_property
    def in_service(self) -> set[str]:
        return set(self.hosts) - self.faults.keys()

    def _others_ray_hosts(self, owner: str) -> set[str]:
        return {host for hold in self._ray_clusters if hold.owner != owner for host in hold.hosts}

    def closed_to(self, owner: str, run: str | None = None) -> set[str]:
        """The hosts that something else has."""
        holds = (each for each in self.holds if (each.kind, each.name) != ("run", run))
        return {host for hold in holds for host in hold.hosts} | self._others_ray_hosts(owner)

    def excluded_by(self, record: RunRecord) -> set[str]:
        return {self._aliases.get(name, name) for name in record.spec.exclude}

    def lost_by(self, record: RunRecord) -> list[str]:
        """Those that it holds and cannot use."""
        return [h for h in record.held_hosts if h not in self.in_service or h in self._busy]

    def demand_of(self, record: RunRecord) -> Demand:
        """For a run that holds hosts, that of the spares which it lacks."""
        request, held, waits = record.queue, record.held_hosts, record.status.waits
        closed = self._others_ray_hosts(record.spec.owner)
        return Demand(
            name=record.name,
            nodes=record.spec.nodes - len(held) + len(self.lost_by(record)),
            since=waits[-1].since if waits and not held else record.created,
            owner=record.spec.owner,
            priority=request.priority,
            is_recovering=bool(held) or request.is_recovering,
            exclude=frozenset({*self.excluded_by(record), *closed, *held}),
            required=[] if held else self._required_by(record),
            tries_failed=request.tries_failed and not held,
        )

    def _required_by(self, record: RunRecord) -> list[str]:
        """A mirrored checkpoint outlives the loss of any one host."""
        required = record.queue.required
        left = [host for host in required if host in self.in_service]
        is_mirrored = record.status.mirrored_step is not None
        return left if is_mirrored and len(left) >= record.spec.nodes - 1 else required

    @cached_property
    def demands(self) -> list[Demand]:
        """The first in line comes first."""
        waiting = (each for each in self.records.values() if each.wants_hosts)
        return scheduling.in_order(d for d in map(self.demand_of, waiting) if d.nodes > 0)

    @cached_property
    def queued(self) -> list[str]:
        return [each.name for each in self.demands if self.records[each.name].is_queued]

    def grants(self) -> dict[str, list[str]]:
        if not self.demands:
            return {}
        blamed = check_history.blamed_hosts(self.fleet_name) if self.fleet_name else set()
        idle: dict[str, list[list[str]]] = defaultdict(list)
        for hold in self.idle:
            idle[str(hold.owner)].append(hold.hosts)
        of_ray = {host for hold in self._ray_clusters for host in hold.hosts}
        hosts = sorted(self.hosts, key=lambda host: (host in blamed, host in of_ray))
        held = {host for hold in self.holds for host in hold.hosts}
        return scheduling.grants(self.demands, scheduling.Pool(hosts, held, self.faults, idle))

    def slot_for(self, hosts: Collection[str], taken: Collection[int] = ()) -> int:
        """That of a cluster which has to make way, so that its containers can be reused."""
        used = {*taken, *(hold.slot for hold in self.holds)}
        wanted = set(hosts)
        for hold in self.idle:
            if hold.slot and hold.slot not in used and set(hold.hosts) == wanted:
                return hold.slot
        used |= {hold.slot for hold in self.idle if wanted.isdisjoint(hold.hosts)}
        return next(number for number in range(1, len(used) + 2) if number not in used)

    def is_slot_taken(self, record: RunRecord) -> bool:
        """By something else than this run."""
        holds = (each for each in (*self.holds, *self._ray_clusters) if each.kind != "busy")
        return any(h.slot == record.cluster.slot and h.name != record.name for h in holds)

    def places(self) -> dict[str, QueuePlace]:
        """Of the runs that are queued."""
        places: dict[str, QueuePlace] = {}
        first: str | None = None
        for demand in self.demands:
            can_fit = scheduling.can_ever_fit(demand, self.in_service) or demand.tries_failed
            if self.records[demand.name].is_queued:
                why = self._wait_of(demand, first) if can_fit else self._why_it_cannot_fit(demand)
                places[demand.name] = QueuePlace(position=len(places) + 1, waiting_for=why)
            first = first or (demand.name if can_fit else None)
        return places

    def _wait_of(self, demand: Demand, first: str | None) -> str:
        if first:
            return f"its turn, after {first}"
        allowed = [h for h in self.hosts if h not in demand.exclude and h in self.in_service]
        needed = [host for host in demand.required if self.holder_of(host)]
        if needed:
            return f"{few(needed)}, for its checkpoint; {self._in_use(needed)}"
        free = sum(self.holder_of(host) is None for host in allowed)
        hosts = "a host" if demand.nodes == 1 else f"{demand.nodes} hosts, with {free} free"
        unwanted = self.excluded_by(self.records[demand.name])
        in_use = self._in_use([host for host in self.hosts if host not in unwanted])
        return "; ".join(filter(None, [hosts, in_use]))

    def _in_use(self, hosts: Sequence[str]) -> str:
        holders = Counter(describe(hold) for host in hosts if (hold := self.holder_of(host)))
        named = [f"{name} has {count}" for name, count in holders.most_common(_MAX_NAMED)]
        more = f", and {len(holders) - len(named)} more" if len(holders) > len(named) else ""
        return ", ".join(named) + more

    def _why_it_cannot_fit(self, demand: Demand) -> str:
        if failed := [name for name in self.faults if name not in demand.exclude]:
            return f"{few(failed)}, out of service until `clusterctl doctor` passes it"
        if owners := {str(h.owner) for h in self._ray_clusters if h.owner != demand.owner}:
            return f"`clusterctl ray down` by {few(sorted(owners))}"
        if gone := [host for host in demand.required if host not in self.hosts]:
            return f"{few(gone)}, which has its checkpoint and has left the fleet"
        return f"more hosts: the fleet has {len(self.hosts)}"
