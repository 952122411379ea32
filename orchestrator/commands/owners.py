"""Keeps people who share a fleet from ending each other's runs by accident."""

from collections.abc import Iterable

from orchestrator.errors import BadInput, Problem
from orchestrator.models.run import RunRecord, user_name


def require_own(records: Iterable[RunRecord], *, force: bool) -> None:
    BadInput.raise_any(
        Problem(f"{each.name} belongs to {each.spec.owner}", "ask them, or give --force")
        for each in records
        if each.spec.owner != user_name() and not force
    )
