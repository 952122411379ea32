"""Checks a request, and builds the commands for VeOmni."""

import math
from collections.abc import Iterator

from orchestrator.errors import BadInput, Problem
from orchestrator.frameworks.common import flags as f
from orchestrator.frameworks.common.flags import Settings
from orchestrator.frameworks.common.model_size import count_parameters
from orchestrator.frameworks.common.preparation import Preparation, torchrun
from orchestrator.frameworks.common.settings import host_paths
from orchestrator.models.framework import Launch, Request
from orchestrator.models.recipe import Checkout

_BATCH, _MICRO_BATCH = "--train.global_batch_size", "--train.micro_batch_size"
_EXPORT = "--train.checkpoint.save_hf_weights"
_SIZE, _MAX_STEPS, _PACKS = "--data.train_size", "--train.max_steps", "--train.dyn_bsz"
_SPLITS = [f"--train.accelerator.{name}_size" for name in ("ulysses", "tp", "pp", "cp")]
_OURS = {
    "--model.model_path": "--model",
    "--data.train_path": "--data",
    "--train.checkpoint.output_dir": "--checkpoint-dir",
}
# Read by clusterctl's own program, which starts the trainer.
_CPU = "--cpu"
# Where a checkout's configs/text/qwen3.yaml differs from VeOmni's defaults. The package lacks it.
_WITHOUT_CONFIG: f.Flags = {
    "--data.chat_template": ["chatml"],
    _BATCH: ["8"],
    "--train.bsz_warmup_ratio": ["0.007"],
    "--train.num_train_epochs": ["3"],
    "--train.optimizer.lr": ["1e-4"],
    "--train.optimizer.lr_decay_style": ["cosine"],
    "--train.checkpoint.save_steps": ["100"],
}
_GPU_KERNELS = (
    *("moe", "cross_entropy_loss", "rms_norm", "swiglu_mlp", "rotary_pos_emb"),
    *("load_balancing_loss", "rms_norm_gated", "causal_conv1d", "chunk_gated_delta_rule"),
)
_ON_CPU: f.Flags = {
    "--model.ops_implementation.attn_implementation": ["sdpa"],
    **{f"--model.ops_implementation.{name}_implementation": ["eager"] for name in _GPU_KERNELS},
    # Most CPUs emulate bfloat16.
    "--train.accelerator.fsdp_config.mixed_precision.param_dtype": ["float32"],
    "--data.dataloader.num_workers": ["0"],
    "--data.dataloader.pin_memory": ["false"],
}


def plan(request: Request) -> Launch:
    own = f.parse_flags(request.overrides)
    given = f.parse_lines(request.recipe_overrides) | own
    cpu = given.pop(_CPU, None)
    BadInput.raise_any([*f.flag_problems(given, "veomni"), *f.placement_problems(given, _OURS)])
    if cpu:
        raise BadInput(f"{_CPU} takes no value", f"to turn it off, write '~{_CPU}'")
    on_cpu, gpus, notes = request.on_cpu or cpu is not None, request.total_gpus, []

    prepare = Preparation(request, through_ray=False)
    if request.on_cpu and isinstance(request.recipe.source, Checkout):
        home = None
        notes.append("VeOmni is the installed package; a folder as `source` takes your own")
    else:
        home = prepare.source()
    settings = f.merge({} if home else _WITHOUT_CONFIG, _ON_CPU if on_cpu else {}, given)
    BadInput.raise_any(_value_problems(settings, request))
    batch = _fitting_batch(settings, gpus, is_own=_BATCH in own)
    if batch != _batch(settings):
        settings[_BATCH] = [str(batch)]
        notes.append(f"sized for {gpus} GPUs: {_BATCH} {batch}")

    min_rows = gpus if _is_on(settings, _PACKS) else batch
    rows = prepare.data(
        request.data, "text-messages", ".parquet", min_rows, request.recipe.max_rows
    )
    placed = dict(zip(_OURS, ([prepare.model()], [rows], [request.checkpoint_dir]), strict=True))
    parameters = count_parameters(request.model)
    return Launch(
        prepare=prepare.command,
        # Not train.sh, which hides RCCL's log and at some commits finds no AMD GPU.
        command=[
            *(["python3"] if request.on_cpu else torchrun(request)),
            *("-m", "clusterctl_node.veomni.train"),
            *([f"{home}/configs/text/qwen3.yaml"] if home else []),
            *([f"--script={home}/tasks/train_text.py"] if home else []),
            *([_CPU] if on_cpu else []),
            *f.to_words(settings | placed, request),
        ],
        on_each_node=True,
        on_gpus=not on_cpu,
        python_path=[home] if home else [],
        notes=notes,
        warnings=list(_unused_rows(settings)),
        save_every=f.number(settings, "--train.checkpoint.save_steps", 100) or None,
        checkpoint_bytes=parameters and parameters * 12,
        needs_shared_disk=True,
        outputs_dir=request.outputs_dir,
        host_paths=host_paths(settings, request),
        row_format=prepare.row_format,
    )


def _is_on(settings: Settings, name: str) -> bool:
    """For the flags that are on unless they are given."""
    return (settings.get(name) or ["true"])[0].lower() not in ("false", "no", "f", "n", "0")


def _batch(settings: Settings) -> int:
    return f.number(settings, _BATCH, 8)  # the value in VeOmni's own configuration file


def _fitting_batch(settings: Settings, gpus: int, *, is_own: bool) -> int:
    shards = math.prod(f.number(settings, name) for name in _SPLITS)
    batch, unit = _batch(settings), f.number(settings, _MICRO_BATCH) * gpus // shards
    fitting = math.ceil(batch / unit) * unit
    if is_own and fitting != batch:
        raise BadInput(
            f"a batch of {batch} is not a multiple of the {unit} samples "
            f"that {gpus} GPUs take at once",
            f"{_BATCH} {fitting}",
        )
    return fitting


def _unused_rows(settings: Settings) -> Iterator[str]:
    """What keeps an epoch from following the data, as `node/veomni/epoch.py` would have it."""
    packs = _is_on(settings, _PACKS)
    streams = settings.get("--data.datasets_type", ["mapping"]) != ["mapping"]
    if _MAX_STEPS in settings:
        last = f.number(settings, _MAX_STEPS)
        yield f"{_MAX_STEPS} ends each epoch at step {last}, whatever rows are left"
    if packs and _SIZE in settings:
        yield (
            f"an epoch is {f.number(settings, _SIZE):,} tokens whatever the data holds, so rows "
            f"may be left out or repeated; '~{_SIZE}' makes it one pass over the data"
        )
    elif streams or (packs and settings.get("--train.dyn_bsz_runtime") == ["worker"]):
        yield (
            f"with this loader an epoch is {_SIZE if packs else '--data.train_sample'} whatever "
            "the data holds, so rows may be left out or repeated"
        )
    elif not packs:
        yield f"without {_PACKS}, each epoch leaves out the rows that do not fill a last batch"


def _value_problems(settings: Settings, request: Request) -> Iterator[Problem]:
    if request.recipe.source is None and request.framework_version:
        yield Problem("the image has no VeOmni", "give the recipe a `source`")
    yield from f.count_problems(settings, (_BATCH, _MICRO_BATCH, _SIZE, _MAX_STEPS, *_SPLITS))
    shards = math.prod(f.number(settings, name) for name in _SPLITS)
    if shards > 0 and request.total_gpus % shards:
        yield Problem(
            f"{request.total_gpus} GPUs cannot be split {shards} ways", f"lower {_SPLITS[0]}"
        )
    if _is_on(settings, _EXPORT) and request.framework_version:
        yield Problem(
            "VeOmni refuses to export weights with this image's torch 2.12, "
            "and says so only when training ends",
            f"{_EXPORT} false; clusterctl export converts a checkpoint",
        )
