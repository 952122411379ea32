"""Builds verl's command from a recipe, the cluster's size and the user's overrides."""

from collections.abc import Iterator
from pathlib import PurePosixPath

from orchestrator.errors import BadInput, Problem
from orchestrator.frameworks.common import data as data_sets
from orchestrator.frameworks.common import preparation
from orchestrator.frameworks.common.model_size import count_parameters
from orchestrator.frameworks.common.settings import host_paths
from orchestrator.frameworks.verl import (
    batches,
    checks,
    combine,
    configs,
    engines,
    epochs,
    lengths,
    merger,
    models,
    pasted,
    pools,
    releases,
    reward,
    toy,
)
from orchestrator.frameworks.verl.batches import ROLLOUT, Settings
from orchestrator.frameworks.verl.checkpoints import estimate_bytes
from orchestrator.frameworks.verl.combine import Layers
from orchestrator.frameworks.verl.configs import Config
from orchestrator.frameworks.verl.keys import added
from orchestrator.frameworks.verl.memory_plan import MemoryPlan, plan_memory
from orchestrator.frameworks.verl.models import ACTOR_MODEL, CRITIC_MODEL
from orchestrator.frameworks.verl.overrides import (
    Override,
    merged,
    setting,
    values_by_key,
)
from orchestrator.models.framework import Launch, Request
from orchestrator.node.host.samples import ROLLOUTS
from orchestrator.node.prepare.cache import held_out
from orchestrator.node.prepare.epochs import EPOCHS

_DATA_FILES = ("data.train_files", "data.val_files")
_DUMPS = "trainer.rollout_data_dir"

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
    request, config = combine.with_config(request)
    request, toy_notes = toy.adjust(request)
    assert request.model and request.data
    release = releases.release_of(request)
    schema = combine.schema_of(request, config, release)
    layers = combine.layers_of(request, config, schema, CPU_OVERRIDES if request.on_cpu else ())
    given = layers.settings
    pool = pools.of_trainer(given, request)
    layers.recipe, layers.own = pasted.translated(layers.recipe), pasted.translated(layers.own)
    if not config.is_unread:
        layers.use_per_gpu_sizes(pool.gpus)
        layers.fit_sizes(pool.gpus, release)
    notes = [*layers.notes, *pasted.notes(given, request, pool)]

    row_format = "own-reward" if given.get(reward.PATH) else "gsm8k"
    sets = _data_sets(request, row_format)
    placed = _placement(request, pool, sets)
    chosen = [each for each in layers.recipe if each.key in {default.key for default in placed}]
    own_keys = set(values_by_key([*chosen, *layers.own]))
    overrides = merged([*layers.recipe, *layers.sizes, *placed, *chosen, *layers.own])
    if not config.is_unread:
        overrides = _completed(overrides, layers.fixed, notes)
    settings = values_by_key(
        overrides if config.is_unread else _with_implied(overrides, layers.fixed, release)
    )

    key_problems, unchecked = checks.judge_keys(overrides, request, config, schema)
    problems = [
        *key_problems,
        *pasted.problems(given),
        *checks.placement_problems([each for each in placed if each.key != _DUMPS], settings),
        *_eval_problems(request, own_keys),
        *reward.problems(settings, request),
        *checks.engine_problems(settings, request, release),
        *checks.value_problems(settings, request, config),
        *(pools.unsized(settings) if release else ()),
    ]
    if not config.is_unread:
        resizing = pasted.resizing(given, request, pool)
        problems += checks.job_problems(settings, request, release, pool.gpus, resizing)
        problems += checks.group_problems(settings, layers.fixed)
    prepares_data = not own_keys >= set(_DATA_FILES)
    if prepares_data:
        problems += _data_problems(request, row_format, settings, release)
    BadInput.raise_any(problems)

    on_gpus = settings.get(pasted.DEVICE) != "cpu"
    memory = MemoryPlan()
    if on_gpus and not config.is_unread:
        usual = values_by_key(layers.recipe)
        memory = plan_memory(values_by_key(overrides), request, release, layers.fixed, usual)
    overrides = merged([*overrides, *(setting(*item) for item in memory.changes.items())])
    if not config.is_unread:
        overrides = _with_implied(overrides, layers.fixed, release)

    folders = {
        key: models.folder_of(name, request) for key, name in models.hub_models(settings).items()
    }
    arguments = configs.arguments(models.with_folders(overrides, folders), config, release)
    prepare = _prepare_command(request, settings, sets if prepares_data else {}, own_keys)
    dumps = settings.get(_DUMPS)
    notes += [*unchecked, *_notes(request, config, layers, own_keys), *memory.notes, *toy_notes]
    has_size = ACTOR_MODEL not in own_keys and not config.is_unread
    is_shared = pool.gpus < request.total_gpus
    return Launch(
        prepare=[*prepare, "--", *arguments],
        command=[*configs.PROGRAM, *arguments],
        env=CPU_ENV if request.on_cpu else {},
        notes=notes,
        warnings=[
            *checks.file_warnings(config, schema),
            *_warnings(settings, request, config, own_keys, release),
            *memory.warnings,
        ],
        memory=memory.memory,
        on_gpus=on_gpus,
        save_every=_interval(settings, "trainer.save_freq"),
        validate_every=_interval(settings, "trainer.test_freq"),
        checkpoint_bytes=_checkpoint_bytes(request, settings) if has_size else None,
        # Beside another pool, Ray may give a rank another host at each start.
        needs_shared_disk=engines.loads_all_shards(settings) or config.is_unread or is_shared,
        python_path=_python_path(request),
        job_env=reward.imports(settings, request),
        outputs_dir=request.outputs_dir,
        rollouts_dir=str(PurePosixPath(request.outputs_dir, str(dumps))) if dumps else None,
        host_paths=host_paths({**settings, configs.PATH: config.folders}, request),
        row_format=row_format if prepares_data else None,
        ranks=pool.gpus if is_shared else None,
        words_from_files=config.overrides if config.file else (),
    )


def _completed(overrides: list[Override], fixed: set[str], notes: list[str]) -> list[Override]:
    settings = values_by_key(overrides)
    if batches.uses_critic(settings) and CRITIC_MODEL not in settings and ACTOR_MODEL in settings:
        overrides = [*overrides, setting(CRITIC_MODEL, str(settings[ACTOR_MODEL]))]
    if EPOCHS not in fixed and (more := epochs.raised(settings)):
        overrides = merged([*overrides, setting(EPOCHS, more)])
        notes.append(f"so that the steps and not the epochs end the run: {EPOCHS}={more}")
    return overrides


def _notes(request: Request, config: Config, layers: Layers, own_keys: set[str]) -> Iterator[str]:
    if config.file:
        yield f"{config.file} is written into the command, so the nodes need no copy"
    if key := batches.unresolved_size(layers.settings):
        yield f"the batch sizes are not checked, since {key} refers to another key"
    # Such a command is likely a whole script, which counts on verl's defaults for the rest.
    if own_keys >= {ACTOR_MODEL, *_DATA_FILES}:
        kept = [
            each for each in merged([*layers.recipe, *layers.sizes]) if each.key not in layers.fixed
        ]
        if kept:
            yield f"the recipe adds these; ~KEY leaves one to verl: {' '.join(map(str, kept))}"
    if request.on_cpu:
        yield "on CPU the rollout runs on transformers; a cluster uses vLLM"
    elif own_keys & set(_DATA_FILES):
        yield "data.*_files are paths on the hosts; --data copies from this machine"


def _warnings(
    settings: Settings, request: Request, config: Config, own_keys: set[str], release: str | None
) -> Iterator[str]:
    yield from lengths.warnings(settings, release)
    yield from checks.warnings(settings, request)
    yield from pasted.warnings(settings)
    yield from merger.warnings(settings)
    yield from (f"{problem.message}, as in {problem.hint}" for problem in pools.unsized(settings))
    if not config.is_unread:
        return
    inputs = {ACTOR_MODEL: f"the model {request.model}", _DATA_FILES[0]: f"the data {request.data}"}
    kept = [
        *(text for key, text in inputs.items() if key not in own_keys),
        *combine.FOR_SUPERVISION,
    ]
    yield (
        "only the nodes can read this configuration, so sizes and memory are not checked. "
        f"The recipe's settings give way to it, except {', '.join(kept)}"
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
    if batches.uses_critic(settings) and CRITIC_MODEL in settings:
        command.append("--critic")
    if epochs.may_run_out(settings):
        command.append("--check-epochs")
    return command


def _with_implied(
    overrides: list[Override], fixed: set[str], release: str | None
) -> list[Override]:
    settings = values_by_key(overrides)
    # Unfiltered, one prompt over the limit crashes the step that meets it.
    implied = {lengths.FILTER: True, **lengths.critic_limits(settings, release)}
    given = {override.key for override in overrides} | set(settings) | fixed
    return [*overrides, *(added(key, value) for key, value in implied.items() if key not in given)]


def _interval(settings: Settings, key: str) -> int | None:
    steps = settings.get(key)
    return steps if isinstance(steps, int) and steps > 0 else None


def _checkpoint_bytes(request: Request, settings: Settings) -> int | None:
    parameters = count_parameters(request.model)
    is_megatron = engines.engine_of(settings) == engines.MEGATRON
    has_critic, lora = batches.uses_critic(settings), bool(models.lora_rank(settings))
    return parameters and estimate_bytes(parameters, has_critic, lora, is_megatron)


def _placement(request: Request, pool: pools.Pool, sets: dict[str, list[str]]) -> list[Override]:
    assert request.model
    return [
        setting("data.train_files", f"{sets['--data'][-1]}/train.parquet"),
        setting("data.val_files", f"{sets.get('--eval-data', sets['--data'])[-1]}/test.parquet"),
        setting(ACTOR_MODEL, request.model.location),
        setting(pools.NODES, pool.nodes),
        setting(pools.GPUS, pool.gpus_per_node),
        setting("trainer.experiment_name", request.run_name),
        setting(pasted.FOLDER, request.checkpoint_dir),
        setting(_DUMPS, f"{request.checkpoint_dir}/{ROLLOUTS}"),
    ]


def _eval_problems(request: Request, own_keys: set[str]) -> Iterator[Problem]:
    if request.eval_data and "data.val_files" in own_keys:
        yield Problem("data.val_files would take the place of eval_data", "leave one of them out")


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
