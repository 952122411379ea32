"""The checkpoint that a run continues from, and the hosts that it needs for that."""

import contextlib
import math
from collections import Counter
from collections.abc import Mapping, Sequence

from orchestrator.errors import Failed
from orchestrator.frameworks import framework
from orchestrator.models.framework import Checkpoint
from orchestrator.models.run import RunRecord
from orchestrator.models.run_status import now
from orchestrator.node.checkpoints.holdings import Holdings
from orchestrator.runs import checkpoints
from orchestrator.util.durations import format_duration


class NoCheckpoint(Failed):
    """Going on would mean starting again from step 0."""


class CheckpointUnknown(Failed):
    """A host or a disk that may hold the checkpoint cannot be read, so the run has to wait."""


def choose(disks: checkpoints.Disks, record: RunRecord) -> Checkpoint | None:
    """The newest that these hosts can continue from. None if the first was not due yet."""
    if record.spec.launch.resumes_itself:
        return None
    if not record.spec.launch.reports_steps:
        raise NoCheckpoint("a command is run again only if its recipe has `resumes_itself: true`")
    return _Choice(checkpoints.holdings(disks, record), record).make()


def require_mounted(record: RunRecord, mount_points: Mapping[str, str]) -> None:
    for host, found in mount_points.items():
        if (known := record.cluster.mount_points.get(host, found)) != found:
            raise CheckpointUnknown(f"{known} is not mounted on {host}", "mount it")


def changed_world_size(saved: int, wanted: int) -> str:
    return f"the checkpoint is sharded for {saved} GPUs, and the trainer cannot load it on {wanted}"


def given_step(record: RunRecord) -> int | None:
    """That of another run's checkpoint, from which this one branches."""
    return framework(record.spec.framework).given_step(record.spec.launch.command)


def needs_whole(record: RunRecord, step: int, hosts: Sequence[str]) -> bool:
    """Whether each of these hosts must have all of the checkpoint, and not only its own shards."""
    trainer = framework(record.spec.framework)
    if trainer.loads_whole_checkpoint or record.spec.launch.needs_shared_disk:
        return True
    if record.spec.origin and step == record.spec.origin.step:
        return not record.spec.is_local
    could_write = [each for each in record.status.history if (each.resumed_from or 0) < step]
    # With another host every rank may move.
    writers = could_write[-1].hosts if could_write else record.cluster.hosts
    return not record.spec.is_local and set(writers) != set(hosts)


class _Choice:
    def __init__(self, held: Holdings, record: RunRecord) -> None:
        self._held, self._record, self._hosts = held, record, list(held.listings)
        self._rollback = record.status.rollback
        self._found = [
            each
            for each in held.checkpoints
            if self._rollback is None or each.step <= self._rollback.at_most
        ]

    def make(self) -> Checkpoint | None:
        self._require_disks()
        newest = next(filter(self._is_usable, reversed(self._found)), None)
        later = [each for each in self._found if newest is None or each.step > newest.step]
        for each in filter(None, [newest, *later]):
            if error := self._held.read_error(each.folder):
                raise CheckpointUnknown(
                    f"the checkpoint of step {each.step} cannot be read: {error}",
                    "repair that disk, or take an earlier one with clusterctl resume --from-step",
                )
        if newest is None:
            self._require_no_progress(later)
            return None
        spec = self._record.spec
        ranks = spec.launch.ranks or spec.nodes * spec.gpus_per_node
        if newest.world_size is not None and newest.world_size != ranks:
            raise NoCheckpoint(changed_world_size(newest.world_size, ranks))
        self._wait_if_worth_it(newest, later)
        return newest

    def _require_disks(self) -> None:
        cluster, listings = self._record.cluster, self._held.listings
        folder = self._record.spec.checkpoint_dir
        if not listings:
            raise CheckpointUnknown(f"no host can read {folder}", "repair or mount that disk")
        for host, listing in listings.items():
            require_mounted(self._record, {host: listing.mount_point})
            if checkpoints.is_foreign(host, listing, self._record):
                raise CheckpointUnknown(
                    f"{folder} on {host} holds another run's files", "move them away"
                )
        blind = [host for host, listing in listings.items() if not listing.exists]
        is_somewhere = cluster.mount_points or len(blind) < len(listings)
        if cluster.checkpoints_shared and blind and is_somewhere:
            raise CheckpointUnknown(f"{', '.join(blind)} cannot see {folder}", "mount it there")
        # A host that took no part in the last attempt cannot tell how far that got.
        last = self._record.cluster.hosts
        if last and self._absent(last) == list(last) and not self._record.is_in_users_hands:
            raise self._needed(last, "no other host can tell how far the run got")

    @property
    def _is_on_own_disks(self) -> bool:
        return not (self._record.cluster.checkpoints_shared or self._record.spec.is_local)

    def _absent(self, hosts: Sequence[str]) -> list[str]:
        """Those that are away, or back without the run's folder."""
        listings, record = self._held.listings, self._record
        return [
            host
            for host in (hosts if self._is_on_own_disks else [])
            if host not in listings
            or (
                not listings[host].exists
                and (host in record.cluster.mount_points or record.status.checkpoint_step)
            )
        ]

    def _needed(self, hosts: Sequence[str], why: str, or_else: str = "") -> CheckpointUnknown:
        folder = self._record.spec.checkpoint_dir
        names = [f"{folder} on {host}" if host in self._hosts else host for host in hosts]
        return CheckpointUnknown(
            f"{', '.join(names)} is needed, because {why}",
            f"bring it back, with its disk mounted{or_else}",
        )

    def _is_usable(self, checkpoint: Checkpoint) -> bool:
        record, held = self._record, self._held
        if checkpoint.flaw or not self._is_healthy_enough(checkpoint):
            return False
        if framework(record.spec.framework).node_module:
            return True  # the keeper brings each host what it lacks
        return not needs_whole(record, checkpoint.step, self._hosts) or all(
            checkpoint.step in [each.step for each in held.on([host]).complete]
            for host in self._hosts
        )

    def _is_healthy_enough(self, checkpoint: Checkpoint) -> bool:
        healthy, history = self._held.is_healthy(checkpoint), self._record.status.history
        if self._rollback:
            return healthy is not False or not self._rollback.healthy_only
        if checkpoint.step != self._record.progress.total_steps:
            return True
        # The last one is the run's result, with no later step to show that it is sound.
        follows_non_finite = bool(history and history[-1].non_finite_since is not None)
        return not follows_non_finite if healthy is None else healthy

    def _finished_step(self, later: Sequence[Checkpoint]) -> int | None:
        """The newest that is known to have been saved, whatever has become of it."""
        held, seen = self._held, self._record.status.checkpoint_step
        steps = [each.step for each in later if each.was_finished or held.manifest(each.folder)]
        # The trainer begins a save only once the one before is finished.
        steps += [each.step for each in later[:-1]]
        if seen is not None and (self._rollback is None or seen <= self._rollback.at_most):
            steps.append(seen)
        return max(steps, default=None)

    def _wait_if_worth_it(self, newest: Checkpoint, later: Sequence[Checkpoint]) -> None:
        """A host with a newer one is waited for as long as repeating those steps would take."""
        record, finished = self._record, self._finished_step(later)
        absent = self._absent(record.cluster.hosts)
        if not absent or finished is None or not record.status.history:
            return
        repeating = (finished - newest.step) * (record.progress.step_seconds or 0)
        waited = (now() - (record.status.history[-1].ended or now())).total_seconds()
        if repeating > max(waited, 0):
            raise self._needed(
                absent,
                f"step {finished} is not mirrored, and training to it again from step "
                f"{newest.step} would take {format_duration(repeating)}",
                f"; or clusterctl stop, and clusterctl resume --from-step {newest.step}",
            )

    def _require_no_progress(self, found: Sequence[Checkpoint]) -> None:
        """Raises unless a start from the beginning loses no save."""
        record, finished = self._record, self._finished_step(found)
        start, every = given_step(record) or 0, record.spec.launch.save_every
        first_due = (start // every + 1) * every if every else start + 1
        reached = record.progress.step or 0
        # Some trainers report a step before they save it.
        is_past = reached > first_due or (reached == first_due and not found)
        has_progress = finished is not None or is_past or any(c.step > first_due for c in found)
        # An attempt starts from nothing only once the hosts before it are known to hold nothing.
        history = record.status.history
        anew = max((n for n, each in enumerate(history) if each.resumed_from is None), default=0)
        ever = dict.fromkeys(host for each in history[anew:] for host in each.hosts)
        absent = self._absent([*ever] or record.cluster.hosts)
        # The shards of the checkpoint that it branches from are where its first attempt ran.
        may_be_there = has_progress or len(absent) == len(ever)
        if self._rollback and self._rollback.at_most < first_due:
            may_be_there = False  # no host can have an earlier one
        if absent and (may_be_there or found or start):
            raise self._needed(absent, "the other hosts hold no complete checkpoint")
        if self._rollback:
            step, reason = self._rollback.at_most, self._rollback.reason
            raise NoCheckpoint(f"{reason}, and no checkpoint up to step {step} is left")
        if has_progress:
            raise NoCheckpoint(self._why_none_is_usable(found, finished))

    def _why_none_is_usable(self, found: Sequence[Checkpoint], step: int | None) -> str:
        if step is None:
            reached = max([self._record.progress.step or 0, *(each.step for each in found)])
            return f"it reached step {reached}, and no checkpoint was saved to continue from"
        last = next((each for each in found if each.step == step), None)
        if last and not last.flaw and not self._is_healthy_enough(last):
            return f"the steps up to {step} were not finite, and no earlier checkpoint is left"
        if last and not last.flaw:
            return "each host has only its own shards, and this trainer loads all of them"
        where = self._record.spec.checkpoint_dir
        empty = [
            h
            for h, own in self._held.listings.items()
            if not last or last.folder not in own.folders
        ]
        if empty:
            where += f" on {', '.join(empty)}"
        if last:
            where += f" ({last.flaw})"
        return (
            f"the shards of step {step} are gone from {where}, and no other checkpoint is complete"
        )


def _require_any(held: Holdings, record: RunRecord) -> None:
    """With all hosts in view. Among the chosen ones, those left out would seem worth a wait."""
    limit = record.status.rollback.at_most if record.status.rollback else math.inf
    if not any(each.step <= limit for each in held.complete):
        with contextlib.suppress(CheckpointUnknown):
            _Choice(held, record).make()


def rank_hosts(disks: checkpoints.Disks, record: RunRecord) -> list[str]:
    """Best first: the run's own, then spares, then those that it has lost.

    A host comes first regardless if it has a part of the checkpoint that no better one has.
    For a run that is under way, raises NoCheckpoint if no choice of hosts could continue.
    """
    losses = Counter(host for each in record.status.history for host in each.lost_hosts)
    own_first = sorted(disks, key=lambda host: host not in record.cluster.hosts)
    ranked = sorted(own_first, key=losses.__getitem__)
    if not record.spec.launch.reports_steps:
        return ranked if record.cluster.checkpoints_shared else own_first
    held = checkpoints.holdings_in(checkpoints.listings_where_possible(disks, record), record)
    fit = [host for host in ranked if _has_its_disk(held, host, record)]

    def step_on(hosts: Sequence[str]) -> int | None:
        try:
            chosen = _Choice(held.on(hosts), record).make()
        except (NoCheckpoint, CheckpointUnknown):
            return None
        return chosen.step if chosen else 0

    if (best := step_on(fit)) is None:
        if not record.is_over and record.has_started:
            _require_any(held.on(fit), record)
        return sorted(own_first, key=lambda host: host not in fit)
    taken = fit
    for host in reversed(fit):
        without = [each for each in taken if each != host]
        if len(without) >= record.spec.nodes and step_on(without) == best:
            taken = without
    return sorted(ranked, key=lambda host: (host not in taken, host not in fit))


def _has_its_disk(held: Holdings, host: str, record: RunRecord) -> bool:
    listing, cluster = held.listings.get(host), record.cluster
    if (
        listing is None
        or cluster.mount_points.get(host, listing.mount_point) != listing.mount_point
    ):
        return False
    if listing.read_errors or checkpoints.is_foreign(host, listing, record):
        return False
    return listing.exists or not (cluster.checkpoints_shared and cluster.mount_points)
