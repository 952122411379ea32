"""Checks a request, and builds the commands for the LoRA script."""

import argparse
import re
from typing import NoReturn

from orchestrator.errors import BadInput
from orchestrator.frameworks.common import flags as f
from orchestrator.frameworks.common.preparation import Preparation, torchrun
from orchestrator.models.framework import Launch, Request
from orchestrator.node.lora.options import add_options

_OURS = {"--model": "--model", "--data": "--data", "--output-dir": "--checkpoint-dir"}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise BadInput(f"the LoRA script refuses its flags: {message}", "correct that flag")


def plan(request: Request) -> Launch:
    add_options(parser := _Parser(allow_abbrev=False))
    given = f.parse_lines(request.recipe_overrides) | f.parse_flags(request.overrides)
    known = re.findall(r"--[\w-]+", parser.format_usage())
    BadInput.raise_any(
        [*f.name_problems(given, known, "the LoRA script"), *f.placement_problems(given, _OURS)]
    )
    settings = f.merge(given, {"--cpu": []} if request.on_cpu else {})

    prepare = Preparation(request, through_ray=False)
    rows = prepare.data(
        request.data, "messages", ".jsonl", request.total_gpus, request.recipe.max_rows
    )
    placed = dict(zip(_OURS, ([prepare.model()], [rows], [request.checkpoint_dir]), strict=True))
    if request.model and request.model.kind == "hub":
        settings.setdefault("--model-name", [request.model.location])
    words = f.to_words(settings | placed, request)
    options = parser.parse_args(words)
    return Launch(
        prepare=prepare.command,
        command=[
            *(["python3"] if request.on_cpu else torchrun(request)),
            "-m",
            "clusterctl_node.lora.train",
            *words,
        ],
        on_each_node=True,
        on_gpus=not options.cpu,
        save_every=options.save_steps,
        outputs_dir=request.outputs_dir,
        row_format=prepare.row_format,
    )
