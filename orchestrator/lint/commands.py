"""Mistakes in a task's commands: the shell, mpirun, rccl-tests and Ray."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from orchestrator.lint.task import TaskView
from orchestrator.lint.violation import Replace, Violation
from orchestrator.node.variables import RCCL_PREFIXES

# The rest of one shell command, over continued lines.
_REST = r"(?:[^\n;&|\\]|\\[\s\S]){0,4000}"
_ONLY_FIRST_NODE = (
    r"""DSTACK_NODE_RANK\}?"? +(?:==?|-eq) +"?0"? *\]\]?;?\s*then"""
    r"((?:(?!\belse\b|\bfi\b)[\s\S]){0,20000})"
)
_FETCHES = (
    r"data_preprocess|transformers\.pipeline|from_pretrained|snapshot_download"
    r"|\b(?:hf|huggingface-cli) download"
)


class _Rule(NamedTuple):
    name: str
    # Its group `at`, or else its whole match, marks the line.
    pattern: str
    message: str
    fix: str
    # Found anywhere in the task, this makes the rule idle.
    unless: str = ""
    needs_peers: bool = False
    replacement: str = ""


_RULES = (
    _Rule(
        "apt-update",
        r"apt(?:-get)? install",
        "most images have no package lists, so this install fails",
        "run apt-get update first",
        unless=r"apt(-get)? (-\S+ )*update",
    ),
    _Rule(
        "unpinned-source",
        r"git clone",
        "this clones whatever the branch holds on the day",
        "check out a commit",
        unless=r"git (-C \S+ )?(checkout|reset|switch)|git clone.* (-b|--branch)",
    ),
    _Rule(
        "unchecked-results",
        rf"all_reduce_perf{_REST}?\s(?P<at>-c 0)\b",
        "-c 0 turns result checking off, yet the run still prints OK",
        "use -c 1",
        replacement="-c 1",
    ),
    _Rule(
        "no-verdict",
        r"all_reduce_perf +-",
        "all_reduce_perf exits with 0 however slow the fabric is",
        "judge its output with clusterctl rccl-check --from-log",
        unless=r"rccl-check",
    ),
    _Rule(
        "fixed-interface",
        r"btl_tcp_if_include +(?P<at>[A-Za-z][\w.]*)",
        "this interface name holds for one kind of host only, and RCCL does not read it",
        "give MPI a subnet, and set NCCL_SOCKET_IFNAME",
    ),
    _Rule(
        "build-race",
        r"(?m)^ *(?P<at>make)\b",
        "every node builds, and mpirun does not wait for the others to finish",
        "use an image with the program built in, or clusterctl rccl-check",
        unless=r"\A(?![\s\S]*mpirun)",
        needs_peers=True,
    ),
    _Rule(
        "ray-block",
        rf"(?P<at>ray start)(?!{_REST}--block)",
        "without --block the task lives only for as long as Ray happens to hold its terminal",
        "add --block to each `ray start`",
        unless=r"ray job submit|sleep inf|tail -f",
    ),
    _Rule(
        "ray-token",
        r"ray start",
        "from Ray 2.61, `ray start` exits unless it has a token",
        "set RAY_AUTH_TOKEN=${{ secrets.NAME }}",
        unless=r"RAY_AUTH_(TOKEN|MODE)",
    ),
)


def check(task: TaskView) -> Iterator[Violation]:
    everything = "\n".join([task.script, *(each.name for each in task.variables)])
    for rule in _RULES:
        if (rule.needs_peers and task.nodes < 2) or (
            rule.unless and re.search(rule.unless, everything)
        ):
            continue
        for place, match in task.find(rule.pattern):
            at = "at" if "at" in match.groupdict() else 0
            near = match[at]
            edit = Replace(near, rule.replacement) if rule.replacement else None
            if rule.name == "apt-update" and match.start() == 0:
                edit = Replace(near, f"apt-get update && {near}")
            yield Violation(
                rule.name, "warning", place, rule.message, rule.fix, near, edit, match.start(at)
            )
    yield from _unchecked_blocks(task)
    if task.nodes > 1:
        yield from _lost_variables(task)
        yield from _first_node_only(task)


def _unchecked_blocks(task: TaskView) -> Iterator[Violation]:
    for place, text in task.commands:
        lines = [line.strip() for line in text.replace("\\\n", " ").splitlines() if line.strip()]
        plain = [
            not re.match(r"(if|then|else|elif|fi|do|done|for|while)\b|.*(&&|\|\||\|)$", line)
            for line in lines
        ]
        follow_each_other = any(a and b for a, b in pairwise(plain))
        if follow_each_other and not re.search(r"\bset -\w*e", task.script):
            message = "a line that fails inside this block does not stop the task"
            yield Violation(
                "unchecked-block", "warning", place, message, "start the block with set -e"
            )


def _lost_variables(task: TaskView) -> Iterator[Violation]:
    for place, match in task.find(rf"\bmpirun\b{_REST}"):
        passed = set(re.findall(r"-x\s+(\w+)", match[0]))
        for_ranks = (
            each.name
            for each in task.variables
            if each.name.startswith((*RCCL_PREFIXES, "LD_PRELOAD"))
        )
        if lost := sorted(set(for_ranks) - passed):
            message = f"ranks on other nodes do not get {', '.join(lost)}"
            yield Violation(
                "mpirun-env",
                "warning",
                place,
                message,
                f"add -x {' -x '.join(lost)}",
                "mpirun",
                offset=match.start(),
            )


def _first_node_only(task: TaskView) -> Iterator[Violation]:
    for place, branch in task.find(_ONLY_FIRST_NODE):
        fetch = re.search(_FETCHES, branch[1])
        if fetch is None:
            continue
        message = "only node 0 gets the data or the model, and the job can read them on any node"
        yield Violation(
            "first-node-only",
            "warning",
            place,
            message,
            "fetch them on every node, into a volume",
            fetch[0],
            offset=branch.start(1) + fetch.start(),
        )
        if "ray start" in branch[1] and "startup_order" not in task.config:
            message = "the workers try to join Ray while the head is still downloading"
            yield Violation(
                "ray-start-order",
                "warning",
                place,
                message,
                "start Ray first, or let the workers wait for its port",
                "ray start",
                offset=branch.start(1) + branch[1].index("ray start"),
            )
