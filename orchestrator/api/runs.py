"""Submitting and finding runs, which this machine or its controller keeps."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from typing_extensions import Unpack

from orchestrator.api import remote_runs
from orchestrator.api.arguments import adopting
from orchestrator.api.plans import SubmitOptions, submission
from orchestrator.api.remote_runs import RemoteRun
from orchestrator.api.run import Run as Run
from orchestrator.commands import follow, stop
from orchestrator.commands import submit as submit_command
from orchestrator.commands.checkpoints import CheckpointInfo as CheckpointInfo
from orchestrator.commands.follow import Follower
from orchestrator.controller import fleet as controller_fleet
from orchestrator.controller import session, transfer
from orchestrator.errors import BadInput
from orchestrator.models.run import RunRecord, user_name
from orchestrator.runs import queue, supervisor_process
from orchestrator.store.controller import load_link
from orchestrator.store.runs import RunStore, all_runs, find_run, run_names


@adopting
def submit(
    recipe: str | Path, overrides: Sequence[str] = (), **options: Unpack[SubmitOptions]
) -> Run:
    """Stores the run, starts its supervisor, and returns at once."""
    return _submit(recipe, overrides, None, options)[0]


@adopting
def sweep(
    recipe: str | Path,
    overrides: Sequence[str] = (),
    *,
    sweep: Sequence[str],
    **options: Unpack[SubmitOptions],
) -> list[Run]:
    """A run for each combination of `sweep`, whose entries are KEY=A,B. All are checked first."""
    return _submit(recipe, overrides, sweep, options)


def _submit(
    recipe: str | Path, overrides: Sequence[str], swept: Sequence[str] | None, given: SubmitOptions
) -> list[Run]:
    wanted = submission(recipe, overrides, given)
    link = None if wanted.local else load_link()
    link = link and controller_fleet.refresh(link)
    batch = submit_command.prepare(wanted, swept)
    if link is None:
        return _store(batch)
    # A run of this machine would hide it.
    if taken := [name for name in batch.specs if RunStore(name).exists()]:
        raise BadInput(f"there is a run named {taken[0]} already", "choose another --name")
    uploaded = replace(batch, specs=transfer.with_uploads(link, batch.specs))
    return remote_runs.fetch(link, _store, uploaded)


def _store(batch: submit_command.Batch) -> list[Run]:
    return list(map(Run, submit_command.submit(batch)))


def _on_each_machine(
    found: Sequence[Run], function: Callable[..., list[RunRecord]], *arguments: object
) -> list[RunRecord]:
    here = [run for run in found if not run.is_remote]
    records = dict(zip(here, function(here, *arguments) if here else [], strict=True))
    if there := [run for run in found if isinstance(run, RemoteRun)]:
        records |= zip(there, remote_runs.apply(there, function, *arguments), strict=True)
    return [records[run] for run in found]


def _records(found: Sequence[Run]) -> list[RunRecord]:
    return queue.with_places(run._own(supervisor_process.current(run._store)) for run in found)


def records_of(found: Sequence[Run]) -> list[RunRecord]:
    """As each one's `record`, with one look at the queue for all."""
    return _on_each_machine(found, _records)


def _follow(found: Sequence[Run], is_done: Callable[[RunRecord], bool]) -> list[RunRecord]:
    follow.several([run._store for run in found], is_done)
    return _records(found)


def follow_all(found: Sequence[Run], *, detach: bool) -> list[RunRecord]:
    """Logs each change of state, until all have ended; with `detach`, are submitted or queued."""
    is_done = follow.is_sent if detach else follow.has_ended
    return remote_runs.patiently(lambda: _on_each_machine(found, _follow, is_done))


def _stop(found: Sequence[Run], force: bool) -> list[RunRecord]:
    for run in found:
        run._own(run._store.read())
    return stop.stop([run._store for run in found], force=force)


def stop_all(found: Sequence[Run], *, force: bool) -> list[RunRecord]:
    return _on_each_machine(found, _stop, force)


def _find(name: str | None) -> list[Run]:
    return [Run(Follower(find_run(name)))]


def _get(name: str | None) -> Run:
    link = load_link() if name is None else session.link_for(name)
    if link is None:
        return _find(name)[0]
    if name is not None or not run_names():
        return remote_runs.fetch(link, _find, name)[0]
    newest = _find(None)
    if session.call(link, run_names):
        newest += remote_runs.fetch(link, _find, None)
    return max(newest, key=lambda run: (_owner(run) == user_name(), run.created))


def _owner(run: Run) -> str:
    return run.record(adopt=False).spec.owner


@adopting
def get(name: str | None = None) -> Run:
    """With no name, this user's newest run."""
    return _get(name)


@adopting
def named(names: Sequence[str]) -> list[Run]:
    return [_get(name) for name in dict.fromkeys(names)] or [_get(None)]


def _last_started(owner: str) -> str | None:
    started = [each for each in all_runs() if each.has_started and each.spec.owner == owner]
    return started[-1].name if started else None


def to_resume(name: str | None) -> Run:
    """With no name, the newest that has something to continue."""
    newest = get(name)
    if name is not None:
        return newest
    last = session.call(session.link_for(newest.name), _last_started, _owner(newest))
    return _get(last) if last else newest


def _all() -> list[Run]:
    return [Run(Follower(RunStore(record.name))) for record in all_runs()]


@adopting
def runs() -> list[Run]:
    """Newest first."""
    found = _all()
    if link := load_link():
        found += remote_runs.fetch(link, _all)
    return sorted(found, key=lambda run: run.created, reverse=True)
