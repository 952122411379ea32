import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.diagnosis.causes import diagnose_text
from orchestrator.rccl.parse import parse_output
from tests.builders import perf_log
from tests.conftest import shared
from tests.rccl.debug_lines import said

MPIRUN = [
    *("[1,0]<stdout>:", "Fri Jan  2 03:04:05 2026<stdout>:"),
    "Fri Jan  2 03:04:05 2026[1,0]<stdout>:",
    # Open MPI 5
    *("[prterun-gpu-1-88@1,0]<stdout>: ", "[1,0][gpu-1:88]<stdout>: ", "[0]<stdout>: "),
    *("[Fri Jan  2 03:04:05 2026]<stdout>: ", "[Fri Jan  2 03:04:05 2026][1,0]<stdout>: "),
]
PREFIXES = [
    *MPIRUN,
    *("    ", " " * 12, "\t", "> ", " 0: ", "[0] ", "10.0.0.11: ", "\x1b[0m"),
    *("\x1b[36m(run pid=43, ip=10.0.0.12)\x1b[0m ", "(pid=7) ", "[rank0]: ", "[default0]:"),
    *("[pod/rccl-launcher-x7k2p/launcher] ", "2026-01-02T03:04:05.678Z "),
    *("2026-01-02T03:04:05.123456789+01:00 stdout F ", "[2026-01-02 03:04:05,678] "),
]
prefixes = st.lists(st.sampled_from(PREFIXES), max_size=4).map("".join)


def test_every_corpus_file_is_read(cli):
    folder = shared("corpus/perf")
    entries = json.loads((folder / "index.json").read_text())
    assert {entry["file"] for entry in entries} == {path.name for path in folder.glob("*.log")}
    for entry in entries:
        result = cli("rccl-check", "--from-log", folder / entry["file"], "--min-busbw=1", "--json")
        found = result.json
        assert (len(found["rows"]), found["peak_busbw"]) == (
            entry["rows"],
            entry["peak_oop_busbw"],
        ), entry["file"]
        assert found["ranks"] == entry["ranks"] or entry["ranks"] is None, entry["file"]
        assert (found["verdict"] == "fail") == ("failed" in entry["file"]), entry["file"]
        if not entry["complete"] or entry["collective"] != "all_reduce":
            assert result.status == 1, entry["file"]


@given(st.floats(5, 700), st.integers(1, 8), prefixes)
def test_prefixes_change_nothing(peak, hosts, prefix):
    text = perf_log(peak, hosts)
    output = parse_output("".join(prefix + line for line in text.splitlines(keepends=True)))
    assert output == parse_output(text)
    assert (output.ranks, output.nodes, output.gpu.name) == (hosts * 8, hosts, "MI325X")
    assert output.rows[-1].out_of_place.busbw == pytest.approx(peak, abs=0.006)


@given(prefixes)
def test_diagnose_knows_the_same_prefixes(prefix):
    wrapped = f"{prefix}HIP out of\n{prefix}memory\n"
    assert [each.category for each in diagnose_text(wrapped)] == ["gpu-oom"]


@pytest.mark.parametrize("tag", MPIRUN)
def test_a_row_that_mpirun_tagged_twice_is_read(tag):
    text = perf_log()
    assert parse_output(text.replace("sum  -1", f"sum  -1{tag}")) == parse_output(text)


@given(st.integers(1, 6), st.sampled_from([2, 4, 8]))
def test_hosts_of_one_name_are_counted_by_their_gpus(hosts, gpus):
    text = "".join(
        f"#  Rank {rank} Group 0 Pid 7 on guest device {rank % gpus} [0000:05:00] MI300X\n"
        for rank in range(hosts * gpus)
    )
    assert parse_output(text).nodes == hosts


@pytest.mark.parametrize("moved", [{3}, range(8)])
def test_hosts_of_one_name_may_have_their_gpus_at_other_addresses(moved):
    text = "".join(
        f"#  Rank {8 * host + gpu} Group 0 Pid 7 on guest device {gpu} "
        f"[0000:{host if gpu in moved else 0}{gpu}:00] MI300X\n"
        for host in range(3)
        for gpu in range(8)
    )
    output = parse_output(
        text + said("guest", "Channel 00/0 : 0[0] -> 19[3] [receive] via NET/IB/3")
    )
    assert output.nodes == 3
    assert [each.host for each in output.gpudirect_off({})] == ["the guest with rank 16"]


def test_ranks_that_each_see_one_gpu_are_not_a_host_each():
    assert parse_output(re.sub(r"device \d", "device 0", perf_log())).nodes == 2


def test_a_row_that_the_library_wrote_into_is_rejoined():
    text = perf_log()
    torn = text.replace("sum  -1", "sum  -1gpu-1:7:7 [0] NCCL INFO Launch mode Parallel\n", 1)
    assert parse_output(torn).rows == parse_output(text).rows


def test_the_rank_count_follows_from_the_bandwidths_where_the_list_is_cut():
    lines = perf_log(hosts=4).splitlines()
    assert parse_output("\n".join(line for line in lines if "Rank" not in line)).ranks == 32
