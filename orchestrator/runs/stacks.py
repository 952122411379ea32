"""Gathers the stacks of a run's ranks from its hosts, groups them, and finds the odd ones."""

from collections.abc import Mapping
from typing import NamedTuple

from orchestrator.clients.processes import is_alive
from orchestrator.clients.ssh.remote_call import Caller
from orchestrator.models.run import RunRecord
from orchestrator.models.stacks import StackGroup, Stacks, describe_state, name_ranks
from orchestrator.node.host.stacks import HostStacks, Process, dump_stacks
from orchestrator.util import parallel
from orchestrator.util.parallel import Failures
from orchestrator.util.text import few

# A little more than the limits within `dump_stacks` add up to.
_SECONDS = 27


class _Rank(NamedTuple):
    number: int
    host: str
    process: Process


def collect(
    record: RunRecord, callers: Mapping[str, Caller], unreachable: Failures | None = None
) -> Stacks:
    """Whatever goes wrong is in `problems`. `unreachable` says why a host has no caller."""
    tasks, root = [], None
    failures = {name: f"{error}; {error.hint}" for name, error in (unreachable or {}).items()}
    if record.spec.fleet:
        tasks = record.slot.training_tasks
        callers = {name: each for name, each in callers.items() if name in record.cluster.hosts}
        for name in record.cluster.hosts:
            if name not in callers:
                failures.setdefault(name, "there is no connection to it; check the host")
    elif record.cluster.ray_daemon and is_alive(record.cluster.ray_daemon):
        root = record.cluster.ray_daemon.pid
    else:
        return Stacks(problems=["the local Ray node is not running; see `clusterctl status`"])
    answers, errors = parallel.try_each(
        callers, lambda each: each.call(dump_stacks, tasks, root), _SECONDS
    )
    failures |= {name: f"{error}; {error.hint}" for name, error in errors.items()}
    stacks = compare(answers)
    stacks.problems[:0] = [f"{name} did not answer: {why}" for name, why in failures.items()]
    return stacks


def compare(answers: Mapping[str, HostStacks]) -> Stacks:
    found = [(host, each) for host, answer in answers.items() for each in answer.processes]
    ranks = [_Rank(each.rank, host, each) for host, each in found if each.rank is not None]
    # A node's main process stands for it only in a job that has no ranks at all.
    ranks = sorted([r for r in ranks if not r.process.is_main] or ranks, key=lambda r: r.number)
    worlds: dict[str, list[_Rank]] = {}
    for rank in ranks:
        worlds.setdefault(rank.process.world, []).append(rank)
    groups = [group for members in worlds.values() for group in _groups(members)]
    groups.sort(key=lambda group: (not group.odd, not group.state, len(group.ranks)))
    shown = {(rank.host, rank.process.pid) for rank in ranks}
    halted = [
        f"process {each.pid} ({each.name}) on {host} is "
        + describe_state(each.state, each.kernel_function)
        for host, each in found
        if each.state and (host, each.pid) not in shown
    ]
    problems = _host_problems(answers, ranks)
    problems += [problem for members in worlds.values() for problem in _rank_problems(members)]
    return Stacks(groups=groups, halted=halted, problems=problems)


def _groups(world: list[_Rank]) -> list[StackGroup]:
    groups: dict[tuple[str, ...], StackGroup] = {}
    for number, host, process in world:
        new = StackGroup(
            ranks=[],
            hosts=[],
            stack=process.stack,
            state=process.state or None,
            kernel_function=process.kernel_function,
            world=process.world,
        )
        group = groups.setdefault((process.state, process.kernel_function, *process.stack), new)
        group.ranks.append(number)
        if host not in group.hosts:
            group.hosts.append(host)
    for group in _odd_ones(list(groups.values()), max(len(world), _size(world))):
        group.odd = True
    return list(groups.values())


def _size(world: list[_Rank]) -> int:
    return max(rank.process.world_size for rank in world)


def _odd_ones(groups: list[StackGroup], size: int) -> list[StackGroup]:
    """`size` counts the ranks that were not read too, since those might side with any group."""

    def count(chosen: list[StackGroup]) -> int:
        return sum(len(group.ranks) for group in chosen)

    stopped = [group for group in groups if group.state == "stopped"]
    if 0 < count(stopped) < count(groups):
        return stopped
    # Where most ranks wait in the kernel, they may be waiting for one that does not.
    stuck = [group for group in groups if group.state == "stuck"]
    if 0 < 2 * count(stuck) <= count(groups):
        return stuck
    known = [group for group in groups if group.stack or group.state]
    for usual in known:
        if 2 * len(usual.ranks) > size:
            return [group for group in known if group is not usual]
    return []


def _host_problems(answers: Mapping[str, HostStacks], ranks: list[_Rank]) -> list[str]:
    problems = [f"{host}: {answer.problem}" for host, answer in answers.items() if answer.problem]
    if lacking := [host for host, answer in answers.items() if answer.lacks_py_spy]:
        problems.append(
            f"there is no py-spy on {few(lacking)}; run `sudo pip install py-spy` there, which "
            "also serves a job that is running, or add it to the image"
        )
    used = {rank.host for rank in ranks}
    if idle := [host for host, each in answers.items() if host not in used and not each.problem]:
        problems.append(
            f"no process on {few(idle)} has a RANK; `clusterctl logs` shows whether its workers "
            "have yet to start or have ended"
        )
    if ranks and ranks[0].process.is_main:
        problems.append("no process has a RANK; each node's main process is shown in its place")
    return problems


def _rank_problems(world: list[_Rank]) -> list[str]:
    unread: dict[tuple[str, str], list[int]] = {}
    for number, host, process in world:
        if process.problem:
            unread.setdefault((host, process.problem), []).append(number)
    problems = []
    for (host, cause), numbers in unread.items():
        problem = f"{name_ranks(numbers)} on {host} could not be read: {cause}"
        if "permission" in cause.lower():
            problem += "; py-spy needs SYS_PTRACE, or `sudo sysctl kernel.yama.ptrace_scope=0`"
        problems.append(problem)
    if missing := sorted(set(range(_size(world))) - {rank.number for rank in world}):
        problems.append(f"{name_ranks(missing)} of {_size(world)} could not be found")
    return problems
