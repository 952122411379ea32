"""VeOmni's text trainer, under torchrun on each node."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence

from orchestrator.errors import Problem
from orchestrator.frameworks.shared import flags as f
from orchestrator.frameworks.shared.checkpoint_folders import lack, numbered_folders
from orchestrator.frameworks.shared.model_size import count_parameters
from orchestrator.frameworks.shared.preparation import Preparation, torchrun
from orchestrator.models.framework import Checkpoint, Framework, Launch, Request, Step
from orchestrator.node.checkpoint_files import Listing

_BATCH, _MICRO_BATCH = "--train.global_batch_size", "--train.micro_batch_size"
_LOAD, _EXPORT = "--train.checkpoint.load_path", "--train.checkpoint.save_hf_weights"
_SPLITS = [f"--train.accelerator.{name}_size" for name in ("ulysses", "tp", "pp", "cp")]
_OURS = {
    "--model.model_path": "--model",
    "--data.train_path": "--data",
    "--train.checkpoint.output_dir": "--checkpoint-dir",
}
_BAR = re.compile(r"Epoch (\d{1,6})/(\d{1,6}):.{0,200}? (\d{1,12})/(\d{1,12}) \[([^\]]*)\]")
_PACE = re.compile(r"(\d+\.\d+)(s/it|it/s)")
_FIGURE = re.compile(r"([A-Za-z_][\w/()]*): (-?(?:\d+\.?\d*(?:e[+-]?\d+)?|nan|inf))")
_LOADED = re.compile(r"Load distributed checkpoint from .{0,4096}global_step_(\d{1,12})")


def plan(request: Request) -> Launch:
    own = f.parse_flags(request.overrides)
    given = f.parse_lines(request.recipe_overrides) | own
    f.require([*f.flag_problems(given, "veomni"), *f.placement_problems(given, _OURS)])
    settings, gpus, notes = f.merge(given), request.total_gpus, []
    f.require(_value_problems(settings, request))
    unit = (
        f.number(settings, _MICRO_BATCH) * gpus // math.prod(f.number(settings, n) for n in _SPLITS)
    )
    batch = f.number(settings, _BATCH, 8)  # the value in VeOmni's own configuration file
    if batch % unit:
        fitting = math.ceil(batch / unit) * unit
        if _BATCH in own:
            f.require(
                [
                    Problem(
                        f"a batch of {batch} is not a multiple of the {unit} samples "
                        f"that {gpus} GPUs take at once",
                        f"{_BATCH} {fitting}",
                    )
                ]
            )
        settings[_BATCH] = [str(fitting)]
        notes.append(f"sized for {gpus} GPUs: {_BATCH} {fitting}")

    prepare = Preparation(request, through_ray=False)
    home = prepare.source()
    rows = prepare.data(request.data, "messages", ".parquet", gpus, request.recipe.most_rows)
    placed = dict(zip(_OURS, ([prepare.model()], [rows], [request.checkpoint_dir]), strict=True))
    parameters = count_parameters(request.model)
    return Launch(
        prepare=prepare.command,
        # Not train.sh, which hides RCCL's log and at some commits finds no AMD GPU.
        command=[
            *torchrun(request),
            *(f"{home}/tasks/train_text.py", f"{home}/configs/text/qwen3.yaml"),
            *f.to_words(settings | placed, request),
        ],
        on_each_node=True,
        python_path=[str(home)],
        notes=notes,
        save_every=f.number(settings, "--train.checkpoint.save_steps", 100) or None,
        checkpoint_bytes=parameters and parameters * 12,
        needs_shared_disk=True,
    )


def _value_problems(settings: Mapping[str, Sequence[str]], request: Request) -> Iterator[Problem]:
    if request.recipe.source is None:
        yield Problem("the image has no VeOmni", "give the recipe a `source`")
    sizes = {name: f.number(settings, name) for name in (_BATCH, _MICRO_BATCH, *_SPLITS)}
    yield from (
        Problem(f"{n} must be 1 or more", f"correct {n}") for n, v in sizes.items() if v < 1
    )
    shards = math.prod(sizes[name] for name in _SPLITS)
    if shards > 0 and request.total_gpus % shards:
        yield Problem(
            f"{request.total_gpus} GPUs cannot be split {shards} ways", f"lower {_SPLITS[0]}"
        )
    exports = (settings.get(_EXPORT) or ["true"])[0].lower() not in ("false", "no", "f", "n", "0")
    if exports and request.framework_version:
        yield Problem(
            "VeOmni refuses to export weights with this image's torch 2.12, "
            "and says so only when training ends",
            f"{_EXPORT} false; VeOmni's scripts/merge_dcp_to_hf.py converts a checkpoint",
        )


class _ProgressBar:
    """Its count starts again with each epoch, it is redrawn, and every node has one."""

    def __init__(self) -> None:
        self._last: int | None = None

    def __call__(self, line: str) -> Step | None:
        bar = _BAR.search(line) if "Epoch " in line and not line.startswith("(node") else None
        if bar is None:
            return None
        number = (int(bar[1]) - 1) * int(bar[4]) + int(bar[3])
        metrics = {name: float(value) for name, value in _FIGURE.findall(bar[5])}
        is_new, self._last = number != self._last, number
        if not (metrics and is_new):
            return None
        pace = _PACE.search(bar[5])
        rate = float(pace[1]) if pace else 0
        seconds = (rate if pace and pace[2] == "s/it" else 1 / rate) if rate else None
        return Step(
            number,
            metrics,
            seconds=seconds,
            loss=metrics.get("total_loss", metrics.get("loss")),
            # A drawing of the bar is complete only when the next begins, so it arrives late.
            near_epoch_end=int(bar[3]) >= int(bar[4]) - 2,
        )


def _total_steps(line: str) -> int | None:
    bar = _BAR.search(line) if "Epoch " in line else None
    return int(bar[2]) * int(bar[4]) if bar else None


def _find_checkpoints(listings: Sequence[Listing]) -> list[Checkpoint]:
    found = []
    for step, folder, files in numbered_folders(listings, "global_step_"):
        ranks = sum(file.startswith("extra_state/") for file in files)
        states = [f"extra_state/extra_state_rank_{rank}.pt" for rank in range(ranks or 1)]
        flaw = lack(files, [".metadata", *states])
        found.append(Checkpoint(step, folder, flaw, files.get(".metadata", False), ranks))
    return found


FRAMEWORK = Framework(
    plan=plan,
    step_reader=_ProgressBar,
    find_checkpoints=_find_checkpoints,
    # By its path: with `auto`, a rank that sees no checkpoint starts from step 0.
    resume_command=lambda command, path: f.with_flag(command, _LOAD, path),
    read_total_steps=_total_steps,
    read_resume=lambda line: int(match[1]) if (match := _LOADED.search(line)) else None,
    checkpoint_subfolder="checkpoints",
)
