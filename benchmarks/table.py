"""The rows that `make bench` prints, as docs/performance.md shows them."""

import contextlib
from collections.abc import Iterator

_missed: list[str] = []


@contextlib.contextmanager
def table() -> Iterator[None]:
    """Exits with 1 after the last row, if any missed its target."""
    _missed.clear()
    print("| What | Measured | Baseline | Result | Target | |\n|---|---|---|---|---|---|")
    yield
    if _missed:
        raise SystemExit(f"missed: {'; '.join(_missed)}")


def print_ratio(what: str, measured: float, baseline: float, most: float, unit: str = "s") -> None:
    ratio = measured / baseline
    _print(what, measured, baseline, unit, f"{ratio:.2f}x", f"{most:g}x", ratio <= most)


def print_extra_seconds(what: str, measured: float, baseline: float, most: float) -> None:
    extra = measured - baseline
    _print(what, measured, baseline, "s", f"{extra:+.1f} s", f"+{most:g} s", extra <= most)


def print_seconds(what: str, measured: float, most: float) -> None:
    _print(what, measured, None, "s", "", f"{most:g} s", measured <= most)


def print_megabytes(what: str, measured: float, baseline: float, most: float) -> None:
    result = f"{measured / baseline:.2f}x"
    _print(what, measured, baseline, "MB", result, f"{most:g} MB", measured <= most)


def _print(
    what: str,
    measured: float,
    baseline: float | None,
    unit: str,
    result: str,
    target: str,
    met: bool,
) -> None:
    beside = "" if baseline is None else f"{baseline:.3g} {unit}"
    cells = [what, f"{measured:.3g} {unit}", beside, result, target]
    print("| " + " | ".join([*cells, "met" if met else "missed"]) + " |", flush=True)
    if not met:
        _missed.append(what)
