"""Lengths of time, as people write and read them."""

import re

from orchestrator.errors import BadInput

_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


def parse_duration(text: str, flag: str) -> float:
    """Seconds, from 90, 90s, 5m or 1h30m."""
    part = r"([0-9]{1,9}(?:\.[0-9]{1,9})?)"
    compact = text.strip().lower()
    if not re.fullmatch(rf"{part}|({part}[smhd])+", compact):
        raise BadInput(f"{flag}: '{text}' is not a length of time", f"{flag} 90s, 5m or 1h30m")
    return sum(
        float(number) * _UNITS[unit] for number, unit in re.findall(rf"{part}([smhd]?)", compact)
    )


def format_duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h{minutes:02}m"
    return f"{minutes}m{seconds:02}s" if minutes else f"{seconds}s"
