"""The generated model, and the rollout that samples from it on CPU."""

import asyncio
from types import SimpleNamespace

import pytest

from orchestrator.node.prepare import toy
from orchestrator.node.prepare.formats import INSTRUCTION
from tests.frameworks.test_verl import needs_verl

pytestmark = [pytest.mark.slow, needs_verl]

SAMPLING = {"temperature": 1.0, "top_p": 1.0, "top_k": -1, "logprobs": True}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("toy")
    toy.build_model(folder, seed=1)
    return folder


@pytest.fixture(scope="module")
def prompts(folder):
    """Of two lengths, so that a batch needs padding."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder)
    questions = [row["question"] for row in toy.problems(15, seed=3)] + ["How many?"]
    chats = [[{"role": "user", "content": f"{each} {INSTRUCTION}"}] for each in questions]
    return tokenizer.apply_chat_template(chats, add_generation_prompt=True)["input_ids"]


def answer(folder, batches, seed=0, **sampling):
    from orchestrator.node.cpu.verl_rollout import Generator

    model = {"_target_": "verl.workers.config.HFModelConfig", "path": str(folder)}
    generator = Generator(SimpleNamespace(response_length=6, seed=seed), model, replica=0)

    async def ask(batch):
        return await asyncio.gather(*(generator.generate(p, SAMPLING | sampling) for p in batch))

    return [output for batch in batches for output in asyncio.run(ask(batch))]


def tokens_of(outputs):
    return [output.token_ids for output in outputs]


@pytest.mark.thorough
def test_the_seed_decides_the_weights(folder, tmp_path):
    def weights(seed):
        toy.build_model(tmp_path / str(seed), seed)
        return (tmp_path / str(seed) / "model.safetensors").read_bytes()

    assert weights(1) == (folder / "model.safetensors").read_bytes() != weights(2)


def test_the_seed_decides_the_answers_however_the_prompts_arrive(folder, prompts):
    together = tokens_of(answer(folder, [prompts]))
    assert tokens_of(answer(folder, [prompts[:3], prompts[3:]])) == together
    assert tokens_of(answer(folder, [prompts], seed=1)) != together


def test_answers_to_one_prompt_differ_unless_sampling_is_narrowed(folder, prompts):
    def kinds(**sampling):
        return set(map(tuple, tokens_of(answer(folder, [prompts[:1] * 32], **sampling))))

    assert len(kinds()) > 1
    assert len(kinds(temperature=0)) == 1
    assert kinds(top_k=1) == kinds(top_p=0.01) == kinds(temperature=0)


def test_the_reported_probabilities_are_the_models(folder, prompts):
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(folder)
    for prompt, output in zip(prompts, answer(folder, [prompts], temperature=0.7), strict=True):
        logits = model(torch.tensor([prompt + output.token_ids])).logits[0, len(prompt) - 1 : -1]
        expected = (logits / 0.7).log_softmax(-1)[range(len(logits)), output.token_ids]
        assert output.log_probs == pytest.approx(expected.tolist(), abs=1e-3)
