"""Supervised fine-tuning of a LoRA adapter with TRL. torchrun starts one of these for each GPU."""

from __future__ import annotations

import argparse
import importlib
import importlib.util
import os
import sys
import time
import uuid
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model_state_dict, set_peft_model_state_dict
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer, PrinterCallback, TrainerCallback
from trl import SFTConfig, SFTTrainer

from ..container import say
from .options import add_options
from .rows import read_rows
from .served import WEIGHTS, ServedNames

_PATCH_FOLDER = "/workspace"


def _has(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def _wait_for_all() -> None:
    if torch.distributed.is_initialized():
        torch.distributed.barrier()


class StepLines(TrainerCallback):  # type: ignore[misc]
    """TRL's own lines have no step number."""

    def __init__(self) -> None:
        self._began, self._tokens = time.monotonic(), 0.0

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self._began = time.monotonic()

    def on_log(self, args: Any, state: Any, _: Any, logs: dict[str, Any], **__: Any) -> None:
        if not state.is_world_process_zero or "loss" not in logs:
            return
        seconds, tokens = time.monotonic() - self._began, float(logs.get("num_tokens", 0))
        metrics = {name: float(value) for name, value in logs.items()}
        metrics["perf/time_per_step"] = seconds
        if tokens > self._tokens:
            metrics["perf/throughput"] = (tokens - self._tokens) / seconds / args.world_size
        self._tokens = tokens
        shown = " - ".join(f"{name}:{value:.6g}" for name, value in metrics.items())
        print(f"step:{state.global_step} - {shown}", flush=True)

    def on_train_begin(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        if state.is_world_process_zero:
            print(f"Total training steps: {state.max_steps}", flush=True)
            print(f"Training starts after step {state.global_step}", flush=True)


class Checkpoints(TrainerCallback):  # type: ignore[misc]
    """Makes each an adapter that can be served, marks it as complete, and loads it again."""

    def __init__(self, options: argparse.Namespace) -> None:
        self._options, self._names = options, ServedNames(Path(options.model))

    def on_train_begin(self, args: Any, state: Any, *_: Any, model: Any, **__: Any) -> None:
        state.save_steps = args.save_steps  # another run's checkpoint brings that run's
        trained = get_peft_model_state_dict(model, save_embedding_layers=False)
        served = {key: self._names.key(key) for key in trained}
        if not self._options.resume_from:
            return
        # The trainer has skipped the renamed weights. An earlier release renamed none.
        file = Path(self._options.resume_from, WEIGHTS)
        saved = {self._names.key(key): each for key, each in load_file(file).items()}
        if missing := set(served.values()) - set(saved):
            raise SystemExit(f"{file} lacks {len(missing)} weights, such as {min(missing)}")
        set_peft_model_state_dict(model, {key: saved[name] for key, name in served.items()})

    def on_save(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        _wait_for_all()
        if args.should_save:
            folder = Path(args.output_dir, f"checkpoint-{state.global_step}")
            name = self._options.model_name or self._options.model
            self._names.rewrite(folder, {"base_model_name_or_path": name})
            (folder / f"saved-by-{args.world_size}").touch()
        _wait_for_all()


def _is_shared(folder: Path, device: Any) -> bool:
    """Whether every rank sees a file that the first writes."""
    if not torch.distributed.is_initialized():
        return True
    name, is_first = [f".{uuid.uuid4()}"], torch.distributed.get_rank() == 0
    if is_first:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / name[0]).touch()
    torch.distributed.broadcast_object_list(name, device=device)
    seen = torch.tensor(int((folder / name[0]).exists()), device=device)
    torch.distributed.all_reduce(seen, torch.distributed.ReduceOp.MIN)
    if is_first:
        (folder / name[0]).unlink()
    return bool(seen)


def _attention() -> str:
    """Flash attention on gfx908 works only with the image's patch."""
    sys.path.append(_PATCH_FOLDER)
    if not (_has("flash_attn") and _has("mi100_patches")):
        return "sdpa"
    importlib.import_module("mi100_patches").patch_flash_attention()
    return "flash_attention_2"


def _report_cut_rows(rows: Any, limit: int) -> None:
    """TRL cuts them without a word."""
    cut = sum(len(row["input_ids"]) >= limit for row in rows.select_columns("input_ids"))
    if cut:
        say(f"{cut} of {len(rows)} rows reach --max-length {limit}, and are cut there")


def train(options: argparse.Namespace) -> None:
    on_gpu = not options.cpu
    if options.cpu:
        # Otherwise a resume maps the optimizer to the device "cpu:0", which torch cannot load to.
        os.environ.update(ACCELERATE_TORCH_DEVICE="cpu", ACCELERATE_USE_CPU="true")
    elif not torch.cuda.is_available():
        raise SystemExit("torch sees only 0 of the GPUs")
    config = SFTConfig(
        output_dir=options.output_dir,
        learning_rate=options.learning_rate,
        num_train_epochs=options.epochs,
        max_steps=options.max_steps or -1,
        per_device_train_batch_size=options.batch_size,
        gradient_accumulation_steps=options.gradient_accumulation,
        max_length=options.max_length,
        save_steps=options.save_steps,
        seed=options.seed,
        use_cpu=options.cpu,
        bf16=on_gpu,
        ddp_backend="gloo" if options.cpu and "WORLD_SIZE" in os.environ else None,
        ddp_find_unused_parameters=False,
        gradient_checkpointing=on_gpu,
        use_liger_kernel=on_gpu and _has("liger_kernel"),
        logging_steps=1,
        disable_tqdm=True,
        report_to="wandb" if os.environ.get("WANDB_API_KEY") and _has("wandb") else "none",
    )
    config.save_on_each_node = not _is_shared(Path(options.output_dir), config.device)
    attention = _attention() if on_gpu else "sdpa"
    if config.process_index == 0:
        # transformers picks fla up by itself.
        print(
            f"attention: {attention}; Liger: {config.use_liger_kernel}; fla: {_has('fla')}",
            flush=True,
        )
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    if not tokenizer.chat_template:
        raise SystemExit(f"{options.model} has no chat template; use an instruction-tuned model")
    with config.main_process_first():
        rows = read_rows(options.data, tokenizer)
    trainer = SFTTrainer(
        AutoModelForCausalLM.from_pretrained(
            options.model,
            dtype=torch.bfloat16 if on_gpu else torch.float32,
            attn_implementation=attention,
        ),
        args=config,
        train_dataset=rows,
        processing_class=tokenizer,
        peft_config=LoraConfig(
            r=options.lora_rank,
            lora_alpha=options.lora_alpha,
            target_modules=options.target_modules or "all-linear",
            task_type="CAUSAL_LM",
        ),
        callbacks=[Checkpoints(options), StepLines()],
    )
    if config.process_index == 0:
        _report_cut_rows(trainer.train_dataset, options.max_length)
    trainer.remove_callback(PrinterCallback)
    trainer.train(resume_from_checkpoint=options.resume_from)
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
    if "wandb" in config.report_to:
        importlib.import_module("wandb").finish()
    # Freeing the trainer can deadlock: DDP's destructor holds the GIL while it joins a thread of
    # the process group, which may be waiting for the GIL to free its last tensor.
    sys.stdout.flush()
    os._exit(0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add_options(parser)
    train(parser.parse_args())
