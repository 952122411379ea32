"""Generated problems and a tiny model with something to learn, for training with no download.

The model can do the sums, but puts "####" before only one answer in four, and GSM8K's reward counts
no answer without it. Reinforcement learning can correct that in a few steps.
"""

from __future__ import annotations

import random
from pathlib import Path
from typing import Any

from .formats import INSTRUCTION

_NAMES = ("Ada", "Ben", "Chen", "Dara", "Eli", "Fay")
_THINGS = ("apples", "books", "coins", "pens")
_START, _END = "<|im_start|>", "<|im_end|>"
_CHAT_TEMPLATE = (
    "{% for message in messages %}"
    f"{_START}{{{{ message.role }}}}\n{{{{ message.content }}}}{_END}\n"
    "{% endfor %}"
    f"{{% if add_generation_prompt %}}{_START}assistant\n{{% endif %}}"
)
_WARM_UP_STEPS, _WARM_UP_BATCH = 200, 16
_MARKED_EVERY = 4
_NO_LABEL = -100


def problems(count: int, seed: int) -> list[dict[str, str]]:
    choose = random.Random(seed)
    rows = []
    for _ in range(count):
        name, things = choose.choice(_NAMES), choose.choice(_THINGS)
        first, second = choose.randint(2, 4), choose.randint(2, 4)
        question = f"{name} has {first} {things} and gets {second} more. How many are there now?"
        rows.append({"question": question, "answer": f"#### {first + second}"})
    return rows


def build_model(folder: Path, seed: int = 0) -> None:
    """A two-layer Qwen2 with a byte-level tokenizer, so any text can be a prompt."""
    import torch
    from transformers import Qwen2Config, Qwen2ForCausalLM, Qwen2Tokenizer

    rows = problems(512, seed=0)
    texts = [f"user assistant {row['question']} {INSTRUCTION} {row['answer']}" for row in rows]
    tokenizer = Qwen2Tokenizer().train_new_from_iterator(
        texts, vocab_size=400, new_special_tokens=[_START, _END], show_progress=False
    )
    tokenizer.eos_token, tokenizer.chat_template = _END, _CHAT_TEMPLATE
    torch.manual_seed(seed)
    model = Qwen2ForCausalLM(
        Qwen2Config(
            vocab_size=len(tokenizer),
            hidden_size=64,
            intermediate_size=128,
            num_hidden_layers=2,
            num_attention_heads=2,  # vLLM's CPU kernels need a head size of 32
            num_key_value_heads=2,
            max_position_embeddings=2048,
            # From the default, which suits wide models, some seeds learn the sums too faintly.
            initializer_range=0.1,
            eos_token_id=tokenizer.eos_token_id,
            pad_token_id=tokenizer.pad_token_id,
        )
    )
    _warm_up(model, tokenizer, rows, seed)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def _warm_up(model: Any, tokenizer: Any, rows: list[dict[str, str]], seed: int) -> None:
    import torch

    examples = []
    for row in rows:
        chat = [{"role": "user", "content": f"{row['question']} {INSTRUCTION}"}]
        prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
        texts = (prompt, row["answer"] + _END, row["answer"].split()[-1] + _END)
        examples.append([tokenizer.encode(text) for text in texts])
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    # Without the decay, the last few batches would decide how often the model writes the mark.
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, _WARM_UP_STEPS)
    choose = random.Random(seed)
    for _ in range(_WARM_UP_STEPS):
        batch = [
            (prompt, bare if index % _MARKED_EVERY else marked)
            for index, (prompt, marked, bare) in enumerate(choose.sample(examples, _WARM_UP_BATCH))
        ]
        width = max(len(prompt) + len(answer) for prompt, answer in batch)
        tokens = torch.full((len(batch), width), tokenizer.pad_token_id)
        labels = torch.full_like(tokens, _NO_LABEL)
        for index, (prompt, answer) in enumerate(batch):
            end = len(prompt) + len(answer)
            tokens[index, :end] = torch.tensor(prompt + answer)
            labels[index, len(prompt) : end] = torch.tensor(answer)
        model(input_ids=tokens, labels=labels).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
