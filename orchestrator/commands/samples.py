"""`samples`: what the model answered, from the hosts on which the trainer wrote it."""

import contextlib
from collections.abc import Iterator

from orchestrator.errors import BadInput
from orchestrator.models.run import RunRecord
from orchestrator.node.host import samples as files
from orchestrator.node.host.samples import Sample as Sample
from orchestrator.runs import machines
from orchestrator.util import parallel


class _Reader:
    def __init__(self, record: RunRecord, hosts: machines.Machines) -> None:
        kept = f"{record.spec.checkpoint_dir}/{files.SAMPLES}"
        self._hosts, self._folders = hosts, [str(record.spec.launch.rollouts_dir), kept]
        listed = parallel.on_each(
            hosts, lambda each: each.disk().call(files.steps_with_samples, self._folders)
        )
        written = [(time, step, host) for host, own in listed.items() for step, time in own.items()]
        # A step that was repeated keeps its last answers.
        self._holders = {step: host for _, step, host in sorted(written)}
        reached = record.progress.step or 0
        self.steps = sorted(step for step in self._holders if step <= reached)

    def read(self, step: int) -> list[Sample]:
        disk = self._hosts[self._holders[step]].disk()
        return disk.call(files.read_samples, self._folders, step)


@contextlib.contextmanager
def _reader(record: RunRecord) -> Iterator[_Reader]:
    with machines.of_run(record) as hosts:
        yield _Reader(record, hosts)


def of_step(record: RunRecord, step: int | None) -> list[Sample]:
    """Best first. With no step, the last that has any."""
    if record.spec.launch.rollouts_dir is None:
        raise BadInput(
            f"{record.name} keeps no samples",
            "verl's runs keep them, unless trainer.rollout_data_dir=null is given",
        )
    with _reader(record) as reader:
        if step is None or not reader.steps:
            return next(filter(None, map(reader.read, reversed(reader.steps))), [])
        if step not in reader.steps:
            nearest = min(reader.steps, key=lambda each: abs(each - step))
            raise BadInput(f"{record.name} has no samples of step {step}", f"--step {nearest}")
        return reader.read(step)


def of_first_and_last(record: RunRecord) -> list[Sample]:
    """The best, a middling and the worst of each."""
    if record.spec.launch.rollouts_dir is None:
        return []
    with _reader(record) as reader:
        steps = dict.fromkeys(reader.steps[:1] + reader.steps[-1:])
        found = list(filter(None, map(reader.read, steps)))
    return [own[at] for own in found for at in sorted({0, len(own) // 2, len(own) - 1})]
