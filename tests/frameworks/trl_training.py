"""Trains a tiny model with TRL, which prints its log. Each run's own record goes to NAME.json."""

import json
import sys
from pathlib import Path

from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer, SFTConfig, SFTTrainer

from orchestrator.node.prepare import toy

COMMON = {"use_cpu": True, "bf16": False, "report_to": [], "per_device_train_batch_size": 4}


def sft(resume=None, **settings):
    rows = Dataset.from_dict({"text": [f"{n} + 1 = {n + 1}" for n in range(26)]})
    config = SFTConfig("sft", num_train_epochs=2, save_steps=6, **COMMON, **settings)
    trainer = SFTTrainer("model", config, train_dataset=rows, eval_dataset=rows)
    trainer.train(resume)
    return trainer


def grpo():
    def length(completions, **_):
        return [float(len(each)) for each in completions]

    sizes = {"max_steps": 3, "num_generations": 2, "max_completion_length": 4}
    config = GRPOConfig("grpo", logging_steps=1, **sizes, **COMMON)
    rows = Dataset.from_dict({"prompt": [f"{n} + 1 =" for n in range(8)]})
    trainer = GRPOTrainer("model", length, config, train_dataset=rows)
    trainer.train()
    return trainer


RUNS = {
    "sft": lambda: sft(logging_steps=2, eval_strategy="steps", eval_steps=5),
    "resumed": lambda: sft("sft/checkpoint-6", logging_steps=2),
    "without-bar": lambda: sft(logging_steps=2, disable_tqdm=True),
    "grpo": grpo,
}

if __name__ == "__main__":
    toy.build_model(Path("model"))
    for name, train in RUNS.items():
        print(f"\n==== {name}", flush=True)
        Path(f"{name}.json").write_text(json.dumps(train().state.log_history))
        sys.stdout.flush()
