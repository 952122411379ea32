"""`download`: what a run has written, and one of its checkpoints if that is asked for."""

import json
import logging
import os
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from orchestrator.commands.export import require_disk
from orchestrator.commands.run_access import RunAccess
from orchestrator.errors import BadInput
from orchestrator.models.cluster import digest
from orchestrator.models.run import RunRecord
from orchestrator.node.host import run_folder
from orchestrator.node.host.checkpoint_files import OWN_PREFIX
from orchestrator.planning.branch import ORIGIN_FILE, origin_at
from orchestrator.runs import machines, stored_checkpoints
from orchestrator.runs.machines import HERE, Machines
from orchestrator.runs.stored_checkpoints import StepChoice
from orchestrator.store.home import refusing_damage
from orchestrator.util import parallel
from orchestrator.util.files import replace_file

log = logging.getLogger(__name__)
_HINT = "name another --output"


@dataclass(frozen=True)
class Downloaded:
    name: str
    path: Path
    bytes: int
    # The folder for `submit --from`.
    checkpoint: Path | None


def download(run: RunAccess, folder: Path, *, checkpoint: bool, step: StepChoice) -> Downloaded:
    record = run.record()
    if not record.has_started:
        raise BadInput(f"{run.name} has not started, so it has written nothing", "clusterctl logs")
    if record.outputs_dir is None and not checkpoint:
        raise BadInput(
            f"{run.name} has no folder of outputs, as with runs of an earlier release",
            f"clusterctl download {run.name} --checkpoint, or clusterctl export {run.name}",
        )
    saved, size = None, 0
    with run.machines() as hosts:
        if checkpoint:
            saved, size = _checkpoint(run, hosts, folder, step)
        if record.outputs_dir:
            size += _outputs(hosts, record, record.outputs_dir, folder)
    return Downloaded(run.name, folder, size, saved)


def _outputs(hosts: Machines, record: RunRecord, source: str, folder: Path) -> int:
    """Where hosts have files of one name, the newest keeps it."""
    if record.cluster.checkpoints_shared:
        hosts = dict(list(hosts.items())[:1])
    listed = parallel.on_each(hosts, lambda each: each.disk().call(run_folder.list_files, source))
    files = [(host, name, file) for host, own in listed.items() for name, file in own.items()]
    copies: dict[tuple[str, Path], dict[str, int]] = defaultdict(dict)
    taken = set()
    for host, name, file in sorted(files, key=lambda each: -each[2].time):
        copies[host, folder / "other-hosts" / host if name in taken else folder][name] = file.size
        taken.add(name)
    total = sum(file.size for _, _, file in files)
    held = sum((folder / name).stat().st_size for name in taken if (folder / name).is_file())
    require_disk(HERE, str(folder), total - held, _HINT)
    paths = {str((into / n).relative_to(folder)) for (_, into), own in copies.items() for n in own}
    _claim(folder, paths, record)
    for (host, into), sizes in copies.items():
        machines.copy(hosts[host], source, sizes, HERE, str(into))
    return total


def _claim(folder: Path, paths: set[str], record: RunRecord) -> None:
    """Only what an earlier download of this run has brought may be replaced."""
    mark = folder / f"{OWN_PREFIX}-download-{digest([record.name, record.created.isoformat()])}"
    with refusing_damage(mark):
        own = set(json.loads(mark.read_text()) if mark.exists() else [])
    if theirs := sorted(path for path in paths - own if os.path.lexists(folder / path)):
        raise BadInput(f"{folder / theirs[0]} exists, and would be overwritten", _HINT)
    folder.mkdir(parents=True, exist_ok=True)
    replace_file(mark, json.dumps(sorted(own | paths)).encode())


def _checkpoint(
    run: RunAccess, hosts: Machines, folder: Path, step: StepChoice
) -> tuple[Path, int]:
    record = run.record()
    held = stored_checkpoints.holdings_on(hosts, record)
    chosen = stored_checkpoints.choose(held, record, step)
    files = stored_checkpoints.files_of(held, chosen, record)
    target, size = folder / f"step-{chosen.step}", stored_checkpoints.size_of(files.values())
    origin = origin_at(record, chosen.step).model_dump_json(indent=1)
    if run_folder.is_taken(str(target)):
        mark = target / ORIGIN_FILE
        if not mark.is_file() or mark.read_text() != origin:
            raise BadInput(f"{target} holds something else", _HINT)
        log.info("%s is here already", target)
        return target, size
    draft = run_folder.draft_of(str(target))
    require_disk(HERE, str(folder), size - run_folder.contents(draft).size, _HINT)
    stored_checkpoints.gather(hosts, record.spec.checkpoint_dir, files, HERE, draft)
    run_folder.publish(str(target), list(files), {ORIGIN_FILE: origin})
    run.note_saved(chosen.step)
    return target, size
