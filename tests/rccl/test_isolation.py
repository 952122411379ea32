import pytest

from orchestrator.rccl.isolation import IsolationOptions, isolate
from orchestrator.rccl.trials import Result, Trial, read_result
from tests.builders import perf_log
from tests.rccl.simulation import trial


@pytest.mark.parametrize("count", [4, 5, 6, 7, 8, 33, 1023, 1024])
def test_one_bad_host_is_found_in_two_rounds(count):
    for seed in range(1 + 400 // count):
        outcome = trial(seed, count=count)
        assert (outcome.blamed, outcome.rounds) == (outcome.bad, 2)


@pytest.mark.parametrize(
    "trials", [150, pytest.param(10_000, marks=[pytest.mark.slow, pytest.mark.thorough])]
)
def test_up_to_a_tenth_bad_are_found_in_four_rounds_and_no_healthy_host_is_blamed(trials):
    for seed in range(trials):
        outcome = trial(seed, most_bad_share=0.1)
        assert outcome.blamed == outcome.bad, seed
        assert outcome.rounds <= (4 if len(outcome.bad) > 1 else 2), seed


def search(count, speed, counters=None, **case):
    """`speed` gives a trial's share of the healthy figure, or its fault."""
    asked = []

    def measure(_, trials):
        asked.extend(trials)
        shares = [
            (each, speed(each, set(zip(each.hosts, each.nics or ["any"] * 2, strict=False))))
            for each in trials
        ]
        return [
            Result(each, None, share)
            if isinstance(share, str)
            else Result(each, share * (44 if each.nics else 350))
            for each, share in shares
        ]

    rails = {f"h{n}": [f"nic{r}" for r in range(4)] for n in range(count)}
    case = IsolationOptions(
        rails, **{"gpus_per_host": 4, "fleet_failed": True, "pair_floor": 304, **case}
    )
    found = isolate(case, measure, lambda: counters or {})
    return (
        [(each.host, each.device) for each in found.culprits],
        " ".join(found.open_questions),
        asked,
    )


def bad_nic(share, across_rails=True):
    def speed(trial, ends):
        if len(set(trial.nics)) > 1 and not across_rails:
            return "error"
        return share if len(trial.hosts) > 1 and ends & {("h1", "nic2"), ("h1", "any")} else 1

    return speed


@pytest.mark.parametrize("count", [2, 3, 4, 5, 16])
@pytest.mark.parametrize("share", [0.5, "hang", "wrong"])
def test_a_bad_rail_is_named_with_its_host(count, share):
    assert search(count, bad_nic(share))[:2] == ([("h1", "nic2")], "")


def test_with_two_hosts_and_unrouted_rails_only_a_counter_can_tell():
    speed = bad_nic(0.5, across_rails=False)
    both_resend = {host: {"nic2": {"to_retransmits": 90}} for host in ("h0", "h1")}
    culprits, question, _ = search(2, speed, both_resend)
    assert culprits == []
    assert "h0's nic2 to h1's nic2" in question
    assert "cannot be told which end" in question
    assert search(2, speed, {"h1": {"nic2": {"rx_roce_errors": 5}}})[0] == [("h1", "nic2")]


def test_two_hosts_that_are_only_slow_together_are_not_told_apart():
    culprits, question, _ = search(2, lambda trial, _: 1 / len(trial.hosts))
    assert culprits == []
    assert "cannot be told whether h0 or h1" in question


def test_one_rail_that_is_slow_everywhere_blames_no_host():
    culprits, question, _ = search(
        4, lambda t, _: 0.5 if len(t.hosts) > 1 and t.nics[:1] in ((), ("nic2",)) else 1
    )
    assert culprits == []
    assert "every pair is slow" in question
    assert "nic2" in question


def test_a_fault_that_all_share_blames_no_host_and_ends_the_search():
    culprits, question, asked = search(4, lambda *_: "error")
    assert (culprits, len(asked)) == ([], 4)
    assert "every host fails" in question


def test_a_bad_path_between_two_hosts_blames_neither():
    culprits, question, _ = search(6, lambda t, _: 0.5 if set(t.hosts) == {"h0", "h1"} else 1)
    assert culprits == []
    assert "in the switches" in question


def test_a_deep_check_finds_a_rail_that_the_pairs_hide_and_nothing_in_a_healthy_fleet():
    deep = {"fleet_failed": False, "every_rail": True}
    assert search(5, lambda _, ends: 0.7 if ("h4", "nic1") in ends else 1, **deep)[0] == [
        ("h4", "nic1")
    ]
    assert search(5, lambda *_: 1, **deep)[:2] == ([], "")


def test_a_lost_rail_that_clears_the_mark_stands_out_from_the_median():
    assert search(8, bad_nic(0.875))[0] == [("h1", "nic2")]


@pytest.mark.parametrize(
    ("text", "ended_well", "fault"),
    [
        (perf_log(), True, None),
        (perf_log(), False, "error"),
        (perf_log(hosts=1), True, "error"),
        (perf_log(finished=False), True, "error"),
        (perf_log(wrong="2"), False, "wrong"),
        (perf_log(network="Socket"), True, "tcp"),
        ("The user-provided time limit for job execution has been reached", False, "hang"),
    ],
    ids=lambda value: "log" if len(str(value)) > 9 else None,
)
def test_a_trials_output_is_read(text, ended_well, fault):
    assert read_result(Trial(("a", "b")), text, ended_well, 16, needs_rdma=True).fault == fault
