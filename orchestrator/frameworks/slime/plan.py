"""The job that slime and its fork Miles share: Megatron trains and SGLang rolls out, under Ray."""

import math
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from orchestrator.errors import BadInput, Problem
from orchestrator.frameworks.common import flags as f
from orchestrator.frameworks.common.flags import Settings
from orchestrator.frameworks.common.model_size import count_parameters
from orchestrator.frameworks.common.preparation import Preparation, python_path
from orchestrator.frameworks.common.settings import host_paths
from orchestrator.frameworks.slime import architecture, checkpoints, reward
from orchestrator.models.framework import Framework, Launch, Request
from orchestrator.node.prepare.megatron_flags import TENSOR_PARALLEL
from orchestrator.node.trainers.slime import StepLines, find_checkpoints

_PROMPTS, _SAMPLES, _BATCH = "--rollout-batch-size", "--n-samples-per-prompt", "--global-batch-size"
_TENSOR, _ENGINE = TENSOR_PARALLEL, "--rollout-num-gpus-per-engine"
_SPLITS = (_TENSOR, "--pipeline-model-parallel-size", "--context-parallel-size")
_CHECKPOINTS = ("--load", "--save")
_GPUS_PER_NODE = ("--actor-num-gpus-per-node", "--num-gpus-per-node")
_OURS = {
    **dict.fromkeys(_CHECKPOINTS, "--checkpoint-dir"),
    **dict.fromkeys(_GPUS_PER_NODE, "--gpu"),
    **dict.fromkeys(("--prompt-data", "--input-key", "--label-key"), "--data"),
    "--actor-num-nodes": "--nodes",
    "--hf-checkpoint": "--model",
    "--start-rollout-id": "clusterctl resume",
}
# With any of these the checkpoints look otherwise, or a resume starts from rollout 0.
_UNRESUMABLE = {
    "--train-backend": ["fsdp"],
    "--megatron-to-hf-mode": ["bridge"],
    "--advantage-estimator": ["ppo"],
    "--disable-rollout-global-dataset": [],
    "--finetune": [],
}
# bfloat16 weights, and the optimizer's float32 copy and two moments.
_BYTES_A_PARAMETER = 14


@dataclass(frozen=True)
class Trainer:
    name: str
    # In the image. The trainer's own folder is used when the recipe names no source.
    megatron: str
    in_image: str | None = None
    converter_flags: Sequence[str] = ()
    lists_gpus: bool = False

    def framework(self) -> Framework:
        return Framework(
            plan=self.plan,
            step_reader=StepLines,
            find_checkpoints=find_checkpoints,
            node_module="slime",
            # --load stays the run's folder, whose tracker is set to the chosen checkpoint.
            resume_command=lambda command, _: list(command),
            recipe_keys=("source", "eval_data", "model_flags"),
            merger=checkpoints.merger,
            steps_setting=checkpoints.STEPS,
            with_steps=checkpoints.with_steps,
            branch_words=checkpoints.branch_words,
        )

    def plan(self, request: Request) -> Launch:
        of_model = f.parse_lines(request.recipe.model_flags)
        of_recipe, own = f.parse_lines(request.recipe_overrides), f.parse_flags(request.overrides)
        given = of_model | of_recipe | own
        BadInput.raise_any(
            [*f.flag_problems(given, self.name), *f.placement_problems(given, _OURS)]
        )
        BadInput.raise_any(_value_problems(f.merge(given), request))
        groups = architecture.query_groups(request, f.merge(given))
        fitted = _fit(f.merge(given), own, request.total_gpus, groups)
        settings = f.merge(given, fitted)
        BadInput.raise_any(_size_problems(settings, request.total_gpus))

        prepare = Preparation(request, through_ray=True)
        home = prepare.source() or self.in_image
        if home is None:
            raise BadInput(f"the image has no {self.name}", "give the recipe a `source`")
        settings, saving_notes, unsaved = checkpoints.saving_the_end(home, settings, own)
        folders = python_path(
            request, home, self.megatron, request.files.location if request.files else None
        )
        model = prepare.model()
        rows = reward.row_format(settings)
        prompts = prepare.data(request.data, rows, ".jsonl", f.number(settings, _PROMPTS))
        placed = {
            "--hf-checkpoint": [model],
            **{name: [request.checkpoint_dir] for name in _CHECKPOINTS},
            **{"--prompt-data": [prompts], "--input-key": ["prompt"], "--label-key": ["label"]},
            "--actor-num-nodes": [str(request.nodes)],
            **{name: [str(request.gpus_per_node)] for name in _GPUS_PER_NODE},
        }
        if request.eval_data and "--eval-prompt-data" not in settings:
            name = "aime" if "aime" in request.eval_data.location.lower() else "own"
            placed["--eval-prompt-data"] = [name, prepare.data(request.eval_data, rows, ".jsonl")]
        converter = architecture.converter(request, home, given, self.converter_flags)
        conversion = []
        if "--ref-load" not in settings:
            converted = architecture.converted_folder(request, converter)
            placed["--ref-load"] = [converted]
            conversion = [f"--convert-into={converted}", "--", *converter.argv]
            conversion += ["--hf-checkpoint", model, "--save"]
        words = f.to_words(settings | placed, request)
        trainer = replace(converter, script=f"{home}/train.py", words=words)
        prepare.command += [f"--python-path={folder}" for folder in folders]
        prepare.command += [f"--trainer={shlex.join(trainer.argv)}", *conversion]

        sizes = " ".join(f.to_words(f.merge(fitted)))
        notes = [f"sized for {request.total_gpus} GPUs: {sizes}"] if fitted else []
        parameters = count_parameters(request.model)
        gpus = ",".join(map(str, range(request.gpus_per_node)))
        return Launch(
            prepare=prepare.command,
            command=trainer.argv,
            env={"HIP_VISIBLE_DEVICES": gpus} if self.lists_gpus else {},
            python_path=folders,
            notes=[*notes, *saving_notes, *architecture.checked(request, trainer)],
            warnings=[*reward.warnings(settings), *unsaved],
            save_every=f.number(settings, "--save-interval", 0) or None,
            validate_every=f.number(settings, "--eval-interval", 0) or None,
            checkpoint_bytes=parameters and parameters * _BYTES_A_PARAMETER,
            total_steps=f.number(settings, "--num-rollout", 0) or None,
            needs_shared_disk=True,
            outputs_dir=request.outputs_dir,
            host_paths=host_paths(settings, request),
            row_format=rows,
        )


def _value_problems(settings: Settings, request: Request) -> Iterator[Problem]:
    for name, values in _UNRESUMABLE.items():
        if settings.get(name) == values:
            flag = " ".join([name, *values])
            yield Problem(
                f"clusterctl cannot resume a run with {flag}",
                "leave it out, or use `framework: command`",
            )
    yield from f.count_problems(settings, (_PROMPTS, _SAMPLES, _BATCH, _ENGINE, *_SPLITS))
    yield from reward.problems(settings)
    if "--colocate" not in settings:
        yield Problem(
            "the job gives every GPU to the trainer, so the rollout must share them",
            "keep --colocate",
        )
    has_eval_set = request.eval_data or settings.keys() & {"--eval-prompt-data", "--eval-config"}
    if "--eval-interval" in settings and not has_eval_set:
        yield Problem(
            "--eval-interval has no data", "set the recipe's eval_data, or '~--eval-interval'"
        )
    key_hint = "export WANDB_API_KEY; it travels as a secret"
    if "--use-wandb" in settings and "WANDB_API_KEY" not in request.variables:
        yield Problem("--use-wandb has no key", key_hint)
    if "--wandb-key" in settings:
        yield Problem("--wandb-key would be in the logs", key_hint)


def _model_shards(settings: Settings) -> int:
    return math.prod(f.number(settings, name) for name in _SPLITS)


def _fit(settings: Settings, own: f.Flags, gpus: int, query_groups: int) -> f.Flags:
    """Changes the recipe's sizes to ones that divide these GPUs and heads, and never the user's."""
    splits = (name for name in (_TENSOR, _ENGINE) if name not in own)
    sizes = {name: math.gcd(f.number(settings, name), gpus) for name in splits}
    if _TENSOR in sizes:
        sizes[_TENSOR] = math.gcd(sizes[_TENSOR], query_groups)
    shards = _model_shards({**settings, **{name: [str(size)] for name, size in sizes.items()}})
    replicas, samples = max(gpus // shards, 1), f.number(settings, _SAMPLES)
    prompts, batch = f.number(settings, _PROMPTS), f.number(settings, _BATCH)
    if _BATCH not in own and (batch % replicas or prompts * samples % batch):
        if _PROMPTS not in own:
            unit = replicas // math.gcd(replicas, samples)
            prompts = sizes[_PROMPTS] = math.ceil(prompts / unit) * unit
        sizes[_BATCH] = prompts * samples
    return {name: [str(size)] for name, size in sizes.items() if size != f.number(settings, name)}


def _size_problems(settings: Settings, gpus: int) -> Iterator[Problem]:
    shards, batch = _model_shards(settings), f.number(settings, _BATCH)
    samples = f.number(settings, _PROMPTS) * f.number(settings, _SAMPLES)
    if gpus % f.number(settings, _ENGINE):
        yield Problem(
            f"{gpus} GPUs do not make whole engines of {f.number(settings, _ENGINE)}",
            f"{_ENGINE} 1",
        )
    if gpus % shards:
        message = f"{gpus} GPUs cannot hold whole copies of a model that is split {shards} ways"
        yield Problem(message, f"lower {' or '.join(_SPLITS)}")
    elif batch % (gpus // shards):
        message = f"a batch of {batch} does not divide among {gpus // shards} copies of the model"
        yield Problem(
            message, f"make {_PROMPTS} x {_SAMPLES}, and {_BATCH}, multiples of {gpus // shards}"
        )
    elif samples % batch:
        yield Problem(
            f"a rollout's {samples} samples are not whole batches of {batch}", f"{_BATCH} {samples}"
        )
