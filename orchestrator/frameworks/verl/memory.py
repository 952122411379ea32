"""What each GPU holds in each phase of verl's step, with FSDP and vLLM on the same GPUs.

docs/memory.md has the reasoning, and the measurements that the factors come from.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from orchestrator.frameworks.common.model_shape import ModelShape
from orchestrator.frameworks.verl import batches, engines, lengths
from orchestrator.frameworks.verl.batches import ACTOR, REFERENCE, ROLLOUT, Settings
from orchestrator.models.gpus import GIB

POLICY_MODEL, CRITIC_MODEL = "actor_rollout_ref.model", "critic.model"
ACTOR_FSDP = f"{ACTOR}.fsdp_config"
UTILIZATION = f"{ROLLOUT}.gpu_memory_utilization"
DEFAULT_UTILIZATION = 0.5
DEFAULT_BUCKET_BYTES = 2 * GIB
LAYERED_SUMMON = f"{ROLLOUT}.layered_summon"

# An allowance, not a measurement: both processes' ROCm runtime and RCCL buffers, and vLLM's graphs.
RUNTIME_BYTES = 8 * GIB
# Likewise, for what vLLM's share must hold beside the weights and the cache.
_ENGINE_WORK_BYTES = 4 * GIB
# With a cache for fewer rows than this, a rollout would crawl.
_MIN_CACHED_ROWS = 32
# Copies of a micro-batch's logits. An entropy that is not compiled makes two more in fp32.
_UPDATE_COPIES, _EAGER_ENTROPY_COPIES = 4, 5
_TRANSFER_BUCKET = f"{ROLLOUT}.checkpoint_engine.update_weights_bucket_megabytes"
_HALF_PRECISION = ("bf16", "bfloat16", "fp16", "float16")


class UnknownMemory(Exception):
    """The job is one that the estimate does not describe. The message says why."""


@dataclass(frozen=True)
class Workload:
    """All that the estimate needs beside verl's settings."""

    actor: ModelShape
    critic: ModelShape | None
    nodes: int
    gpus_per_node: int
    gpu_bytes: int
    release: str | None

    @property
    def gpus(self) -> int:
        return self.nodes * self.gpus_per_node


@dataclass(frozen=True)
class Phase:
    name: str
    # Weights, gradients, optimizer state and vLLM's share: there however short the rows are.
    floor: float
    # Activations and buffers, with every row at its greatest length.
    working: float = 0

    @property
    def needed(self) -> int:
        return round(self.floor + self.working) + RUNTIME_BYTES

    def beside(self, buffer: float) -> "Phase":
        return Phase(self.name, self.floor, self.working + buffer)


@dataclass(frozen=True)
class Engine:
    """One GPU's part of vLLM."""

    share: float
    weights: float
    needed: float


@dataclass(frozen=True)
class Estimate:
    phases: list[Phase]
    engine: Engine
    # What offloading moves from each GPU to its host.
    offloaded: float

    @property
    def peak(self) -> Phase:
        return max(self.phases, key=lambda phase: phase.needed)


def number(settings: Settings, key: str, default: float | None = None) -> float:
    value = default if settings.get(key) is None else settings[key]
    if not isinstance(value, int | float) or not abs(value) < 10**9:
        raise UnknownMemory(f"{key} is not a plain number")
    return value


def longest_row(settings: Settings) -> int:
    row = lengths.longest_row(settings)
    if row is None:
        raise UnknownMemory(f"{lengths.PROMPT} or {lengths.RESPONSE} is not a plain number")
    return row


def critic_fsdp(settings: Settings) -> str:
    """The section as these settings spell it."""
    new, old = engines.CRITIC_FSDP_SPELLINGS
    return old if any(key.startswith(old) for key in settings) else new


class _Model:
    """One GPU's part of a model under FSDP."""

    def __init__(
        self, shape: ModelShape, settings: Settings, gpus: int, part: str, model: str, fsdp: str
    ) -> None:
        self.shape = shape
        group = number(settings, f"{fsdp}.fsdp_size", -1)
        self.shards = group if 1 <= group < gpus else gpus
        self.checkpoints = settings.get(f"{model}.enable_gradient_checkpointing", True)
        self.lora_rank = max(number(settings, f"{model}.lora_rank", 0), 0)
        self.stored_bytes = 2 if settings.get(f"{fsdp}.model_dtype") in _HALF_PRECISION else 4
        computed_in = settings.get(f"{fsdp}.mixed_precision.param_dtype", "bf16")
        self.value_bytes = 2 if computed_in in _HALF_PRECISION else 4

        # The critic has one output where the others have one for each token of the vocabulary.
        self.outside_layers = shape.embedding if part == "critic" else shape.outside_layers
        parameters = shape.parameters - shape.outside_layers + self.outside_layers
        adapted = 7 * shape.hidden + 3 * shape.intermediate + 2 * shape.query_width
        adapter = self.lora_rank * shape.layers * (adapted + 2 * shape.kv_width)
        self.weights = (parameters + adapter) * self.stored_bytes / self.shards
        self.gradients = (adapter or parameters) * self.stored_bytes / self.shards
        self.optimizer = 2 * self.gradients

        self.offloads_weights = bool(settings.get(f"{fsdp}.param_offload"))
        self.offloads_optimizer = bool(settings.get(f"{fsdp}.optimizer_offload"))
        self.offloaded = (
            self.weights * self.offloads_weights + self.optimizer * self.offloads_optimizer
        )
        if settings.get(f"{part}.strategy") == "fsdp2" and settings.get(f"{fsdp}.offload_policy"):
            self.offloaded = self.weights + self.gradients + self.optimizer
            self.weights = self.gradients = self.optimizer = 0
        # By default, torch's Adam steps all tensors at once, through one more copy of them.
        adam = f"{part}.optim.override_optimizer_config"
        is_in_place = settings.get(f"{adam}.fused") or settings.get(f"{adam}.foreach") is False
        self.step_copy = 0 if is_in_place else self.gradients

    @property
    def idle(self) -> float:
        return self.scoring - self.weights * self.offloads_weights

    @property
    def scoring(self) -> float:
        return self.weights + self.optimizer * (not self.offloads_optimizer)

    @property
    def updating(self) -> float:
        return self.weights + self.gradients + self.optimizer + self.step_copy

    @property
    def embeddings(self) -> float:
        return self.outside_layers * self.value_bytes

    @property
    def gathered(self) -> float:
        """The embeddings stay whole through a pass, with the layer at work and the next one."""
        return self.embeddings + 2 * self.shape.per_layer * self.value_bytes

    def _layer_activations(self, tokens: float) -> float:
        """What one layer keeps for its backward pass."""
        shape = self.shape
        widths = 8 * shape.hidden + 2 * (shape.query_width + shape.kv_width)
        return tokens * (widths + 4 * shape.intermediate) * self.value_bytes

    def scoring_work(self, tokens: float, logit_copies: float) -> float:
        layer = tokens * (4 * self.shape.hidden + 3 * self.shape.intermediate) * self.value_bytes
        return self.gathered + max(layer, self._logits(tokens, logit_copies))

    def update_work(self, tokens: float, logit_copies: float) -> float:
        shape, layer = self.shape, self._layer_activations(tokens)
        inputs = tokens * shape.hidden * self.value_bytes
        kept = shape.layers * (inputs if self.checkpoints else layer)
        # A unit's gradient is whole, and then also in fp32, until it is reduced.
        unreduced = 0 if self.lora_rank else 2 * self.value_bytes + 4
        passes = max(
            self.gathered + kept + self._logits(tokens, logit_copies),
            self.gathered + kept + layer + unreduced * shape.per_layer,
            self.gathered + unreduced * self.outside_layers,
        )
        # The passes are over before Adam's step, so they use the room of its copy.
        return max(passes - self.step_copy, 0)

    def _logits(self, tokens: float, copies: float) -> float:
        return copies * tokens * self.shape.vocabulary * self.value_bytes


def estimate(settings: Settings, workload: Workload) -> Estimate:
    require_known_job(settings)
    settings = {**settings, **lengths.critic_limits(settings, workload.release)}
    gpus = workload.gpus
    actor = _Model(workload.actor, settings, gpus, ACTOR, POLICY_MODEL, ACTOR_FSDP)
    critic = workload.critic and _Model(
        workload.critic, settings, gpus, "critic", CRITIC_MODEL, critic_fsdp(settings)
    )
    engine = rollout_engine(settings, workload)
    sleeps = settings.get(f"{ROLLOUT}.free_cache_engine", True)
    awake = 0 if sleeps else engine.share
    idle_critic = critic.idle if critic else 0

    phases = [
        Phase("the rollout", engine.share + actor.idle + idle_critic),
        _weight_sync(settings, actor, idle_critic + (awake or engine.weights)),
        *_actor_phases(settings, workload, actor, idle_critic + awake),
    ]
    # FSDP leaves a model's embeddings gathered until a backward pass, and the reference has none.
    if critic:
        of_critic = _critic_phases(settings, workload, critic, actor.idle + awake)
        phases += [phase.beside(actor.embeddings) for phase in of_critic]
    if batches.uses_reference(settings) and not actor.lora_rank:
        phases = [phase.beside(actor.embeddings) for phase in phases]
    return Estimate(phases, engine, actor.offloaded + (critic.offloaded if critic else 0))


def require_known_job(settings: Settings) -> None:
    if engines.engine_of(settings) is None:
        raise UnknownMemory("the estimate does not cover this training engine")
    if key := batches.unresolved_size(settings):
        raise UnknownMemory(f"{key} is not a plain number")
    known: dict[str, tuple[object, ...]] = {
        engines.ENGINE: (engines.FSDP,),
        f"{ROLLOUT}.name": ("vllm",),
        f"{ROLLOUT}.checkpoint_engine.backend": ("naive",),
        f"{ROLLOUT}.quantization": (None,),
        "reward.reward_model.enable": (False,),
        "distillation.enabled": (False,),
        "trainer.val_only": (False,),
        f"{POLICY_MODEL}.hf_config_path": (None,),
        f"{POLICY_MODEL}.override_config.num_hidden_layers": (None,),
        f"{POLICY_MODEL}.lora_adapter_path": (None,),
    }
    for part in (ACTOR, "critic") if batches.uses_critic(settings) else (ACTOR,):
        known[f"{part}.strategy"] = ("fsdp", "fsdp2")
        known[f"{part}.optim.optimizer"] = ("AdamW", "Adam")
    for key, values in known.items():
        if key in settings and settings[key] not in values:
            raise UnknownMemory(f"the estimate does not cover {key}={settings[key]}")


def rollout_engine(settings: Settings, workload: Workload) -> Engine:
    shape = workload.actor
    tensor = number(settings, batches.TENSOR_PARALLEL, 2)
    stages = number(settings, f"{ROLLOUT}.pipeline_model_parallel_size", 1)
    # vLLM spreads experts over its data-parallel ranks too.
    split = max(tensor, number(settings, f"{ROLLOUT}.expert_parallel_size", 1))
    weights = 2 * shape.parameters / (split * stages)
    # vLLM refuses to start unless one sequence of the model's whole context fits in its cache.
    context = number(settings, lengths.ENGINE_CONTEXT, shape.context)
    tokens = max(context, _MIN_CACHED_ROWS * longest_row(settings))
    cache = tokens * 4 * shape.layers * shape.kv_width / (min(tensor, shape.kv_heads) * stages)
    share = number(settings, UTILIZATION, DEFAULT_UTILIZATION) * workload.gpu_bytes
    return Engine(share, weights, weights + cache + _ENGINE_WORK_BYTES)


def _weight_sync(settings: Settings, actor: _Model, others: float) -> Phase:
    floor = others + actor.scoring
    if actor.lora_rank and actor.shards > 1 and not settings.get(LAYERED_SUMMON):
        # To collect the adapter, verl gathers the whole model on every GPU.
        floor += actor.shape.parameters * actor.stored_bytes
    bucket = number(settings, _TRANSFER_BUCKET, DEFAULT_BUCKET_BYTES >> 20) * 2**20
    unit = max(actor.outside_layers, actor.shape.per_layer) * actor.stored_bytes
    # The state dict is a copy of the trained shards, made from one gathered unit at a time.
    return Phase("the weight sync", floor, bucket + actor.gradients + 1.5 * unit)


def _actor_phases(
    settings: Settings, workload: Workload, actor: _Model, others: float
) -> Iterator[Phase]:
    has_logits = not settings.get(f"{POLICY_MODEL}.use_fused_kernels")
    is_compiled = settings.get(f"{ACTOR_FSDP}.use_torch_compile", True)
    copies = has_logits * (1 if is_compiled else _EAGER_ENTROPY_COPIES)
    work = actor.scoring_work(_tokens(settings, workload, ROLLOUT), copies)
    yield Phase("the actor's log-probs", others + actor.scoring, work)
    if batches.uses_reference(settings):
        # Its shards stay on the host. With LoRA it is the actor without the adapter.
        floor = others + (actor.scoring if actor.lora_rank else actor.idle)
        work = actor.scoring_work(_tokens(settings, workload, REFERENCE), has_logits)
        yield Phase("the reference's log-probs", floor, work)
    work = actor.update_work(_tokens(settings, workload, ACTOR), has_logits * _UPDATE_COPIES)
    yield Phase("the actor's update", others + actor.updating, work)


def _critic_phases(
    settings: Settings, workload: Workload, critic: _Model, others: float
) -> Iterator[Phase]:
    key = lengths.CRITIC_SCORING_TOKENS
    rows = settings[batches.BATCH] * settings.get(batches.SAMPLES, 1) / workload.gpus
    tokens = min(number(settings, key, lengths.DEFAULTS[key]), rows * longest_row(settings))
    yield Phase("the critic's values", others + critic.scoring, critic.scoring_work(tokens, 0))
    work = critic.update_work(_tokens(settings, workload, "critic"), 0)
    yield Phase("the critic's update", others + critic.updating, work)


def micro_batch_key(settings: Settings, part: str, release: str | None) -> tuple[str, bool]:
    """The key that decides this part's micro-batch, and whether it counts tokens and not rows."""
    if part in (ROLLOUT, REFERENCE):
        by_tokens = settings.get(
            f"{part}.log_prob_use_dynamic_bsz", batches.is_dynamic(settings, ACTOR)
        )
        if not by_tokens:
            return f"{part}.log_prob_micro_batch_size_per_gpu", False
        own = f"{part}.log_prob_max_token_len_per_gpu"
        return own if own in settings else lengths.ACTOR_TOKENS, True
    limit = f"{part}.ppo_max_token_len_per_gpu"
    is_given = batches.fills_by_tokens(settings, part, release) and limit in settings
    if is_given or batches.is_dynamic(settings, part):
        return limit, True
    return f"{part}.ppo_micro_batch_size_per_gpu", False


def _tokens(settings: Settings, workload: Workload, part: str) -> float:
    """In one GPU's largest micro-batch."""
    key, by_tokens = micro_batch_key(settings, part, workload.release)
    size, row = number(settings, key, lengths.DEFAULTS.get(key)), longest_row(settings)
    if not by_tokens:
        owner = "critic" if part == "critic" else ACTOR
        return size * row / number(settings, engines.sequence_key(settings, owner), 1)
    prompts = settings[batches.BATCH]
    if part in (ACTOR, "critic"):
        prompts = settings.get(f"{part}.ppo_mini_batch_size", settings[batches.MINI_BATCH])
    rows: int = math.ceil(prompts * settings.get(batches.SAMPLES, 1) / workload.gpus)
    return min(size, rows * row)
