"""The first schedules hold, and they notice each of some faults if it is put back."""

import contextlib

import pytest

from orchestrator.planning import scheduling
from orchestrator.runs import checkpoints, resume_point
from orchestrator.supervisor import hang_timeout
from tests.fake import hosts
from tests.simulation.schedule import play
from tests.simulation.team import Team

pytestmark = pytest.mark.slow
SEEDS = range(300)


@pytest.mark.parametrize("first", SEEDS[::50])
def test_no_work_is_lost(first):
    ends = [play(seed) for seed in SEEDS[first : first + 50]]
    # Most faults can be recovered from, so a supervisor that always gave up would not pass.
    assert ends.count("succeeded") > 35


@pytest.mark.parametrize("seed", [3245, 4130, 4618])
def test_a_rare_schedule_holds(seed):
    assert play(seed) == "succeeded"


@pytest.mark.parametrize("first", [0, 25])
def test_a_teams_runs_share_the_hosts_fairly(first):
    assert {play(seed, Team) for seed in range(first, first + 25)} == {"succeeded"}


def letting_small_runs_pass(patch):
    patch.setattr(scheduling, "_kept_for", lambda *_: ())


def forgetting_who_has_a_host(patch):
    patch.setattr(
        scheduling, "Pool", lambda hosts, _, *rest, real=scheduling.Pool: real(hosts, (), *rest)
    )


def one_run_at_a_time(patch):
    def grants(demands, pool, real=scheduling.grants):
        return {} if pool.held else real(demands, pool)

    patch.setattr(scheduling, "grants", grants)


@pytest.mark.parametrize(
    ("put_back", "noticed"),
    [
        (letting_small_runs_pass, "went before"),
        (forgetting_who_has_a_host, "a host is in two runs"),
        (one_run_at_a_time, "hosts are idle"),
    ],
)
def test_a_fault_of_the_queue_breaks_an_invariant(monkeypatch, put_back, noticed):
    put_back(monkeypatch)
    with pytest.raises(AssertionError, match=rf"seed \d+: .*{noticed}"):
        for seed in range(25):
            play(seed, Team)


def trusting_the_record(patch):
    """It starts from step 0 when the record has no step and the driver's host is away."""
    patch.setattr(resume_point._Choice, "_absent", lambda *_: [])
    patch.setattr(resume_point._Choice, "_require_no_progress", lambda *_: None)


def keeping_partial_saves(patch):
    patch.setattr(checkpoints, "_is_partial", lambda *_: False)


def never_widening(patch):
    patch.setattr(hang_timeout, "_widening", lambda _: 1)


def taking_a_read_error_for_damage(patch):
    def is_whole(world, file, size, real=hosts.is_whole):
        with contextlib.suppress(OSError):
            return real(world, file, size)
        return False

    patch.setattr(hosts, "is_whole", is_whole)


@pytest.mark.parametrize(
    ("put_back", "first", "noticed"),
    [
        (trusting_the_record, 31, "a start from step 0 after progress"),
        (keeping_partial_saves, 2, "a partial save fills the disk"),
        (never_widening, 3, "a healthy job was killed"),
        (taking_a_read_error_for_damage, 9, "could be resumed|needless failure"),
    ],
)
def test_a_fault_that_is_put_back_breaks_an_invariant(monkeypatch, put_back, first, noticed):
    """`first` is a seed that shows it, which only shortens the search."""
    put_back(monkeypatch)
    with pytest.raises(AssertionError, match=rf"seed \d+: .*({noticed})"):
        for seed in SEEDS[first:]:
            play(seed)
