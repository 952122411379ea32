"""`export`, `download` and `samples`."""

import re
import textwrap
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from orchestrator.cli import options
from orchestrator.cli.output import print_json
from orchestrator.errors import BadInput
from orchestrator.util.text import format_bytes

Step = Annotated[
    str | None, Option("--step", metavar="N|best", help="Default: the last checkpoint.")
]


def _step(text: str | None) -> int | Literal["best"] | None:
    if text is None:
        return None
    if text == "best":
        return "best"
    if not re.fullmatch("[0-9]{1,12}", text):
        raise BadInput(f"--step takes a number or 'best', not '{text}'", "clusterctl checkpoints")
    return int(text)


def export(
    name: options.RunName = None,
    step: Step = None,
    output: Annotated[
        str | None,
        Option("--output", "-o", metavar="DIR", help="Or HOST:/DIR. Default: RUN-step-N."),
    ] = None,
    merge: Annotated[bool, Option("--merge", help="For LoRA: the whole model.")] = False,
    json: options.Json = False,
) -> None:
    """Make a Hugging Face folder of a run's checkpoint."""
    from orchestrator.api.runs import get

    done = get(name).export(output, step=_step(step), merge=merge)
    if json:
        print_json(asdict(done))
    else:
        print(f"exported step {done.step} of {done.name} to {done.path}", end=" ")
        print(f"({format_bytes(done.bytes)}); it loads with no missing weight")


def download(
    name: options.RunName = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="DIR", help="Default: RUN.")
    ] = None,
    checkpoint: Annotated[
        bool, Option("--checkpoint", help="Also a checkpoint, which submit --from takes.")
    ] = False,
    step: Step = None,
    json: options.Json = False,
) -> None:
    """Fetch what a run has written: logs, TensorBoard, samples."""
    from orchestrator.api.runs import get

    done = get(name).download(output, checkpoint=checkpoint, step=_step(step))
    if json:
        saved = done.checkpoint and str(done.checkpoint)
        print_json({**asdict(done), "path": str(done.path), "checkpoint": saved})
        return
    print(f"downloaded {format_bytes(done.bytes)} of {done.name} to {done.path}")
    if done.checkpoint:
        print(f"next: clusterctl submit RECIPE --from {done.checkpoint}")


def samples(
    name: options.RunName = None,
    step: Annotated[int | None, Option("--step", metavar="N", help="Default: the last.")] = None,
    json: options.Json = False,
) -> None:
    """Show some of a step's prompts, answers and rewards."""
    from orchestrator.api.runs import get

    run = get(name)
    found = run.samples(step)
    if json:
        print_json({"name": run.name, "samples": list(map(asdict, found))})
        return
    if not found:
        print(f"{run.name} has no samples" + ("" if run.record().is_over else " yet"))
    for each in found:
        reward = "not finite" if each.reward is None else f"{each.reward:g}"
        print(f"step {each.step}, reward {reward}")
        for label, text in (("prompt", each.prompt), ("answer", each.response)):
            # A model's words must not steer the terminal.
            plain = re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", text.strip())
            print(f"  {label}: {textwrap.indent(plain, ' ' * 10).lstrip()}")
        print()
