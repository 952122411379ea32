"""Checks a request, and builds the commands for VeOmni."""

import math
from collections.abc import Iterator, Mapping, Sequence

from orchestrator.errors import BadInput, Problem
from orchestrator.frameworks.common import flags as f
from orchestrator.frameworks.common.model_size import count_parameters
from orchestrator.frameworks.common.preparation import Preparation, torchrun
from orchestrator.frameworks.common.settings import host_paths
from orchestrator.models.framework import Launch, Request

_BATCH, _MICRO_BATCH = "--train.global_batch_size", "--train.micro_batch_size"
_EXPORT = "--train.checkpoint.save_hf_weights"
_SPLITS = [f"--train.accelerator.{name}_size" for name in ("ulysses", "tp", "pp", "cp")]
_OURS = {
    "--model.model_path": "--model",
    "--data.train_path": "--data",
    "--train.checkpoint.output_dir": "--checkpoint-dir",
}


def plan(request: Request) -> Launch:
    own = f.parse_flags(request.overrides)
    given = f.parse_lines(request.recipe_overrides) | own
    BadInput.raise_any([*f.flag_problems(given, "veomni"), *f.placement_problems(given, _OURS)])
    settings, gpus, notes = f.merge(given), request.total_gpus, []
    BadInput.raise_any(_value_problems(settings, request))
    unit = (
        f.number(settings, _MICRO_BATCH) * gpus // math.prod(f.number(settings, n) for n in _SPLITS)
    )
    batch = f.number(settings, _BATCH, 8)  # the value in VeOmni's own configuration file
    if batch % unit:
        fitting = math.ceil(batch / unit) * unit
        if _BATCH in own:
            raise BadInput(
                f"a batch of {batch} is not a multiple of the {unit} samples "
                f"that {gpus} GPUs take at once",
                f"{_BATCH} {fitting}",
            )
        settings[_BATCH] = [str(fitting)]
        notes.append(f"sized for {gpus} GPUs: {_BATCH} {fitting}")

    prepare = Preparation(request, through_ray=False)
    home = prepare.source()
    rows = prepare.data(request.data, "messages", ".parquet", gpus, request.recipe.max_rows)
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
        outputs_dir=request.outputs_dir,
        host_paths=host_paths(settings, request),
    )


def _value_problems(settings: Mapping[str, Sequence[str]], request: Request) -> Iterator[Problem]:
    if request.recipe.source is None:
        yield Problem("the image has no VeOmni", "give the recipe a `source`")
    yield from f.count_problems(settings, (_BATCH, _MICRO_BATCH, *_SPLITS))
    shards = math.prod(f.number(settings, name) for name in _SPLITS)
    if shards > 0 and request.total_gpus % shards:
        yield Problem(
            f"{request.total_gpus} GPUs cannot be split {shards} ways", f"lower {_SPLITS[0]}"
        )
    exports = (settings.get(_EXPORT) or ["true"])[0].lower() not in ("false", "no", "f", "n", "0")
    if exports and request.framework_version:
        yield Problem(
            "VeOmni refuses to export weights with this image's torch 2.12, "
            "and says so only when training ends",
            f"{_EXPORT} false; clusterctl export converts a checkpoint",
        )
