"""Builds verl's command from a recipe, the cluster's size and the user's overrides."""

from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath

from orchestrator.errors import BadInput, Problem, choices_hint
from orchestrator.frameworks.common import data as data_sets
from orchestrator.frameworks.common import preparation
from orchestrator.frameworks.common.model_size import count_parameters
from orchestrator.frameworks.common.settings import host_paths
from orchestrator.frameworks.verl import (
    batches,
    epochs,
    fork,
    lengths,
    models,
    releases,
    reward,
    toy,
)
from orchestrator.frameworks.verl.batches import ROLLOUT, Settings
from orchestrator.frameworks.verl.checkpoints import estimate_bytes
from orchestrator.frameworks.verl.memory import UTILIZATION
from orchestrator.frameworks.verl.memory_plan import MemoryPlan, plan_memory
from orchestrator.frameworks.verl.models import ACTOR_MODEL, CRITIC_MODEL
from orchestrator.frameworks.verl.overrides import (
    ENGINE_GROUP,
    Override,
    added,
    fork_key_problem,
    key_problem,
    parse_overrides,
    setting,
    spelled_for,
    values_by_key,
)
from orchestrator.models.framework import Launch, Request
from orchestrator.node.host.samples import ROLLOUTS
from orchestrator.node.prepare.cache import held_out
from orchestrator.node.prepare.epochs import EPOCHS

_DATA_FILES = ("data.train_files", "data.val_files")
_DUMPS = "trainer.rollout_data_dir"
_ROLLOUT_ENGINES = ("vllm", "sglang", "trtllm")
_OWN_PRUNING = (
    "trainer.max_actor_ckpt_to_keep",
    "trainer.max_critic_ckpt_to_keep",
    "trainer.del_local_ckpt_after_load",
)
_MAX_LORA_RANK = 512  # vLLM's limit

CPU_ENV = {
    "VERL_USE_EXTERNAL_MODULES": "clusterctl_node.cpu.verl_platform",
    "VERL_PLATFORM": "cpu",
    # verl registers its FSDP engine for this device only.
    "VERL_ENGINE_DEVICE": "cuda",
    "TORCHDYNAMO_DISABLE": "1",
}
CPU_OVERRIDES = (
    "trainer.device=cpu",
    f"{ROLLOUT}.name=transformers",
    # Flash attention, and the unpadded batches that need it, exist only on GPUs.
    "++actor_rollout_ref.model.override_config.attn_implementation=sdpa",
    "++critic.model.override_config.attn_implementation=sdpa",
    "actor_rollout_ref.model.use_remove_padding=False",
    "critic.model.use_remove_padding=False",
    "ray_kwargs.ray_init.runtime_env.py_executable='python3 -m clusterctl_node.cpu.fork_server'",
    # One helper of each kind is plenty for a small batch.
    f"{ROLLOUT}.agent.num_workers=1",
    "reward.num_workers=1",
    "transfer_queue.backend.SimpleStorage.num_data_storage_units=1",
    "data.dataloader_num_workers=0",
)


def plan(request: Request) -> Launch:
    request, toy_notes = toy.adjust(request)
    assert request.model and request.data
    gpus = request.total_gpus
    release = releases.release_of(request)
    typed = parse_overrides(request.overrides)
    own = [spelled_for(override, release) for override in typed]
    notes = [
        f"verl {release} spells {before.key} as {after.key}"
        for before, after in zip(typed, own, strict=True)
        if before != after
    ]
    own = [reward.placed(override, request) for override in own]
    own_keys = {override.key for override in own}

    of_recipe = [
        reward.placed(spelled_for(override, release), request)
        for override in parse_overrides(request.recipe_overrides)
    ]
    base = _merge([*of_recipe, *parse_overrides(CPU_OVERRIDES if request.on_cpu else [])])
    left_out = [
        item for item in batches.DEFAULT_SIZES.items() if item[0] not in values_by_key(base)
    ]
    base = _merge([*base, *(setting(*item) for item in left_out)])
    row_format = "own-reward" if values_by_key([*base, *own]).get(reward.PATH) else "gsm8k"
    fitted = batches.fit_to_gpus(values_by_key(base), gpus)
    resized = [f"{key}={size}" for key, size in fitted.items() if key not in own_keys]
    if resized:
        notes.append(f"sized for {gpus} GPUs: {' '.join(resized)}")
    sets = _data_sets(request, row_format)
    placed = _placement(request, sets["--data"][-1], sets.get("--eval-data", sets["--data"])[-1])
    chosen = [each for each in of_recipe if each.key in {default.key for default in placed}]
    overrides = _merge(
        [*base, *(setting(*item) for item in fitted.items()), *placed, *chosen, *own]
    )
    own_keys |= {override.key for override in chosen}
    settings = values_by_key(overrides)
    if batches.uses_critic(settings) and CRITIC_MODEL not in settings and ACTOR_MODEL in settings:
        overrides.append(setting(CRITIC_MODEL, str(settings[ACTOR_MODEL])))
    extending = [spelled_for(o, release) for o in parse_overrides(request.recipe.added_overrides)]
    fixed = {*values_by_key([*extending, *own]), *(override.key for override in own)}
    if EPOCHS not in fixed and (more := epochs.raised(values_by_key(overrides))):
        overrides = _merge([*overrides, setting(EPOCHS, more)])
        notes.append(f"so that the steps and not the epochs end the run: {EPOCHS}={more}")
    settings = values_by_key(_with_implied(overrides, release))

    problems = [
        *_key_problems([*of_recipe, *own], request, release),
        *_placement_problems(placed, settings),
        *_eval_problems(request, own_keys),
        *reward.problems(settings, request),
        *_value_problems(settings, request),
        *releases.image_problems(settings, request, batches.uses_critic(settings)),
        *lengths.problems(settings, release),
    ]
    removed = [key for key in values_by_key(base) if key not in settings]
    problems += [Problem(f"the job needs {key}", f"drop ~{key}") for key in removed]
    if not removed:
        of_sizes = batches.size_problems(settings, gpus, release)
        problems += batches.with_whole_fix(of_sizes, settings, gpus, release)
    prepares_data = not own_keys >= set(_DATA_FILES)
    if prepares_data:
        problems += _data_problems(request, row_format, settings, release)
    if problems:
        raise BadInput.from_problems(problems)

    on_gpus = settings.get("trainer.device") != "cpu"
    memory = MemoryPlan()
    if on_gpus:
        memory = plan_memory(values_by_key(overrides), request, release, fixed, values_by_key(base))
    leaner = [setting(key, value) for key, value in memory.changes.items()]
    overrides = _with_implied(_merge([*overrides, *leaner]), release)

    folders = {
        key: models.folder_of(name, request) for key, name in models.hub_models(settings).items()
    }
    arguments = [str(override) for override in models.with_folders(overrides, folders)]
    prepare = _prepare_command(request, settings, sets if prepares_data else {}, own_keys)
    dumps = settings.get(_DUMPS)
    if request.on_cpu:
        notes.append("on CPU the rollout runs on transformers; a cluster uses vLLM")
    elif own_keys & set(_DATA_FILES):
        notes.append("data.*_files are paths on the hosts; --data copies from this machine")
    return Launch(
        prepare=[*prepare, "--", *arguments],
        command=["python3", "-m", "verl.trainer.main_ppo", *arguments],
        env=CPU_ENV if request.on_cpu else {},
        notes=[*notes, *memory.notes, *toy_notes],
        warnings=[*lengths.warnings(settings, release), *memory.warnings],
        memory=memory.memory,
        on_gpus=on_gpus,
        save_every=_interval(settings, "trainer.save_freq"),
        validate_every=_interval(settings, "trainer.test_freq"),
        checkpoint_bytes=None if ACTOR_MODEL in own_keys else _checkpoint_bytes(request, settings),
        needs_shared_disk=_loads_all_shards(settings),
        python_path=_python_path(request),
        job_env=reward.imports(settings, request),
        outputs_dir=request.outputs_dir,
        rollouts_dir=str(PurePosixPath(request.outputs_dir, str(dumps))) if dumps else None,
        host_paths=host_paths(settings, request),
        row_format=row_format if prepares_data else None,
    )


def _data_sets(request: Request, row_format: str) -> dict[str, list[str]]:
    """By the flag that readies each on the nodes: its format, kind, location and folder."""
    uses = {"--data": ["train"] if request.eval_data else [], "--eval-data": ["test"]}
    return {
        flag: [
            *(row_format, data.kind, data.location),
            data_sets.folder_of(request, data, row_format, *uses[flag]),
        ]
        for flag, data in (("--data", request.data), ("--eval-data", request.eval_data))
        if data
    }


def _python_path(request: Request) -> list[str]:
    return preparation.python_path(request, preparation.source_of(request)[0])


def _prepare_command(
    request: Request, settings: Settings, sets: dict[str, list[str]], own_keys: set[str]
) -> list[str]:
    assert request.model
    command = ["python3", "-m", "clusterctl_node.prepare.verl"]
    for name in dict.fromkeys(models.hub_models(settings).values()):
        command += ["--hub-model", name, models.folder_of(name, request)]
    for flag, words in sets.items():
        command += [flag, *words]
    command += ["--columns", data_sets.columns_json(request)] if sets else []
    command += preparation.source_of(request)[1]
    command += [f"--python-path={folder}" for folder in _python_path(request)]
    command += [f"--imports={each}" for each in reward.imports(settings, request).values()]
    if request.model.kind == "generated" and ACTOR_MODEL not in own_keys:
        command.append("--generate-model")
    if batches.uses_critic(settings):
        command.append("--critic")
    if epochs.may_run_out(settings):
        command.append("--check-epochs")
    return command


def _with_implied(overrides: list[Override], release: str | None) -> list[Override]:
    settings = values_by_key(overrides)
    # Unfiltered, one prompt over the limit crashes the step that meets it.
    implied = {lengths.FILTER: True, **lengths.critic_limits(settings, release)}
    given = {override.key for override in overrides} | set(settings)
    return [*overrides, *(added(key, value) for key, value in implied.items() if key not in given)]


def _interval(settings: Settings, key: str) -> int | None:
    steps = settings.get(key)
    return steps if isinstance(steps, int) and steps > 0 else None


def _loads_all_shards(settings: Settings) -> bool:
    """With FSDP, each rank loads only the shard that it saved."""
    keys = (ENGINE_GROUP, f"{batches.ACTOR}.strategy", "critic.strategy")
    return any(settings.get(key) in ("megatron", "torchtitan") for key in keys)


def _checkpoint_bytes(request: Request, settings: Settings) -> int | None:
    parameters = count_parameters(request.model)
    lora = bool(settings.get("actor_rollout_ref.model.lora_rank"))
    return parameters and estimate_bytes(parameters, batches.uses_critic(settings), lora)


def _merge(overrides: Iterable[Override]) -> list[Override]:
    """Each key once: where it first stood, with its last value."""
    return list({override.key: override for override in overrides}.values())


def _placement(request: Request, train_folder: str, test_folder: str) -> list[Override]:
    assert request.model
    return [
        setting("data.train_files", f"{train_folder}/train.parquet"),
        setting("data.val_files", f"{test_folder}/test.parquet"),
        setting(ACTOR_MODEL, request.model.location),
        setting("trainer.nnodes", request.nodes),
        setting("trainer.n_gpus_per_node", request.gpus_per_node),
        setting("trainer.experiment_name", request.run_name),
        setting("trainer.default_local_dir", request.checkpoint_dir),
        setting(_DUMPS, f"{request.checkpoint_dir}/{ROLLOUTS}"),
    ]


def _key_problems(own: list[Override], request: Request, release: str | None) -> list[Problem]:
    """The keys of a verl from a repository are checked on the nodes, which have it."""
    folder = request.source and request.source.local_path
    keys = fork.keys_of(folder) if folder else None
    if any(each.key == ENGINE_GROUP for each in own) or (request.recipe.source and not keys):
        return []
    found = (fork_key_problem(o, keys) if keys else key_problem(o, release) for o in own)
    return list(filter(None, found))


def _placement_problems(placed: list[Override], settings: Settings) -> Iterator[Problem]:
    flags = {
        "trainer.nnodes": "--nodes",
        "trainer.n_gpus_per_node": "--gpu",
        "trainer.default_local_dir": "--checkpoint-dir",
    }
    for override in placed:
        key, value = override.key, settings.get(override.key)
        if key in flags and value != override.value:
            message = f"{key}={value} disagrees with this run's {override.value}"
            yield Problem(message, f"leave it out, and use {flags[key]}")
        elif value in ("", None, []) and key != _DUMPS:
            yield Problem(f"{key} is empty", "is a shell variable unset? Leave it out, or fill it")


def _eval_problems(request: Request, own_keys: set[str]) -> Iterator[Problem]:
    if request.eval_data and "data.val_files" in own_keys:
        yield Problem("data.val_files would take the place of eval_data", "leave one of them out")


def _value_problems(settings: Settings, request: Request) -> Iterator[Problem]:
    engine = settings.get(f"{ROLLOUT}.name")
    if request.on_cpu and engine != "transformers":
        yield Problem(f"the {engine} rollout needs GPUs", f"leave out {ROLLOUT}.name with --local")
    # An external module can register an engine of its own.
    extended = request.on_cpu or "VERL_USE_EXTERNAL_MODULES" in request.variables
    if engine not in _ROLLOUT_ENGINES and not extended:
        hint = choices_hint(str(engine), _ROLLOUT_ENGINES)
        yield Problem(f"verl has no rollout engine '{engine}'", hint)
    loggers = settings.get("trainer.logger")
    loggers = loggers if isinstance(loggers, list) else [loggers]
    if "console" not in loggers:
        wanted = ",".join(["console", *map(str, filter(None, loggers))])
        yield Problem(
            "clusterctl reads steps from the console logger", f"'trainer.logger=[{wanted}]'"
        )
    if "wandb" in loggers and not request.variables & {"WANDB_API_KEY", "WANDB_MODE"}:
        yield Problem("the wandb logger has no key", "export WANDB_API_KEY; it travels as a secret")
    if (
        settings.get(f"{ROLLOUT}.val_kwargs.do_sample")
        and settings.get(f"{ROLLOUT}.temperature") == 0
    ):
        yield Problem(
            "sampled validation needs a temperature above 0", f"{ROLLOUT}.temperature=1.0"
        )
    share = settings.get(UTILIZATION, 1)
    if not ("${" in str(share) or (type(share) in (int, float) and 0 < share <= 1)):
        message = f"{UTILIZATION} is a part of a GPU, above 0 and at most 1, not {share!r}"
        yield Problem(message, f"{UTILIZATION}=0.6")
    for key in _OWN_PRUNING:
        if settings.get(key):
            message = f"with {key}, verl prunes on one host only and can remove the last checkpoint"
            yield Problem(message, "leave it out, and use --keep-checkpoints N")
    rank_key = "actor_rollout_ref.model.lora_rank"
    rank = settings.get(rank_key)
    if engine == "vllm" and isinstance(rank, int) and rank > _MAX_LORA_RANK:
        yield Problem(f"vLLM cannot serve a LoRA rank of {rank}", f"{rank_key}={_MAX_LORA_RANK}")


def _data_problems(
    request: Request, row_format: str, settings: Settings, release: str | None
) -> list[Problem]:
    batch, data = settings.get(batches.BATCH), request.data
    assert data
    try:
        found = data_sets.contents(request, data, row_format)
        for_eval = request.eval_data and data_sets.contents(request, request.eval_data, row_format)
    except BadInput as error:
        return error.problems
    sources = [name for each in (found, for_eval) if each for name in each.data_sources]
    if unscored := list(reward.source_problems(sources, settings, request)):
        return unscored
    counts = found.rows if found else None
    is_whole = request.eval_data or "test" in (counts or {})
    rows = counts and counts["train"] - (0 if is_whole else held_out(counts["train"]))
    if isinstance(rows, int) and isinstance(batch, int) and rows < batch:
        message = f"the {rows} training rows in {data} do not fill one batch of {batch}"
        return [Problem(message, f"lower {batches.BATCH}, or add rows")]
    return epochs.problems(settings, rows, release) if isinstance(rows, int) else []
