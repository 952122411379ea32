"""Any finite metric can be drawn."""

import itertools

from orchestrator.cli.metrics import _plot
from orchestrator.reports.chart import line_chart

VALUES = [0, 5e-324, -1e-310, 1, 1 + 2**-52, 1e17, 1e17 + 16, 1e308, -1e308, 1.7976931348623157e308]


def test_in_a_page():
    for first, second in itertools.product(VALUES, repeat=2):
        chart = line_chart("", {"": [(1, first), (2, second)]})
        assert all(12 <= y <= 226 for _, y in chart.lines[""]), (first, second)
        assert not any("inf" in label for _, label in chart.y_ticks)


def test_in_a_terminal(capsys):
    for first, second in ((1e308, -1e308), (0, 5e-324), (1, 1 + 2**-52)):
        _plot({"Loss": [(1, first), (2, second)]})
    assert "Loss: -1e+308 at step 2\ndrawn in units of 1e308\n" in capsys.readouterr().out
