"""A verl rollout engine on `transformers.generate`, in vLLM's place where there is no GPU."""

from __future__ import annotations

import asyncio
import os
import random
from collections import Counter
from dataclasses import dataclass
from typing import Any, Iterable

import ray
import torch
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from verl.utils.config import omega_conf_to_dataclass
from verl.workers.rollout.base import BaseRollout
from verl.workers.rollout.replica import RolloutReplica, TokenOutput

_BATCHING_SECONDS = 0.1


def _generator_name(replica: int) -> str:
    return f"transformers_rollout_{replica}"


@dataclass
class _Request:
    prompt: list[int]
    sampling: dict[str, Any]
    seed: int
    reply: asyncio.Future[Any]


class _Sampler:
    """A logits processor that chooses each row's token, with that row's own random numbers.

    Which prompts share a batch depends on timing, so one stream for all would not be repeatable.
    """

    def __init__(self, sampling: dict[str, Any], seeds: list[int]) -> None:
        self._sampling = sampling
        self._streams = [torch.Generator().manual_seed(seed) for seed in seeds]
        # Of the chosen tokens: for each position, a value a row.
        self.log_probs: list[Any] = []

    def __call__(self, tokens: Any, scores: Any) -> Any:
        from transformers import TopKLogitsWarper, TopPLogitsWarper

        temperature = self._sampling.get("temperature", 1.0)
        if temperature > 0:
            scores = scores / temperature
            if self._sampling.get("top_k", -1) > 0:  # vLLM's "off" is -1
                scores = TopKLogitsWarper(self._sampling["top_k"])(tokens, scores)
            if self._sampling.get("top_p", 1.0) < 1:
                scores = TopPLogitsWarper(self._sampling["top_p"])(tokens, scores)
            rows = zip(scores.softmax(-1), self._streams)
            chosen = torch.stack([row.multinomial(1, generator=stream) for row, stream in rows])
        else:
            chosen = scores.argmax(-1, keepdim=True)
        self.log_probs.append(scores.log_softmax(-1).gather(1, chosen))
        return torch.full_like(scores, -torch.inf).scatter(1, chosen, 0.0)


class Generator:
    """A Ray actor. verl sends prompts one at a time; those that arrive together share a batch."""

    def __init__(self, config: Any, model_config: Any, replica: int) -> None:
        from transformers import AutoModelForCausalLM

        source = omega_conf_to_dataclass(model_config)
        self._model = AutoModelForCausalLM.from_pretrained(source.local_path, dtype=torch.float32)
        self._end_token = source.tokenizer.eos_token_id
        self._most_tokens = config.response_length
        self._weights_step: int | None = None
        self._waiting: list[_Request] = []
        self._seed = (config.seed, replica)
        self._times_asked: Counter[tuple[int, ...]] = Counter()

    def load_weights(self, weights: dict[str, Any], step: int | None) -> None:
        self._model.load_state_dict(weights)
        self._weights_step = step
        self._times_asked.clear()

    def _next_seed(self, prompt: tuple[int, ...]) -> int:
        """Differs between steps, and between the answers to one prompt."""
        self._times_asked[prompt] += 1
        identity = (self._seed, self._weights_step, prompt, self._times_asked[prompt])
        return random.Random(repr(identity)).getrandbits(63)

    async def generate(
        self, prompt_ids: list[int], sampling_params: dict[str, Any], **_: Any
    ) -> Any:
        reply = asyncio.get_running_loop().create_future()
        request = _Request(prompt_ids, sampling_params, self._next_seed(tuple(prompt_ids)), reply)
        self._waiting.append(request)
        await asyncio.sleep(_BATCHING_SECONDS)
        if not request.reply.done():
            batch = [other for other in self._waiting if other.sampling == request.sampling]
            self._waiting = [other for other in self._waiting if other.sampling != request.sampling]
            try:
                outputs = self._complete(batch, request.sampling)
            except Exception as error:
                for other in batch:
                    other.reply.set_exception(error)
            else:
                for other, output in zip(batch, outputs):
                    other.reply.set_result(output)
        return await request.reply

    def _complete(self, batch: list[_Request], sampling: dict[str, Any]) -> list[Any]:
        prompts = [request.prompt for request in batch]
        width = max(map(len, prompts))
        tokens = torch.full((len(prompts), width), self._end_token)
        mask = torch.zeros_like(tokens)
        for row, prompt in enumerate(prompts):
            tokens[row, -len(prompt) :] = torch.tensor(prompt)
            mask[row, -len(prompt) :] = 1
        sampler = _Sampler(sampling, [request.seed for request in batch])
        sequences = self._model.generate(
            tokens,
            attention_mask=mask,
            max_new_tokens=self._most_tokens,
            eos_token_id=self._end_token,
            pad_token_id=self._end_token,
            do_sample=False,
            logits_processor=[sampler],
        )
        scores = torch.cat(sampler.log_probs, dim=1)
        outputs = []
        for answer, log_probs in zip(sequences[:, width:].tolist(), scores.tolist()):
            length = answer.index(self._end_token) + 1 if self._end_token in answer else len(answer)
            outputs.append(
                TokenOutput(
                    token_ids=answer[:length],
                    log_probs=log_probs[:length] if sampling.get("logprobs") else None,
                    stop_reason="completed",
                    extra_fields={"global_steps": self._weights_step},
                )
            )
        return outputs

    def ready(self, *_: object, **__: object) -> None:
        """Also answers verl's calls about GPU memory and caches, of which there are none."""

    sleep = wake_up = clear_kv_cache = abort_all_requests = resume_generation = ready


class Replica(RolloutReplica):  # type: ignore[misc]
    async def launch_servers(self) -> None:
        node = await self.workers[0].__ray_call__.remote(
            lambda _: ray.get_runtime_context().get_node_id()
        )
        name = _generator_name(self.replica_rank)
        beside_worker = NodeAffinitySchedulingStrategy(node, soft=False)
        actor_class: Any = ray.remote(Generator)
        generator = actor_class.options(
            name=name, num_cpus=0, scheduling_strategy=beside_worker
        ).remote(self.config, self.model_config, self.replica_rank)
        await generator.ready.remote()
        self.servers = [generator]
        self._server_handle = generator
        self._server_address = name


class WeightSender(BaseRollout):  # type: ignore[misc]
    """Lives in each training worker, and hands the new weights to its generator."""

    async def update_weights(
        self, weights: Iterable[tuple[str, Any]], global_steps: int | None = None, **_: Any
    ) -> None:
        # Gathering the shards is a collective, so every rank has to walk through them.
        whole = {name: tensor.detach().float().clone() for name, tensor in weights}
        replica, shard = divmod(int(os.environ["RANK"]), self.config.tensor_model_parallel_size)
        if shard == 0:
            await ray.get_actor(_generator_name(replica)).load_weights.remote(whole, global_steps)

    async def resume(self, tags: list[str]) -> None:
        """There is no GPU memory to take back."""

    async def release(self) -> None:
        """There is no GPU memory to give up."""
