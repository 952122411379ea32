"""Lays a line chart out for the `chart` macro in `base.html`."""

import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal

# The plot's margins and edges within the macro's picture, which is 260 high.
_LEFT, _RIGHT_MARGIN, _TOP, _BOTTOM = 60, 30, 12, 226
GRID_WIDTH = 480
Points = Sequence[tuple[float, float]]


@dataclass(frozen=True)
class Chart:
    title: str
    lines: Mapping[str, Points]
    x_ticks: Sequence[tuple[float, str]]
    y_ticks: Sequence[tuple[float, str]]
    # A level to reach, with its label.
    level: tuple[float, str] | None
    # Where something happened, with its label.
    marks: Sequence[tuple[float, str]]
    width: int


def unit_exponent(values: Iterable[float]) -> int:
    """The power of ten to draw in. It is 0 unless a range of the values might not fit a float."""
    largest = max(map(abs, values))
    if not largest or 1e-15 < largest < 1e15:
        return 0
    return max(math.floor(math.log10(largest)), sys.float_info.min_10_exp)


def _label(tick: float, exponent: int) -> str:
    """The outermost tick can lie beyond the largest float."""
    text = f"{tick:.6g}"
    return f"{Decimal(text).scaleb(exponent):g}" if exponent and tick else text


def round_ticks(low: float, high: float, whole: bool = False) -> list[float]:
    """About five round numbers that span the range."""
    # Ticks any closer together would round to the same float.
    span = max(high - low, abs(high) * 1e-9) if high > low else abs(high) or 1
    power = 10.0 ** math.floor(math.log10(span / 4))
    step = next(n * power for n in (1, 2, 5, 10) if n * power >= span / 5)
    step = max(step, 1) if whole else step
    first = math.floor(low / step)
    return [n * step for n in range(first, max(math.ceil(high / step), first + 1) + 1)]


def _padded(values: Sequence[float], margin: float) -> tuple[float, float]:
    """One value alone would lie on the plot's edge."""
    low, high = min(values), max(values)
    if low < high:
        return low, high
    return max(low - margin, 0) if low >= 0 else low - margin, high + margin


def thinned(points: Points, columns: int) -> Points:
    """The lowest and the highest of each column, so that no spike is lost."""
    if len(points) <= 2 * columns:
        return points
    size, kept = math.ceil(len(points) / columns), {points[0], points[-1]}
    for start in range(0, len(points), size):
        column = points[start : start + size]
        kept |= {min(column, key=lambda point: point[1]), max(column, key=lambda point: point[1])}
    return sorted(kept)


def line_chart(
    title: str,
    series: Mapping[str, Points],
    x_labels: Mapping[float, str] | None = None,
    level: tuple[float, str] | None = None,
    from_zero: bool = False,
    marks: Mapping[float, str] | None = None,
    width: int = 720,
) -> Chart | None:
    """None when there is no finite value to draw."""
    finite = {name: [p for p in points if math.isfinite(p[1])] for name, points in series.items()}
    everything = [point for points in finite.values() for point in points]
    if not everything:
        return None
    xs = [x for x, _ in everything]
    ys = [*(y for _, y in everything), *([level[0]] if level else []), *([0] if from_zero else [])]
    x_labels = x_labels or {x: f"{x:,.0f}" for x in round_ticks(*_padded(xs, 1), whole=True)}
    exponent = unit_exponent(ys)
    unit = 10.0**exponent
    y_ticks = round_ticks(*_padded([y / unit for y in ys], abs(ys[0] / unit) / 10 or 1))
    x_low, x_high = min(*xs, *x_labels), max(*xs, *x_labels)

    def across(x: float) -> float:
        return round(
            _LEFT + (x - x_low) / (x_high - x_low or 1) * (width - _RIGHT_MARGIN - _LEFT), 1
        )

    def up(y: float) -> float:
        return round(_BOTTOM - (y - y_ticks[0]) / (y_ticks[-1] - y_ticks[0]) * (_BOTTOM - _TOP), 1)

    return Chart(
        title,
        {
            name: [(across(x), up(y / unit)) for x, y in thinned(points, width)]
            for name, points in finite.items()
        },
        [(across(x), label) for x, label in x_labels.items()],
        [(up(y), _label(y, exponent)) for y in y_ticks],
        (up(level[0] / unit), level[1]) if level else None,
        [(across(x), label) for x, label in (marks or {}).items() if x_low <= x <= x_high],
        width,
    )
