"""Measures the GPU memory of each phase of verl's step, as one rank of many, on one GPU.

    python -m benchmarks.memory_step OUT.jsonl [CASE]...

It needs the default image's verl, and flash-attn's cross-entropy. verl's own workers, FSDP, losses
and optimizer run on random weights and on rows of the greatest length. The other ranks are torch's
fake process group, so the shards have their real sizes and RCCL's buffers are missing. So is vLLM.
"""

import fcntl
import json
import multiprocessing
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor, as_completed
from functools import partial
from pathlib import Path

import hydra
import torch
import torch.distributed as dist
import transformers
import verl
import yaml
from torch.testing._internal.distributed.fake_pg import FakeStore
from verl.utils import tensordict_utils as tu
from verl.utils.config import omega_conf_to_dataclass
from verl.utils.device import set_expandable_segments
from verl.workers.config import TrainingWorkerConfig
from verl.workers.engine_workers import ActorRolloutRefWorker, TrainingWorker
from verl.workers.utils.losses import value_loss
from verl.workers.utils.padding import left_right_2_no_padding

from benchmarks.memory_cases import CASES, MODELS

RECIPES = Path(__file__).parent.parent / "recipes"
WARM_UP_TOKENS = 8


def join_fake_group(gpus, rank):
    """Its collectives leave their outputs unset, and verl skips the optimizer after a NaN."""

    def all_gather(output, shard, *_, **__):
        output.view(-1, shard.numel()).copy_(shard.detach().view(1, -1))

    def reduce_scatter(output, input, *_, **__):
        output.copy_(input.view(-1)[: output.numel()].view_as(output))

    def all_gather_object(output, own, *_, **__):
        output[:] = [own] * len(output)

    os.environ.update(WORLD_SIZE=str(gpus), RANK=str(rank), MASTER_ADDR="", MASTER_PORT="")
    dist.init_process_group("fake", store=FakeStore(), rank=rank, world_size=gpus)
    dist.all_gather_into_tensor = all_gather
    dist.reduce_scatter_tensor = reduce_scatter
    dist.all_gather_object = all_gather_object


def packed_attention(_module, query, key, value, *_, scaling, position_ids, **__):
    """torch's flash attention over packed rows of one length, in place of flash-attn's."""
    rows = int((position_ids == 0).sum())
    split = [each[0].unflatten(1, (rows, -1)).transpose(0, 1) for each in (query, key, value)]
    output = torch.nn.functional.scaled_dot_product_attention(
        *split, is_causal=True, scale=scaling, enable_gqa=True
    )
    return output.transpose(1, 2).flatten(0, 1).unsqueeze(0), None


def build_without_weights():
    def from_config(auto_class, *_, config, torch_dtype, **__):
        return auto_class.from_config(config, dtype=torch_dtype, attn_implementation="packed")

    transformers.AttentionInterface.register("packed", packed_attention)
    for name in ("AutoModelForCausalLM", "AutoModelForTokenClassification"):
        getattr(transformers, name).from_pretrained = classmethod(from_config)


def randomize(worker):
    """A rank other than the first expects its weights from a broadcast."""
    module = worker.engine.module
    for tensor in (*module.parameters(), *module.buffers()):
        tensor.data.uniform_(-0.02, 0.02)


def build_workers(config, has_critic):
    workers = {}
    if has_critic:
        critic = omega_conf_to_dataclass(config.critic)
        critic.engine.infer_max_token_len_per_gpu = critic.ppo_infer_max_token_len_per_gpu
        critic.engine.max_token_len_per_gpu = critic.ppo_max_token_len_per_gpu
        workers["critic"] = TrainingWorker(
            TrainingWorkerConfig(
                model_type="value_model",
                model_config=critic.model,
                engine_config=critic.engine,
                optimizer_config=critic.optim,
                checkpoint_config=critic.checkpoint,
            )
        )
        workers["critic"].reset()
        workers["critic"].set_loss_fn(partial(value_loss, config=critic))
    policy = config.actor_rollout_ref
    has_reference = policy.actor.use_kl_loss and not policy.model.lora_rank
    for role in ("ref", "actor") if has_reference else ("actor",):
        worker = ActorRolloutRefWorker(policy, role)
        worker.init_model()
        workers[role] = getattr(worker, role)
    for worker in workers.values():
        randomize(worker)
    return workers


def batch_of(rows, prompt, response, **options):
    length = prompt + response
    tokens = torch.randint(1000, (rows, length))
    by_token = ("old_log_probs", "ref_log_prob", "advantages", "values", "returns")
    batch = tu.get_tensordict(
        {
            "input_ids": tokens,
            "prompts": tokens[:, :prompt],
            "responses": tokens[:, prompt:],
            "attention_mask": torch.ones(rows, length, dtype=torch.long),
            "position_ids": torch.arange(length).repeat(rows, 1),
            "response_mask": torch.ones(rows, response, dtype=torch.long),
            **{name: torch.rand(rows, response) - 12 for name in by_token},
        }
    )
    batch = left_right_2_no_padding(batch)
    tu.assign_non_tensor(batch, temperature=1.0, **options)
    return batch


def phases(config, workers, gpus, prompt, response):
    """In the trainer's order. An update has two micro-batches, so that gradients accumulate."""
    policy = config.actor_rollout_ref
    samples = policy.rollout.n

    def score(role, rows, **options):
        workers[role].infer_batch(batch_of(rows, prompt, response, compute_loss=False, **options))

    def update(role, micro, **options):
        rows = min(2 * micro, policy.actor.ppo_mini_batch_size * samples // gpus)
        sizes = {"global_batch_size": rows * gpus, "mini_batch_size": rows * gpus}
        workers[role].train_mini_batch(batch_of(rows, prompt, response, **sizes, **options))
        assert workers[role].engine.optimizer.state, "the optimizer did not step"

    def export_weights():
        set_expandable_segments(False)
        for _ in workers["actor"].engine.get_per_tensor_param(base_sync_done=True)[0]:
            pass
        set_expandable_segments(True)

    rows = policy.rollout.log_prob_micro_batch_size_per_gpu
    yield "actor log-probs", partial(score, "actor", rows, calculate_entropy=True)
    if "ref" in workers:
        # The worker has renamed its log_prob_micro_batch_size_per_gpu.
        yield (
            "reference log-probs",
            partial(score, "ref", policy.ref.ppo_micro_batch_size_per_gpu),
        )
    if "critic" in workers:
        yield (
            "critic values",
            partial(score, "critic", min(16, config.data.train_batch_size * samples // gpus)),
        )
        yield "critic update", partial(update, "critic", config.critic.ppo_micro_batch_size_per_gpu)
    micro, entropy = policy.actor.ppo_micro_batch_size_per_gpu, policy.actor.entropy_coeff != 0
    yield "actor update", partial(update, "actor", micro, calculate_entropy=entropy)
    yield "weight sync", export_weights
    yield "rollout", lambda: None


def peak_of(phase):
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    phase()
    torch.cuda.synchronize()
    return {
        "allocated": torch.cuda.max_memory_allocated(),
        "reserved": torch.cuda.max_memory_reserved(),
    }


def measure(name, folder):
    # Held until this process ends. The next cases do their imports meanwhile.
    fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_EX)
    recipe, model, gpus, changes = CASES[name]
    overrides = [*yaml.safe_load((RECIPES / f"{recipe}.yml").read_text())["overrides"], *changes]
    Path(folder, "config.json").write_text(json.dumps(MODELS[model]))
    for role in ("actor_rollout_ref", "critic"):
        loading = f"path:'{folder}',load_tokenizer:False"
        changes = [*changes, f"++{role}.model={{{loading}}}"]
    with hydra.initialize_config_dir(f"{verl.__path__[0]}/trainer/config", version_base=None):
        config = hydra.compose("ppo_trainer", [*overrides, *changes])

    # The first rank would fill the whole model on the CPU, which takes minutes.
    join_fake_group(gpus, rank=min(gpus - 1, 1))
    build_without_weights()
    workers = build_workers(config, has_critic=config.algorithm.adv_estimator == "gae")
    set_expandable_segments(True)
    # Adam's state exists only after a first step.
    for _, phase in phases(config, workers, gpus, WARM_UP_TOKENS, WARM_UP_TOKENS):
        phase()
    lengths = config.data.max_prompt_length, config.data.max_response_length
    peaks = {label: peak_of(phase) for label, phase in phases(config, workers, gpus, *lengths)}
    return {
        "case": name,
        "overrides": overrides,
        "peaks": peaks,
        "gpu": torch.cuda.get_device_name(),
        "versions": {each.__name__: each.__version__ for each in (torch, transformers, verl)},
    }


def main(output, *names):
    spawn, failed = multiprocessing.get_context("spawn"), False
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(4, spawn, max_tasks_per_child=1) as pool,
    ):
        results = {pool.submit(measure, name, folder): name for name in names or CASES}
        for result in as_completed(results):
            if error := result.exception():
                print(f"{results[result]} failed: {error.__cause__ or error}", file=sys.stderr)
                failed = True
                continue
            with Path(output).open("a") as file:
                print(json.dumps(result.result()), file=file)
    sys.exit(failed)


if __name__ == "__main__":
    main(*sys.argv[1:])
