"""Which checkpoints are kept."""

from __future__ import annotations

from ..trainers.records import Checkpoint
from .holdings import Holdings


def outdated(held: Holdings, keep: int, mirrors: bool) -> list[Checkpoint]:
    """Nothing from the newest complete one on, since the trainer may be writing there."""
    if not keep or not held.complete:
        return []
    linked = {folder for listing in held.listings.values() for folder in listing.linked}
    kept = [*held.complete[-keep:], *_fallbacks(held, mirrors), *_best(held)]
    return [
        each
        for each in held.checkpoints
        if each.step < held.complete[-1].step
        and each not in kept
        and each.folder not in linked
        and not held.read_error(each.folder)
    ]


def _fallbacks(held: Holdings, mirrors: bool) -> list[Checkpoint]:
    """What a run goes back to when its loss turns non-finite, or a host is lost, or both."""
    healthy = [each for each in held.complete if held.is_healthy(each)]
    maybe_healthy = [each for each in held.complete if held.is_healthy(each) is not False]
    kept = healthy[-1:] + maybe_healthy[-1:]
    if mirrors:
        for candidates in (healthy, held.complete):
            kept += [each for each in candidates if held.is_mirrored(each)][-1:]
    return kept


def _best(held: Holdings) -> list[Checkpoint]:
    """Of equal scores, the newest."""
    scored = []
    for each in held.complete:
        manifest = held.manifest(each.folder)
        if manifest and manifest.validation is not None and manifest.healthy is not False:
            scored.append((manifest.validation, each))
    return [each for _, each in sorted(scored, key=lambda pair: pair[0])[-1:]]


def safe_step(held: Holdings, mirrors: bool) -> int:
    """That of the newest checkpoint which is complete, healthy and safely stored."""
    safe = (c for c in held.complete if held.is_healthy(c) and (held.is_mirrored(c) or not mirrors))
    return max((each.step for each in safe), default=-1)
