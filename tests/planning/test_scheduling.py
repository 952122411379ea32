from datetime import datetime, timedelta

from hypothesis import given
from hypothesis import strategies as st

from orchestrator.models.slot import Slot
from orchestrator.planning.scheduling import Demand, Pool, grants

HOSTS = [f"gpu-{n}" for n in range(1, 9)]
some_hosts = st.frozensets(st.sampled_from(HOSTS), max_size=3)


def at(seconds):
    return datetime(2030, 1, 1) + timedelta(seconds=seconds)


@st.composite
def demands(draw):
    found = []
    for number in range(draw(st.integers(1, 6))):
        nodes, exclude = draw(st.integers(1, 6)), draw(some_hosts)
        required = sorted(draw(some_hosts) - exclude)[:nodes]
        priority, is_recovering = draw(st.integers(0, 2)), draw(st.integers(0, 4)) == 0
        found.append(
            Demand(f"r{number}", nodes, at(number), "", priority, is_recovering, exclude, required)
        )
    return found


@given(demands(), some_hosts, some_hosts)
def test_grants_are_whole_disjoint_and_in_order(waiting, held, failed):
    granted = grants(waiting, Pool(HOSTS, held, failed))
    free = set(HOSTS) - held - failed
    line = sorted(waiting, key=lambda d: (not d.is_recovering, -d.priority, d.since))
    for demand in line:
        needed = set(demand.required)
        usable = free - demand.exclude
        fits = len(usable) >= demand.nodes and needed <= usable
        assert (demand.name in granted) == fits
        if fits:
            own = set(granted[demand.name])
            assert (len(own), needed <= own <= usable) == (demand.nodes, True)
            free -= own
        elif len(set(HOSTS) - failed - demand.exclude) >= demand.nodes and not needed & failed:
            free -= needed | set(sorted(usable - needed)[: demand.nodes - len(needed)])


def test_a_run_gets_the_hosts_of_its_owners_idle_cluster():
    idle = {"bo": [["gpu-1", "gpu-2"]], "ada": [["gpu-3"], ["gpu-7", "gpu-5"]]}
    assert grants([Demand("a", 2, at(0), "ada")], Pool(HOSTS, idle=idle)) == {
        "a": ["gpu-7", "gpu-5"]
    }


def test_a_failed_host_is_tried_only_by_a_run_that_cannot_do_without_it():
    pool = Pool(HOSTS[:3], held={"gpu-3"}, failed={"gpu-1"})
    assert grants([Demand("a", 2, at(0), tries_failed=True)], pool) == {}
    demand = Demand("a", 2, at(0), exclude=frozenset({"gpu-3"}), tries_failed=True)
    assert grants([demand], pool) == {"a": ["gpu-2", "gpu-1"]}


slots = st.builds(Slot, st.sampled_from(["a1", "a1-ray", "x" * 36, "x" * 35]), st.integers(1, 4096))


@given(slots, slots, st.sampled_from(["HF_TOKEN", "_2_A", "run_id"]))
def test_slots_share_no_name(one, other, variable):
    for name in (one.check_task, *one.training_tasks):
        assert len(name) <= 41
        assert Slot.of_task(other.fleet_name, name) == (
            one if one.fleet_name == other.fleet_name else None
        )
    assert other.has_secret(one.secret(variable)) == (one == other)
