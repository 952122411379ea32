"""What a run's ranks are doing: their stacks in groups, and which of them stand out."""

from itertools import groupby
from typing import Literal

from pydantic import BaseModel

from orchestrator.util.text import few

_STATES = {"stopped": "stopped", "stuck": "stuck in the kernel"}


def describe_state(state: str, kernel_function: str) -> str:
    if kernel_function:
        return f"{_STATES[state]} ({kernel_function})"
    return _STATES[state]


def name_ranks(ranks: list[int]) -> str:
    """As in "rank 3" and "ranks 0-2, 5"."""
    spans = []
    for _, pairs in groupby(enumerate(sorted(ranks)), lambda pair: pair[1] - pair[0]):
        first, *rest = (rank for _, rank in pairs)
        spans.append(f"{first}-{rest[-1]}" if rest else str(first))
    return f"{'rank' if len(ranks) == 1 else 'ranks'} {', '.join(spans)}"


class StackGroup(BaseModel):
    """Ranks that are at the same place, and in the same state."""

    ranks: list[int]
    hosts: list[str]
    # Innermost frame first. Empty if it could not be read.
    stack: list[str]
    odd: bool = False
    state: Literal["stopped", "stuck"] | None = None
    kernel_function: str = ""
    # MASTER_ADDR:MASTER_PORT. A job may have several worker groups, each with its own rank 0.
    world: str = ""

    @property
    def who(self) -> str:
        return f"{name_ranks(self.ranks)} on {few(self.hosts)}"

    @property
    def condition(self) -> str:
        if self.state:
            return describe_state(self.state, self.kernel_function)
        return f"in {self.stack[0]}" if self.stack else "unread"


class Stacks(BaseModel):
    # The odd ones first.
    groups: list[StackGroup] = []
    # Processes that are stopped or stuck and are not known to be ranks, a phrase each.
    halted: list[str] = []
    # What could not be read, each with its fix.
    problems: list[str] = []

    def verdict(self) -> str:
        """One phrase, for an event."""
        if odd := [group for group in self.groups if group.odd]:
            return self._name_odd([group for group in odd if group.world == odd[0].world])
        if self.halted:
            return self.halted[0]
        known = [group for group in self.groups if group.stack or group.state]
        if not known:
            cause = self.problems[0].partition("; ")[0] if self.problems else "no rank was found"
            return f"no stack could be read: {cause}"
        count = sum(len(group.ranks) for group in known)
        if count == 1:
            phrase = f"{known[0].who} is {known[0].condition}"
        elif len(known) == 1:
            phrase = f"no rank stands out: all {count} are {known[0].condition}"
        else:
            phrase = f"no rank stands out: {count} ranks are at {len(known)} places"
        if self.problems:
            phrase += f", but {self.problems[0].partition('; ')[0]}"
        return phrase

    def _name_odd(self, odd: list[StackGroup]) -> str:
        ranks = [rank for group in odd for rank in group.ranks]
        hosts = list(dict.fromkeys(host for group in odd for host in group.hosts))
        peers = [group for group in self.groups if group.world == odd[0].world and not group.odd]
        others = sum(
            len(group.ranks) for group in peers if group.stack or group.state or odd[0].state
        )
        verb, subject = ("differs", "it is") if len(ranks) == 1 else ("differ", "they are")
        rest = "the other one" if others == 1 else f"the other {others}"
        phrase = f"{name_ranks(ranks)} on {few(hosts)} {verb} from {rest}"
        if len({group.condition for group in odd}) > 1:
            return phrase
        return f"{phrase}: {subject} {odd[0].condition}"

    def text(self) -> str:
        parts = [self.verdict()]
        has_worlds = len({group.world for group in self.groups}) > 1
        for group in self.groups:
            heading = group.who
            if has_worlds:
                heading += f", of the worker group at {group.world or 'no address'}"
            if group.state:
                heading += f", {group.condition}"
            if group.odd:
                heading += " (odd)"
            frames = group.stack or ["its stack could not be read"]
            parts.append("\n    ".join([f"{heading}:", *frames]))
        notes = [f"also: {each}" for each in self.halted if each != parts[0]]
        notes += [f"problem: {each}" for each in self.problems]
        if notes:
            parts.append("\n".join(notes))
        return "\n\n".join(parts)
