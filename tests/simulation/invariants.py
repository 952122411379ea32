"""What must hold under any faults. It is judged from the fake disks and jobs alone."""

import math
import re
import zipfile
from dataclasses import dataclass

from tests.fake.jobs import checkpoint_files


@dataclass(eq=False)
class Save:
    job: object
    step: int
    weights: float
    is_corrupt: bool = False

    @property
    def is_sound(self):
        return math.isfinite(self.weights) and not self.is_corrupt


class Invariants:
    """The fake trainers report to this."""

    def __init__(self, world, folder, steps):
        self.world, self.clock, self.folder, self.steps = world, world.clock, folder, steps
        # Every finished save, and those that the present weights descend from.
        self.saves, self._line = [], []
        self._excused, self._killed_at_slow_step = set(), set()
        # As the last trainer left things: each save's hosts by file, and the dstack runs so far.
        self._left, self._runs_then = {}, 0
        self._last = self._cut_short = None
        self.had_read_errors = False

    def excuse(self, trainer):
        """It is no longer healthy, so it may be killed."""
        self._excused.add(trainer)

    def _root(self, host):
        disk = "" if self.folder.startswith("/shared/") else f"hosts/{host.name}"
        return self.world.folder / disk / self.folder.lstrip("/")

    def _copies(self, save, hidden=False):
        """For each of its files, where it is with the right content."""
        folder = f"global_step_{save.step}"
        names = [
            str(f).partition(f"{folder}/")[2] for f in checkpoint_files(save.job.hosts, folder)
        ]
        content = f"{save.weights} {self.world.jobs.index(save.job)}".encode()
        found = {name: [] for name in names}
        for host in self.world.hosts.values():
            root = self._root(host)
            for place in [root / folder, *(root.glob(f".*{folder}-*") if hidden else [])]:
                for name in names:
                    if (place / name).exists() and _content(place / name) == content:
                        found[name].append((host, place / name))
        return found

    def corrupt(self, save):
        save.is_corrupt = True
        for _, path in next(iter(self._copies(save).values())):
            path.write_bytes(bytes(30) + path.read_bytes()[30:])

    def on_save(self, job, step, weights):
        self.saves.append(save := Save(job, step, weights))
        self._line.append(save)

    def on_start(self, job, step):
        others = [each for each in self.world.jobs if each.is_trainer and each is not job]
        assert not any(each.is_alive for each in others), "two trainers"
        assert step or not self.saves, "a start from step 0 after progress"
        # Every cluster since may have had to give up what its hosts could not see.
        hosts = set(job.hosts).intersection(
            *({c.host for c in run.containers} for run in self.world.dstack.runs[self._runs_then :])
        )
        best = self._best(self._left, hosts)
        assert step >= best, f"it continues from step {step}, though step {best} could be resumed"
        self._line = [each for each in self._line if each.step <= step]
        self._require_partial_removed(job, hosts)
        self.require_furthest_kept()

    @staticmethod
    def _best(copies, hosts):
        return max(
            (
                save.step
                for save, files in copies.items()
                if save.is_sound and all(hosts & {h for h, _ in own} for own in files.values())
            ),
            default=0,
        )

    def _require_partial_removed(self, job, hosts):
        if self._cut_short and hosts == set(self._last.hosts) and not self.had_read_errors:
            for host in job.hosts:
                torn = [
                    f for f in self._root(host).rglob("*.pt") if f.stat().st_ino == self._cut_short
                ]
                assert not [f for f in torn if f.stat().st_size == 2], (
                    "a partial save fills the disk"
                )

    def on_end(self, job):
        self._left = {save: self._copies(save) for save in self._line}
        self._runs_then, self._last = len(self.world.dstack.runs), job
        self._cut_short = job.writing and job.writing.exists() and job.writing.stat().st_ino
        if job.status in ("failed", "succeeded") or job in self._excused:
            return
        if not math.isfinite(job.weights):
            return
        step = job.step + 1
        is_first_alarm = step in self.world.script.slow_steps and not self._killed_at_slow_step
        assert is_first_alarm, f"a healthy job was killed after step {job.step}"
        self._killed_at_slow_step.add(step)

    def require_furthest_kept(self):
        finite = [each for each in self.saves if math.isfinite(each.weights)]
        furthest = max(reversed(finite), key=lambda each: each.step, default=None)
        if furthest and furthest.is_sound:
            copies = self._copies(furthest, hidden=True)
            assert all(copies.values()), f"the checkpoint of step {furthest.step} is lost"

    def require_right_end(self, record, lost):
        self.require_furthest_kept()
        held = [each.name for each in self.world.containers() if each.host is not lost]
        assert not held, f"GPUs are still held by {held}"
        if record["state"] == "succeeded":
            last = self._line[-1]
            assert (last.step, last.weights) == (self.steps, self.steps), "a false success"
        else:
            assert record["state"] == "failed"
            assert self._may_fail(record["reason"], lost), f"a needless failure: {record['reason']}"

    def _may_fail(self, reason, lost):
        script = self.world.script
        hosts = set(self.world.hosts.values()) - {lost}
        best = self._best({save: self._copies(save) for save in self._line}, hosts)
        if "exited without an error" in reason:
            return script.ends_after is not None
        if "GPU ran out of memory" in reason:
            # Until two steps have followed it, nothing shows that the error was caught.
            _, error, later = self._last.log.rpartition("HIP out of memory")
            return bool(error) and later.count("\nstep:") < 2
        if "gone back once" in reason:
            return sum(not math.isfinite(job.weights) for job in self.world.jobs) > 1
        if "were not finite" in reason or "could not load" in reason:
            return not best
        if re.search("no healthy cluster.* is needed", reason):
            return lost is not None and not best
        return False


def _content(path):
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.read("weights")
    except zipfile.BadZipFile:
        return None
