import re
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from orchestrator.reports.chart import line_chart
from tests.builders import perf_log


def test_a_logs_page_is_self_contained_and_keeps_text_as_text(cli):
    Path("<i>.log").write_text(perf_log(100) + "<script>x</script> HIP out of memory\n")
    assert cli("rccl-check", "--from-log", "<i>.log", "--html", "page.html").status == 1
    page = Path("page.html").read_text()
    assert "FAIL</span> Fabric check of &lt;i&gt;.log" in page
    assert "&lt;script&gt;x" in page
    assert "threshold 304" in page
    assert not re.search(r"<script|<i>|https?:|src=", page)


def test_a_page_that_cannot_be_written_is_refused_first(cli):
    Path("log").write_text(perf_log())
    for target in ("missing/page.html", ".", "log"):
        result = cli("rccl-check", "--from-log", "log", "--html", target)
        assert (result.status, result.out) == (2, "")


@given(st.lists(st.floats(-1e12, 1e12).map(lambda y: round(y, 12)), min_size=1, max_size=20))
def test_every_point_is_inside_the_picture(values):
    chart = line_chart("", {"a": [*enumerate(values), (99, float("nan"))]})
    assert len(chart.lines["a"]) == len(values)
    assert all(60 <= x <= 690 and 11 <= y <= 227 for x, y in chart.lines["a"])
    assert 2 <= len(chart.y_ticks) <= 8


def test_one_point_lies_inside_its_chart_and_many_keep_their_spike():
    ((x, y),) = line_chart("", {"a": [(4, 0.5)]}).lines["a"]
    assert 100 < x < 650 and 30 < y < 210
    points = [(step, float(step == 54_321)) for step in range(100_000)]
    drawn = line_chart("", {"a": points}, width=480).lines["a"]
    assert len(drawn) < 1000 and len({y for _, y in drawn}) == 2
