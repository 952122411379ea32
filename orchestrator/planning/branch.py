"""`submit --from`: the checkpoint that a new run starts from, and whether it can."""

import contextlib
import logging
import re
from collections.abc import Callable
from pathlib import Path

from orchestrator.errors import BadInput
from orchestrator.frameworks import framework, inputs_of
from orchestrator.frameworks.common.settings import changed_settings, words_by_name
from orchestrator.models.framework import Launch, Request
from orchestrator.models.run import Origin, RunRecord
from orchestrator.planning import sources
from orchestrator.store.home import load_record
from orchestrator.store.runs import find_run

log = logging.getLogger(__name__)
ORIGIN_FILE = "origin.json"
_SETS_LENGTH = re.compile(
    r"epoch|(train|global).batch|^--batch|accumulation|^-*data\b|training_steps"
)


def stored_record(name: str) -> RunRecord:
    return find_run(name).read()


def origin_of(
    text: str,
    request: Request,
    launch: Launch,
    fleet: str | None,
    record_of: Callable[[str], RunRecord],
) -> Origin:
    """`text` is RUN, RUN:STEP, or a folder that `download --checkpoint` made."""
    name, colon, step = text.partition(":")
    if "/" in text or (Path(text).is_dir() and text and not _is_run(name, record_of)):
        origin = _downloaded(Path(text).expanduser().resolve(), request)
    elif colon and not re.fullmatch("[0-9]{1,12}", step):
        raise BadInput(f"--from: '{step}' is not a step", f"clusterctl checkpoints {name}")
    else:
        origin = _of_run(record_of(name), int(step) if colon else None, fleet)
    trainer, gpus = framework(request.recipe.framework), request.total_gpus
    if trainer.branch_words is None or origin.framework != request.recipe.framework:
        raise BadInput(
            f"{request.recipe.framework} cannot start from this checkpoint of {origin.framework}",
            f"clusterctl export {origin.run}, and give its folder as --model",
        )
    if origin.gpus != gpus:
        raise BadInput(
            f"the checkpoint is sharded for {origin.gpus} GPUs, and this run has {gpus}",
            f"change --nodes; or clusterctl export {origin.run}, and give its folder as --model",
        )
    _require_further_steps(origin, launch, trainer.steps_setting)
    model = trainer.named_inputs(launch, request.model).get("model", request.model)
    if origin.model and model and Path(origin.model).name != Path(model.location).name:
        log.warning("the checkpoint is of %s, and loads only into that architecture", origin.model)
    words = trainer.branch_words(origin.command, launch.command)
    how = f", with {' '.join(words)} so that its own optimizer settings count" if words else ""
    log.info("note: it starts from step %d of %s%s", origin.step, origin.run, how)
    return origin.model_copy(update={"first_words": words})


def _is_run(name: str, record_of: Callable[[str], RunRecord]) -> bool:
    with contextlib.suppress(BadInput):
        return bool(record_of(name))
    return False


def _of_run(record: RunRecord, step: int | None, fleet: str | None) -> Origin:
    name, saved = record.name, record.status.checkpoint_step
    if saved is None or (step or 0) > max(saved, record.progress.step or 0):
        which = "" if step is None else f" of step {step}"
        raise BadInput(f"{name} has no checkpoint{which}", f"clusterctl checkpoints {name}")
    if record.spec.fleet != fleet:
        raise BadInput(
            f"{name} ran on {record.spec.fleet or 'this machine'}, and this run does not",
            f"clusterctl download {name} --checkpoint, and give that folder to --from",
        )
    return origin_at(record, saved if step is None else step)


def origin_at(record: RunRecord, step: int) -> Origin:
    return Origin.of(record, step, inputs_of(record.spec).get("model"))


def _downloaded(folder: Path, request: Request) -> Origin:
    marks = [*folder.glob(ORIGIN_FILE), *sorted(folder.glob(f"step-*/{ORIGIN_FILE}"))]
    if len(marks) > 1:
        raise BadInput(f"--from: {folder} has several checkpoints", f"--from {marks[0].parent}")
    origin = load_record(marks[0], Origin) if marks else None
    if origin is None:
        raise BadInput(
            f"--from: there is no checkpoint in {folder}",
            "name a run, or a folder that `clusterctl download --checkpoint` made",
        )
    top = marks[0].parent
    # By name, since some of a checkpoint's files are hidden.
    files = (each for each in sorted(top.rglob("*")) if each.is_file() and each != marks[0])
    members = [str(each.relative_to(top)) for each in files]
    source = sources.resolve_files(top, members, None if request.on_cpu else request.cache_dir)
    return origin.model_copy(update={"source": source})


def _require_further_steps(origin: Origin, launch: Launch, setting: str | None) -> None:
    """A trainer that starts at or past its last step would exit as if it had trained."""
    given = words_by_name(launch.command).get(str(setting), "")
    changed = changed_settings(origin.command, launch.command)
    is_as_long = not any(_SETS_LENGTH.search(name) for name in changed)
    total = int(given) if given.isdecimal() else origin.total_steps if is_as_long else None
    if total is not None and total <= origin.step:
        raise BadInput(
            f"this run would end at step {total}, and it starts from step {origin.step}",
            f"raise {setting or 'the number of epochs'}",
        )
