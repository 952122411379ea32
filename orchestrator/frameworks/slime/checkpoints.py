"""What can be done with a checkpoint of slime or Miles: a merge, more steps, and a branch."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from orchestrator.frameworks.common import flags as f
from orchestrator.frameworks.common.settings import words_by_name
from orchestrator.models.framework import Launch, Merger
from orchestrator.node.in_image.convert import INPUT, MERGED

STEPS = "--num-rollout"
# Without it, Megatron refuses a length that differs from the checkpoint's.
_NEW_SCHEDULE = "--override-opt_param-scheduler"


def merger(launch: Launch, checkpoint: str, files: Sequence[str]) -> Merger:
    flags, home = words_by_name(launch.command), PurePosixPath(launch.command[1]).parent
    # Megatron pads the embeddings.
    vocabulary = ["--vocab-size", flags["--vocab-size"]] if "--vocab-size" in flags else []
    return Merger(
        files=[name for name in files if name.startswith(f"{checkpoint}/")],
        command=[
            *("python3", f"{home}/tools/convert_torch_dist_to_hf.py", *vocabulary),
            *("--input-dir", f"{INPUT}/{checkpoint}", "--output-dir", MERGED),
            *("--origin-hf-dir", flags["--hf-checkpoint"]),
        ],
        # Of 14 bytes a parameter it reads the 2 of the weights, and holds them twice.
        size_ratio=2 / 14,
        memory_ratio=4 / 14,
    )


def with_steps(command: Sequence[str], steps: int) -> list[str]:
    return [*f.with_flag(command, STEPS, str(steps)), *branch_words(command, command)]


def branch_words(parent: Sequence[str], command: Sequence[str]) -> list[str]:
    """Megatron loads the rates with the optimizer's groups, whatever its schedule says."""
    f.refuse_new_rate(parent, command, "--lr", "--min-lr")
    return [] if _NEW_SCHEDULE in command else [_NEW_SCHEDULE]
