"""The job that slime and its fork Miles share: Megatron trains and SGLang rolls out, under Ray."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from orchestrator.errors import BadInput, Problem
from orchestrator.frameworks.common import flags as f
from orchestrator.frameworks.common.model_size import count_parameters
from orchestrator.frameworks.common.preparation import Preparation, python_path
from orchestrator.frameworks.common.settings import host_paths
from orchestrator.frameworks.slime import checkpoints
from orchestrator.models.cluster import digest
from orchestrator.models.framework import Framework, Launch, Request
from orchestrator.node.trainers.slime import StepLines, find_checkpoints

Settings = Mapping[str, Sequence[str]]
_PROMPTS, _SAMPLES, _BATCH = "--rollout-batch-size", "--n-samples-per-prompt", "--global-batch-size"
_TENSOR, _ENGINE = "--tensor-model-parallel-size", "--rollout-num-gpus-per-engine"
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
_CONFIG_KEYS = {
    "--num-layers": "num_hidden_layers",
    "--hidden-size": "hidden_size",
    "--ffn-hidden-size": "intermediate_size",
    "--num-attention-heads": "num_attention_heads",
    "--num-query-groups": "num_key_value_heads",
    "--rotary-base": "rope_theta",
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
        fitted = _fit(f.merge(given), own, request.total_gpus)
        settings = f.merge(given, fitted)
        BadInput.raise_any(_size_problems(settings, request.total_gpus))

        prepare = Preparation(request, through_ray=True)
        home = prepare.source() or self.in_image
        if home is None:
            raise BadInput(f"the image has no {self.name}", "give the recipe a `source`")
        folders = python_path(
            request, home, self.megatron, request.files.location if request.files else None
        )
        model = prepare.model()
        prompts = prepare.data(request.data, "prompt-label", ".jsonl", f.number(settings, _PROMPTS))
        placed = {
            "--hf-checkpoint": [model],
            **{name: [request.checkpoint_dir] for name in _CHECKPOINTS},
            **{"--prompt-data": [prompts], "--input-key": ["prompt"], "--label-key": ["label"]},
            "--actor-num-nodes": [str(request.nodes)],
            **{name: [str(request.gpus_per_node)] for name in _GPUS_PER_NODE},
        }
        if request.eval_data and "--eval-prompt-data" not in settings:
            name = "aime" if "aime" in request.eval_data.location.lower() else "own"
            placed["--eval-prompt-data"] = [
                name,
                prepare.data(request.eval_data, "prompt-label", ".jsonl"),
            ]
        prepare.command += [
            f"--expect={name}:{key}:{settings[name][0]}"
            for name, key in _CONFIG_KEYS.items()
            if name in settings
        ]
        if "--ref-load" not in settings:
            shape = f.to_words(
                {name: settings[name] for name in f.merge(of_model) if name in settings}
            )
            tool = [
                "python3",
                f"{home}/tools/convert_hf_to_torch_dist.py",
                *shape,
                *self.converter_flags,
            ]
            assert request.model
            converted = f"{request.cache_dir}/converted/{digest([request.model.version, tool])}"
            prepare.command += [f"--python-path={folder}" for folder in folders]
            prepare.command += [
                f"--convert-into={converted}",
                "--",
                *tool,
                "--hf-checkpoint",
                model,
                "--save",
            ]
            placed["--ref-load"] = [converted]

        parameters = count_parameters(request.model)
        gpus = ",".join(map(str, range(request.gpus_per_node)))
        return Launch(
            prepare=prepare.command,
            command=["python3", f"{home}/train.py", *f.to_words(settings | placed, request)],
            env={"HIP_VISIBLE_DEVICES": gpus} if self.lists_gpus else {},
            python_path=folders,
            notes=[f"sized for {request.total_gpus} GPUs: {' '.join(f.to_words(f.merge(fitted)))}"]
            if fitted
            else [],
            save_every=f.number(settings, "--save-interval", 0) or None,
            validate_every=f.number(settings, "--eval-interval", 0) or None,
            checkpoint_bytes=parameters and parameters * _BYTES_A_PARAMETER,
            total_steps=f.number(settings, "--num-rollout", 0) or None,
            needs_shared_disk=True,
            outputs_dir=request.outputs_dir,
            host_paths=host_paths(settings, request),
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


def _fit(settings: Settings, own: f.Flags, gpus: int) -> f.Flags:
    """Changes the recipe's sizes to ones that these GPUs divide, and never the user's."""
    sizes = {n: math.gcd(f.number(settings, n), gpus) for n in (_TENSOR, _ENGINE) if n not in own}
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
    groups = f.number(
        settings, "--num-query-groups", f.number(settings, "--num-attention-heads", 0)
    )
    if groups % f.number(settings, _TENSOR):
        yield Problem(
            f"the model's {groups} query groups cannot be split {f.number(settings, _TENSOR)} ways",
            f"{_TENSOR} 2",
        )
