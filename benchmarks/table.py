"""The rows that `make bench` prints, as docs/performance.md shows them."""

HEADING = "| What | Measured | Baseline | Result | Target | |\n|---|---|---|---|---|---|"


def print_ratio(what: str, measured: float, baseline: float, most: float, unit: str = "s") -> None:
    ratio = measured / baseline
    _print(what, measured, baseline, unit, f"{ratio:.2f}x", f"{most:g}x", ratio <= most)


def print_extra_seconds(what: str, measured: float, baseline: float, most: float) -> None:
    extra = measured - baseline
    _print(what, measured, baseline, "s", f"{extra:+.1f} s", f"+{most:g} s", extra <= most)


def print_megabytes(what: str, measured: float, baseline: float, most: float) -> None:
    result = f"{measured / baseline:.2f}x"
    _print(what, measured, baseline, "MB", result, f"{most:g} MB", measured <= most)


def _print(
    what: str, measured: float, baseline: float, unit: str, result: str, target: str, met: bool
) -> None:
    cells = [what, f"{measured:.3g} {unit}", f"{baseline:.3g} {unit}", result, target]
    print("| " + " | ".join([*cells, "met" if met else "missed"]) + " |", flush=True)
