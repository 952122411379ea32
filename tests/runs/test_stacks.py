"""Grouping the ranks' stacks, and when one is called odd."""

import threading
from types import SimpleNamespace

import pytest

from orchestrator.errors import Unreachable
from orchestrator.node.host.stacks import HostStacks, Process
from orchestrator.runs import stacks
from orchestrator.runs.stacks import collect, compare
from tests.builders import new_run

KINDS = {
    "a": {"stack": ["all_reduce (a.py:1)"]},
    "b": {"stack": ["load (b.py:2)"]},
    "c": {"stack": ["save (c.py:3)"]},
    "T": {"stack": ["all_reduce (a.py:1)"], "state": "stopped"},
    "D": {"state": "stuck", "kernel_function": "dma_fence_wait"},
    "?": {"problem": "py-spy failed: Permission Denied"},
}


def hosts(picture, **fields):
    """A word for each host, and a letter of KINDS for each rank. `-` is one that is gone."""
    size = len(picture.replace(" ", ""))
    numbers = iter(range(size))
    return {
        f"gpu-{index + 1}": HostStacks(
            [
                Process(100 + rank, rank=rank, world_size=size, **KINDS[letter], **fields)
                for letter, rank in zip(word, numbers, strict=False)
                if letter != "-"
            ]
        )
        for index, word in enumerate(picture.split())
    }


@pytest.mark.parametrize(
    ("picture", "odd", "verdict"),
    [
        ("aa ab", [3], "rank 3 on gpu-2 differs from the other 3: it is in load (b.py:2)"),
        ("a T", [1], "rank 1 on gpu-2 differs from the other one: it is stopped"),
        ("ba aT", [3], "rank 3 on gpu-2 differs from the other 3: it is stopped"),
        ("aa TT", [2, 3], "ranks 2-3 on gpu-2 differ from the other 2: they are stopped"),
        ("aD aa", [1], "other 3: it is stuck in the kernel (dma_fence_wait)"),
        ("DD Da", [3], "rank 3 on gpu-2 differs from the other 3: it is in all_reduce (a.py:1)"),
        ("aab aca", [2, 4], "ranks 2, 4 on gpu-1, gpu-2 differ from the other 4"),
        ("aa aa", [], "no rank stands out: all 4 are in all_reduce (a.py:1)"),
        ("T T", [], "no rank stands out: all 2 are stopped"),
        ("aa bb", [], "no rank stands out: 4 ranks are at 2 places"),
        ("aa bc", [], "no rank stands out: 4 ranks are at 3 places"),
        ("aab ??-", [], "could not be read: py-spy failed: Permission Denied"),
        ("aa a?", [], "but rank 3 on gpu-2 could not be read: py-spy failed: Permission Denied"),
        ("aa -a", [], "but rank 2 of 4 could not be found"),
        ("T", [], "rank 0 on gpu-1 is stopped"),
        ("- -", [], "no stack could be read: no process on gpu-1, gpu-2 has a RANK"),
    ],
)
def test_a_rank_is_odd_only_on_evidence(picture, odd, verdict):
    found = compare(hosts(picture))
    assert [rank for group in found.groups if group.odd for rank in group.ranks] == odd
    assert not odd or found.groups[0].odd
    assert found.verdict().endswith(verdict)


def test_the_display():
    assert compare(hosts("aaa ?Ta")).text() == (
        "rank 4 on gpu-2 differs from the other 5: it is stopped\n\n"
        "rank 4 on gpu-2, stopped (odd):\n    all_reduce (a.py:1)\n\n"
        "rank 3 on gpu-2:\n    its stack could not be read\n\n"
        "ranks 0-2, 5 on gpu-1, gpu-2:\n    all_reduce (a.py:1)\n\n"
        "problem: rank 3 on gpu-2 could not be read: py-spy failed: Permission Denied; "
        "py-spy needs SYS_PTRACE, or `sudo sysctl kernel.yama.ptrace_scope=0`"
    )


def test_a_small_worker_group_is_not_odd_for_doing_other_work():
    answers = hosts("aaaa", world="head:1")
    answers["gpu-1"].processes += hosts("b", world="head:2")["gpu-1"].processes
    found = compare(answers)
    assert not any(group.odd for group in found.groups)
    assert "rank 0 on gpu-1, of the worker group at head:2:" in found.text()


def test_a_halted_process_that_is_no_rank_is_named():
    answers = hosts("aa aa")
    answers["gpu-2"].processes.append(Process(7, "VLLM::EngineCore", state="stopped"))
    assert compare(answers).verdict() == "process 7 (VLLM::EngineCore) on gpu-2 is stopped"


def test_a_launcher_is_not_compared_with_ranks():
    answers = hosts("aa --")
    answers["gpu-2"].processes.append(Process(7, rank=1, is_main=True, **KINDS["b"]))
    found = compare(answers)
    assert [group.hosts for group in found.groups] == [["gpu-1"]]
    assert "no process on gpu-2 has a RANK" in found.problems[0]


def test_hosts_that_do_not_answer_are_named_and_hide_no_other():
    def refuse(*_):
        raise Unreachable("the connection closed", "check the host")

    calls = {
        "gpu-1": lambda *_: hosts("aT")["gpu-1"],
        "gpu-2": refuse,
        "spare": lambda *_: pytest.fail("this host is not the run's"),
    }
    record = new_run("a", fleet="amd-fleet", hosts=["gpu-1", "gpu-2", "gpu-3"]).read()
    found = collect(record, {name: SimpleNamespace(call=call) for name, call in calls.items()})
    assert found.verdict().startswith("rank 1 on gpu-1 differs")
    silent = sorted(each.partition(" did not answer")[0] for each in found.problems)
    assert silent == ["gpu-2", "gpu-3"]


def test_a_host_that_hangs_is_given_up(monkeypatch):
    monkeypatch.setattr(stacks, "_SECONDS", 0.01)
    released = threading.Event()
    record = new_run("a", fleet="amd-fleet", hosts=["gpu-1"]).read()
    found = collect(record, {"gpu-1": SimpleNamespace(call=lambda *_: released.wait())})
    released.set()
    assert "no stack could be read: gpu-1 did not answer" in found.verdict()


def test_a_local_run_whose_ray_has_ended():
    assert "the local Ray node is not running" in collect(new_run("a").read(), {}).verdict()


def test_an_ended_run_is_refused(cli):
    new_run("friday")
    result = cli("stacks")
    assert result.status == 2
    assert "friday has stopped, so it has no ranks to read" in result.err
