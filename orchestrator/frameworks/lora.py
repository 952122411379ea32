"""LoRA fine-tuning with TRL, by `node/lora_train.py` under torchrun on each node."""

import argparse
import re
from collections.abc import Sequence
from typing import NoReturn

from orchestrator.errors import BadInput
from orchestrator.frameworks.shared import flags as f
from orchestrator.frameworks.shared import step_lines
from orchestrator.frameworks.shared.checkpoint_folders import lack, numbered_folders
from orchestrator.frameworks.shared.preparation import Preparation, torchrun
from orchestrator.models.framework import Checkpoint, Framework, Launch, Request
from orchestrator.node.checkpoint_files import Listing
from orchestrator.node.lora_options import add_options

_OURS = {"--model": "--model", "--data": "--data", "--output-dir": "--checkpoint-dir"}
_NEEDED = ("adapter_model.safetensors", "optimizer.pt", "scheduler.pt", "trainer_state.json")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise BadInput(f"the LoRA script refuses its flags: {message}", "correct that flag")


def plan(request: Request) -> Launch:
    add_options(parser := _Parser(allow_abbrev=False))
    given = f.parse_lines(request.recipe_overrides) | f.parse_flags(request.overrides)
    known = re.findall(r"--[\w-]+", parser.format_usage())
    f.require(
        [*f.name_problems(given, known, "the LoRA script"), *f.placement_problems(given, _OURS)]
    )
    settings = f.merge(given, {"--cpu": []} if request.on_cpu else {})

    prepare = Preparation(request, through_ray=False)
    rows = prepare.data(
        request.data, "messages", ".parquet", request.total_gpus, request.recipe.most_rows
    )
    placed = dict(zip(_OURS, ([prepare.model()], [rows], [request.checkpoint_dir]), strict=True))
    words = f.to_words(settings | placed, request)
    options = parser.parse_args(words)
    return Launch(
        prepare=prepare.command,
        command=[
            *(["python3"] if request.on_cpu else torchrun(request)),
            "-m",
            "clusterctl_node.lora_train",
            *words,
        ],
        on_each_node=True,
        on_gpus=not options.cpu,
        save_every=options.save_steps,
    )


def _find_checkpoints(listings: Sequence[Listing]) -> list[Checkpoint]:
    found = []
    for step, folder, files in numbered_folders(listings, "checkpoint-"):
        # The script writes this once every rank has saved.
        marks = [int(file[9:]) for file in files if re.fullmatch("saved-by-[0-9]{1,7}", file)]
        flaw = lack(files, _NEEDED) or (None if marks else "not every rank had saved")
        found.append(Checkpoint(step, folder, flaw, bool(marks), max(marks, default=None)))
    return found


FRAMEWORK = Framework(
    plan=plan,
    step_reader=lambda: step_lines.read_step,
    find_checkpoints=_find_checkpoints,
    resume_command=lambda command, path: f.with_flag(command, "--resume-from", path),
    read_total_steps=step_lines.read_total_steps,
    read_resume=step_lines.read_resume,
    local_modules=("torch", "peft", "trl"),
)
