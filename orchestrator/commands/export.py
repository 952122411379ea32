"""`export`: a checkpoint's shards become a Hugging Face folder, here or on a host."""

import logging
import re
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from orchestrator.commands.run_access import RunAccess
from orchestrator.errors import BadInput, Failed, choices_hint
from orchestrator.frameworks import framework
from orchestrator.models.cluster import digest
from orchestrator.models.run import RunRecord
from orchestrator.node.host import run_folder
from orchestrator.node.host.checkpoint_files import OWN_PREFIX
from orchestrator.node.in_image import convert
from orchestrator.node.in_image.convert import Merger
from orchestrator.planning.training_task import mounted_folders
from orchestrator.provision import images
from orchestrator.reports.model_card import base_model_of, model_card
from orchestrator.runs import in_image, machines, stored_checkpoints
from orchestrator.runs.machines import HERE, Machine, Machines
from orchestrator.runs.stored_checkpoints import StepChoice, StoredFile, StoredFiles, size_of
from orchestrator.util import parallel
from orchestrator.util.text import format_bytes

log = logging.getLogger(__name__)
# As in --data, it stands for whichever host does the work.
_ANY_HOST = "host"


@dataclass(frozen=True)
class Exported:
    name: str
    step: int
    # With its host before it, unless it is on this machine.
    path: str
    bytes: int


def export(run: RunAccess, step: StepChoice, output: str | None, *, merge: bool) -> Exported:
    record = run.record()
    if framework(record.spec.framework).merger is None:
        raise BadInput(
            f"clusterctl does not know the checkpoints of {record.spec.framework}",
            f"clusterctl download {record.name} fetches what the run has written",
        )
    host, path = _destination(output, run, record)
    with (
        run.exporting(),
        run.machines(also=[host] if host and host != _ANY_HOST else []) as hosts,
    ):
        number, merger, files = _plan(hosts, record, step)
        if merge and not merger.is_adapter:
            raise BadInput(f"{record.name} trained a whole model", "leave out --merge")
        worker = _choose_worker(hosts, files, record)
        target = HERE if host is None else hosts.get(host, worker)
        path = path or str(Path(f"{record.name}-step-{number}").absolute())
        if target.disk().call(run_folder.is_taken, path):
            raise BadInput(f"{path} exists on {target.name}", "name another with --output")
        job = _Job(record, number, merger, files, worker, merge=merge)
        job.require_room(target, path)
        made = job.make(hosts, run.cache_dir())
        machines.copy(worker, job.result, made, target, run_folder.draft_of(path))
        is_adapter = merger.is_adapter and not merge
        card = model_card(record, number, run.steps(), is_adapter=is_adapter)
        target.disk().call(run_folder.publish, path, list(made), {"README.md": card})
        job.clean_up()
    if target is HERE:
        run.note_saved(number)
    shown = path if target is HERE else f"{target.name}:{path}"
    return Exported(record.name, number, shown, sum(made.values()))


def _destination(
    output: str | None, run: RunAccess, record: RunRecord
) -> tuple[str | None, str | None]:
    if output == "":
        raise BadInput("--output is empty", "is a shell variable unset? Leave it out, or fill it")
    on_host = re.fullmatch(r"([^/]+):(/.*)", output or "", re.DOTALL)
    if on_host is None:
        return None, output and str(Path(output).expanduser().resolve())
    if record.spec.is_local:
        raise BadInput(f"{record.name} ran on this machine, and has no hosts", "--output ./model")
    known = run.host_names()
    if on_host[1] not in (_ANY_HOST, *known):
        raise BadInput(f"the fleet has no host {on_host[1]}", choices_hint(on_host[1], known))
    if not Path(on_host[2]).name:
        raise BadInput(f"{output} names no new folder", f"--output {on_host[1]}:/models/NAME")
    return on_host[1], str(Path(on_host[2]))


def _plan(hosts: Machines, record: RunRecord, step: StepChoice) -> tuple[int, Merger, StoredFiles]:
    trainer = framework(record.spec.framework)
    assert trainer.merger
    own = {name: each for name, each in hosts.items() if each is HERE or name in record.hosts_used}
    held = stored_checkpoints.holdings_on(own, record)
    chosen = stored_checkpoints.choose(held, record, step)
    files = stored_checkpoints.files_of(held, chosen, record)
    if trainer.assets_folder:
        folder = f"{record.spec.checkpoint_dir}/{trainer.assets_folder}"
        listed = parallel.on_each(own, lambda each: each.disk().call(run_folder.list_files, folder))
        for host, found in listed.items():
            for name, file in found.items():
                files[f"{trainer.assets_folder}/{name}"] = StoredFile(file.size, [host])
    inner = str(Path(trainer.checkpoint_subfolder, chosen.folder))
    merger = trainer.merger(record.spec.launch, inner, sorted(files))
    if merger.warning:
        log.warning("%s", merger.warning)
    settings = {"base_model_name_or_path": base_model_of(record), **merger.adapter_settings}
    needed = {name: files[name] for name in merger.files}
    return chosen.step, replace(merger, adapter_settings=settings), needed


def _choose_worker(hosts: Machines, files: StoredFiles, record: RunRecord) -> Machine:
    """The one with the least to fetch. Of equals, not the first, which also runs Ray's head."""

    def merit(name: str) -> tuple[int, bool]:
        held = size_of(each for each in files.values() if name in each.hosts)
        return held, name not in record.cluster.hosts[:1]

    return hosts[max(sorted({host for each in files.values() for host in each.hosts}), key=merit)]


class _Job:
    """The work on one machine, in a hidden folder beside the checkpoints."""

    def __init__(
        self,
        record: RunRecord,
        step: int,
        merger: Merger,
        files: StoredFiles,
        worker: Machine,
        *,
        merge: bool,
    ) -> None:
        self._record, self._merger, self._files = record, merger, files
        self._worker, self._disk, self._merge = worker, worker.disk(), merge
        # After a rollback, a later attempt saves other weights under the same step.
        writers = [each.job_id for each in record.status.history if (each.resumed_from or 0) < step]
        self._root = f"{record.spec.checkpoint_dir}/{OWN_PREFIX}-export"
        self._name = f"step-{step}-{digest([writers, merge])}"
        self._folder = f"{self._root}/{self._name}"
        self.result = f"{self._folder}/{convert.RESULT}"

    def _sizes(self, folder: str, machine: Machine | None = None) -> dict[str, int]:
        listed = (machine or self._worker).disk().call(run_folder.list_files, folder)
        return {name: each.size for name, each in listed.items()}

    def require_room(self, target: Machine, path: str) -> None:
        merger, worker = self._merger, self._worker
        self._disk.call(run_folder.keep_only, self._root, self._name)
        made = sum(self._sizes(self.result).values())
        base = sum(self._sizes(merger.base_folder).values()) if merger.base_folder else 0
        read = size_of(self._files.values())
        size = made or round(read * merger.size_ratio + (base if self._merge else 0))
        copied = sum(self._sizes(run_folder.draft_of(path), target).values())
        require_disk(target, path, size - copied, "name another --output")
        if made:
            return
        there = self._sizes(f"{self._folder}/{convert.INPUT}")
        lacking = sum(
            each.size - there.get(name, 0)
            for name, each in self._files.items()
            if worker.name not in each.hosts
        )
        room = require_disk(worker, self._root, lacking + size, "clusterctl usage shows by what")
        memory = read * merger.memory_ratio + base * (2 if self._merge else 1)
        if room.memory_bytes is not None and room.memory_bytes < memory:
            raise Failed(
                f"merging takes about {format_bytes(memory)} of memory, and {worker.name} has "
                f"{format_bytes(room.memory_bytes)} to spare",
                "export once what uses it has ended",
            )

    def make(self, hosts: Machines, cache_dir: str | None) -> dict[str, int]:
        """The sizes of the result's files. An earlier export may have got this far."""
        if made := self._sizes(self.result):
            return made
        record, worker, spec = self._record, self._worker, self._record.spec
        inputs = f"{self._folder}/{convert.INPUT}"
        stored_checkpoints.gather(hosts, spec.checkpoint_dir, self._files, worker, inputs)
        image, folders = "", [spec.checkpoint_dir, *mounted_folders(spec)]
        if worker.connection:
            references = [*record.cluster.image_digests, str(spec.image)]
            image = images.require_on({worker.name: worker.connection}, references)
            folders += filter(None, [cache_dir])
        function = convert.convert_and_merge if self._merge else convert.convert
        with in_image.container(worker, image, self._root, folders) as container:
            plan, python_path = asdict(self._merger), list(spec.launch.python_path)
            problem = container.call(function, self._folder, plan, python_path)
        if problem:
            self.clean_up()
            raise Failed(f"on {worker.name}, {problem}", "the checkpoint is unchanged; try another")
        return self._sizes(self.result)

    def clean_up(self) -> None:
        self._disk.call(run_folder.remove, self._root)


def require_disk(machine: Machine, folder: str, needed: float, hint: str) -> run_folder.Room:
    room = machine.disk().call(run_folder.room, folder)
    if room.free_bytes < needed:
        raise Failed(
            f"{folder} on {machine.name} needs {format_bytes(needed)}, and its disk has "
            f"{format_bytes(room.free_bytes)} free",
            f"free some; or {hint}",
        )
    return room
