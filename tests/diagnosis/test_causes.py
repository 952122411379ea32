import io
import json
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.diagnosis.causes import diagnose, diagnose_text
from orchestrator.store.runs import write_log_at
from orchestrator.util.text import blocks_of_file
from tests.builders import new_run, perf_log
from tests.conftest import shared
from tests.diagnosis.damage import DAMAGE

OOM = "(W pid=7, ip=10.0.0.12) torch.OutOfMemoryError: HIP out of memory. Tried to allocate 2 GiB\n"
TIMEOUT = "[rank3]: Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9)\n"
STEPS = "(T pid=1) step:1 - actor/entropy:0.5\n(T pid=1) step:2 - actor/entropy:0.4\n"


def traceback(message, prefix="(W pid=7, ip=10.0.0.12) "):
    lines = [
        "Traceback (most recent call last):",
        '  File "reward.py", line 3',
        "    x / y",
        message,
    ]
    return "".join(f"{prefix}{line}\n" for line in lines)


def categories(data):
    data = data.encode() if isinstance(data, str) else data
    return [each.category for each in diagnose(blocks_of_file(io.BytesIO(data)))]


def corpus_cases():
    folder = shared("corpus/failures")
    index = json.loads((folder / "index.json").read_text())
    entries = index if isinstance(index, list) else index["files"]
    return [((folder / each["file"]).read_text(), each["category"]) for each in entries]


@pytest.mark.parametrize("damage", DAMAGE)
def test_every_corpus_case(damage):
    cases = corpus_cases()
    found = [categories(DAMAGE[damage](text))[:1] for text, _ in cases]
    assert found == [[category] for _, category in cases]


def test_public_runs_that_ended_well_have_no_failure():
    logs = [log for log in shared("corpus/perf").glob("*.log") if "failed" not in log.name]
    assert len(logs) > 20
    for log in logs:
        assert {each.rank for each in diagnose([log.read_bytes()])} <= {"warning"}, log.name


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", []),
        (STEPS + perf_log(hosts=1, network="Socket"), []),
        ("GDRDMA not enabled\nChannel 00 via NET/IB/0/GDRDMA\n", []),
        ("Exception ignored in: <function x>\n" + traceback("OSError: late"), []),
        (traceback("OSError: passing") + STEPS, []),
        (traceback("OSError: passing") + "Job 'a' succeeded\n", []),
        (TIMEOUT + OOM, ["gpu-oom", "collective-timeout"]),
        (OOM + "invalid device ordinal\n", ["gpu-oom", "invalid-device-ordinal"]),
        (traceback(OOM), ["gpu-oom"]),
        (traceback(TIMEOUT), ["collective-timeout"]),
        (traceback("ZeroDivisionError: x") + TIMEOUT, ["unknown", "collective-timeout"]),
        (
            "NUMA auto balancing enabled\n" + traceback("KeyError: 1"),
            ["unknown", "host-tuning-warning"],
        ),
    ],
    ids=range(12),
)
def test_the_root_cause_comes_first(text, expected):
    assert categories(text) == expected


def test_an_unknown_failure_gives_the_last_traceback_before_the_timeouts():
    lines = traceback("ZeroDivisionError: division by zero").splitlines(keepends=True)
    mixed = "".join([*lines[:2], "(Other pid=8) Note: in between\n", *lines[2:]])
    text = traceback("KeyError: 1") + mixed + TIMEOUT + traceback("RuntimeError: aftermath")
    found = diagnose_text(text)[0]
    assert (found.category, found.host, found.line) == ("unknown", "10.0.0.12", 5)
    assert found.evidence == traceback("ZeroDivisionError: division by zero", prefix="").strip()


@pytest.mark.parametrize(
    "opening",
    [
        "Error executing job with overrides: []\n",
        traceback("ray.exceptions.RayTaskError(KeyError): ", "")[:-1],
    ],
)
def test_a_ray_tasks_traceback_ends_in_the_real_exception(opening):
    remote = "ray::TaskRunner.run() (pid=43, ip=10.0.0.11, actor_id=04)\n  File 'a.py', line 1\n"
    (found,) = diagnose_text(f"{opening}{remote}KeyError: 'x'\nSet HYDRA_FULL_ERROR=1\n")
    assert (found.category, found.host) == ("unknown", "10.0.0.11")
    assert found.evidence.endswith("line 1\nKeyError: 'x'")


@pytest.mark.parametrize(
    ("line", "host", "peer"),
    [
        ("n2:5:6 [0] a.cc:1 NCCL WARN Connect to 10.1.2.3<5> failed : refused", "n2", "10.1.2.3"),
        ("[core.py:1374] ValueError: No available memory for the cache blocks", None, None),
        ("[n3:103:1] rcache.c:985 UCX ERROR failed to insert region", "n3", None),
    ],
)
def test_the_host_and_its_peer(line, host, peer):
    (found,) = diagnose_text(f"one\r\ntwo\rmore\n{line}\n")
    assert (found.host, found.peer, found.line, found.evidence) == (host, peer, 3, line)


@given(st.lists(st.integers(0, 120_000), max_size=6), st.binary(max_size=50))
def test_it_does_not_matter_where_blocks_end(cuts, noise):
    before = noise + b"\n" + STEPS.encode() * 800
    data = before + OOM.encode() + b"(T pid=1) the process is shutting down\n" * 1500
    edges = sorted({0, len(before) + 55, *cuts, len(data)})
    (found,) = diagnose(data[a:b] for a, b in pairwise(edges))
    assert (found.evidence, found.line) == (OOM.strip(), before.count(b"\n") + 1)


def test_a_huge_line_gives_a_short_and_harmless_excerpt():
    (found,) = diagnose_text("x " * 10**6 + "\x07\x1b]0;HIP out of memory" + " y" * 10**6)
    assert "]0;HIP out of memory" in found.evidence
    assert len(found.evidence) <= 900
    assert found.evidence.isprintable()


def test_the_command_takes_a_file_or_a_run_and_a_failed_run_explains_itself(cli):
    Path("a.log").write_text(OOM)
    write_log_at(new_run("first", state="failed").log_file, 0, OOM.encode())
    for words in (["diagnose", "a.log"], ["diagnose", "first"], ["diagnose"], ["status"]):
        result = cli(*words, "--json")
        (found,) = result.json["findings"]
        assert (result.status, found["category"], found["retryable"]) == (0, "gpu-oom", False)
    assert "a retry will not help" in cli("status").out
    assert "did you mean first?" in cli("diagnose", "frist").err
    assert cli("diagnose", ".").status == 2
