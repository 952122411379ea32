"""The settings that verl would refuse, or that it cannot train with on these hosts."""

from collections.abc import Collection, Iterator
from pathlib import PurePosixPath

from orchestrator.errors import Problem, choices_hint
from orchestrator.frameworks.verl import batches, engines, lengths, pasted, pools, releases
from orchestrator.frameworks.verl.batches import ROLLOUT, Settings
from orchestrator.frameworks.verl.configs import Config
from orchestrator.frameworks.verl.keys import Schema
from orchestrator.frameworks.verl.memory import UTILIZATION
from orchestrator.frameworks.verl.overrides import (
    Override,
    is_reference,
    parse_overrides,
    values_by_key,
)
from orchestrator.models.framework import Request

_ROLLOUT_ENGINES = ("vllm", "sglang", "trtllm")
_MAX_LORA_RANK = 512  # vLLM's limit
_NO_GROUPS = f"with {batches.SAMPLES}=1 each answer has no group to be compared with"


def judge_keys(
    overrides: list[Override], request: Request, config: Config, schema: Schema
) -> tuple[list[Problem], list[str]]:
    """The problems, and a note on the keys that only the image's verl can judge."""
    if config.is_unread or (request.recipe.source and schema.own_keys is None):
        return [], []
    found = {each.key: schema.problem(each) for each in schema.unlisted(overrides)}
    passed = " ".join(key for key, problem in found.items() if problem is None)
    note = f"the image's verl will judge these keys before training starts: {passed}"
    return list(filter(None, found.values())), [note] if passed else []


def file_warnings(config: Config, schema: Schema) -> Iterator[str]:
    """Hydra lets a file add any key, so verl would train without the setting that was meant."""
    for each in map(schema.spelled, parse_overrides(config.overrides)):
        if meant := schema.meant_by(each.key):
            yield f"{config.file} sets {each.key}, which verl does not have; did you mean {meant}?"


def placement_problems(placed: list[Override], settings: Settings) -> Iterator[Problem]:
    wanted = values_by_key(placed)
    for key in wanted:
        if key not in settings:
            yield Problem(f"the job needs {key}", "leave out the ~ that removes it")
        elif settings[key] in ("", None, []):
            yield Problem(f"{key} is empty", "is a shell variable unset? Leave it out, or fill it")
        # `pasted` does not take a key out of a mapping.
        elif key in (pools.NODES, pools.GPUS, pasted.FOLDER) and settings[key] != wanted[key]:
            yield Problem(f"{key} is set within a mapping", f"write {key}={settings[key]}")


def engine_problems(settings: Settings, request: Request, release: str | None) -> Iterator[Problem]:
    key = engines.ENGINE
    engine = settings.get(key, engines.FSDP)
    if engine == "mindspeed":
        yield Problem("the mindspeed engine needs Ascend NPUs", f"{key}={engines.MEGATRON}")
    elif engine not in engines.ENGINES and release and not request.recipe.source:
        hint = choices_hint(str(engine), engines.ENGINES)
        yield Problem(f"verl {release} has no training engine '{engine}'", hint)
    elif request.on_cpu and engine != engines.FSDP:
        yield Problem(f"the {engine} engine needs GPUs", f"leave out {key} with --local")


def job_problems(
    settings: Settings, request: Request, release: str | None, gpus: int, resizing: str | None
) -> Iterator[Problem]:
    """Those that can be told only from all of the job's settings."""
    yield from releases.image_problems(settings, request, batches.uses_critic(settings))
    yield from lengths.problems(settings, release)
    if missing := [key for key in batches.DEFAULT_SIZES if key not in settings]:
        yield Problem(f"the job needs {missing[0]}", "leave out the ~ that removes it")
        return
    of_sizes = batches.size_problems(settings, gpus, release)
    if of_sizes and resizing:
        # A refused plan prints no notes, and this one explains the count of GPUs.
        of_sizes[0] = of_sizes[0]._replace(message=f"{of_sizes[0].message} ({resizing})")
    yield from batches.with_whole_fix(of_sizes, settings, gpus, release)


def value_problems(settings: Settings, request: Request, config: Config) -> Iterator[Problem]:
    engine = settings.get(f"{ROLLOUT}.name")
    if request.on_cpu and engine != "transformers":
        yield Problem(f"the {engine} rollout needs GPUs", f"leave out {ROLLOUT}.name with --local")
    # An external module can register an engine of its own.
    extended = request.on_cpu or "VERL_USE_EXTERNAL_MODULES" in request.variables
    if engine is None and not config.is_unread:
        yield Problem(f"{ROLLOUT}.name is not set", f"{ROLLOUT}.name=vllm")
    elif engine not in (*_ROLLOUT_ENGINES, None) and not (extended or is_reference(engine)):
        hint = choices_hint(str(engine), _ROLLOUT_ENGINES)
        yield Problem(f"verl has no rollout engine '{engine}'", hint)
    loggers = settings.get(pasted.LOGGER)
    loggers = loggers if isinstance(loggers, list) else [loggers]
    if "console" not in loggers and not is_reference(loggers):
        wanted = ",".join(["console", *map(str, filter(None, loggers))])
        yield Problem(
            "clusterctl reads steps from the console logger", f"'trainer.logger=[{wanted}]'"
        )
    if "wandb" in loggers and not request.variables & {"WANDB_API_KEY", "WANDB_MODE"}:
        yield Problem(
            "the wandb logger has no key",
            "export WANDB_API_KEY, which travels as a secret; or give -e WANDB_MODE=offline",
        )
    if (
        settings.get(f"{ROLLOUT}.val_kwargs.do_sample")
        and settings.get(f"{ROLLOUT}.temperature") == 0
    ):
        yield Problem(
            "sampled validation needs a temperature above 0", f"{ROLLOUT}.temperature=1.0"
        )
    share = settings.get(UTILIZATION, 1)
    if not (is_reference(share) or (type(share) in (int, float) and 0 < share <= 1)):
        message = f"{UTILIZATION} is a part of a GPU, above 0 and at most 1, not {share!r}"
        yield Problem(message, f"{UTILIZATION}=0.6")
    yield from pasted.pruning_problems(settings)
    rank_key = "actor_rollout_ref.model.lora_rank"
    rank = settings.get(rank_key)
    if engine == "vllm" and isinstance(rank, int) and rank > _MAX_LORA_RANK:
        yield Problem(f"vLLM cannot serve a LoRA rank of {rank}", f"{rank_key}={_MAX_LORA_RANK}")


def group_problems(settings: Settings, fixed: Collection[str]) -> Iterator[Problem]:
    """verl trains so, on the plain reward. That is left to a user who names both settings."""
    is_meant = batches.SAMPLES in fixed and "algorithm.adv_estimator" in fixed
    if batches.lacks_groups(settings) and not is_meant:
        yield Problem(_NO_GROUPS, f"{batches.SAMPLES}=5")


def warnings(settings: Settings, request: Request) -> Iterator[str]:
    every = settings.get("trainer.save_freq")
    if isinstance(every, int) and every <= 0:
        yield (
            f"with trainer.save_freq={every} there is no checkpoint to recover from or to export; "
            "give the steps between saves"
        )
    engine = settings.get(f"{ROLLOUT}.name")
    if engine == "trtllm":
        yield f"the trtllm rollout needs NVIDIA GPUs; on AMD's, give {ROLLOUT}.name=vllm"
    elif engine == "sglang" and "vllm" in (request.image or ""):
        yield f"{request.image} is built for vLLM; for SGLang, give an --image that has it"
    if batches.SAMPLES in settings and batches.lacks_groups(settings):
        yield _NO_GROUPS
    for key, path in settings.items():
        is_file = key.endswith("_config_path") and PurePosixPath(str(path)).suffix == ".yaml"
        if is_file and not str(path).startswith(("/", "~", "$")):
            yield (
                f"verl runs in the run's own folder, which has no {path}; "
                "list the file under `files:` in a recipe, or give its path on the hosts"
            )
