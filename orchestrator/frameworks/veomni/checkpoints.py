"""How VeOmni continues from a checkpoint, and how one becomes a model."""

from collections.abc import Sequence

from orchestrator.frameworks.common import flags as f
from orchestrator.frameworks.common.merge_scripts import merge_script
from orchestrator.frameworks.common.settings import words_by_name
from orchestrator.models.framework import Launch, Merger
from orchestrator.node.in_image.convert import INPUT, MERGED

ASSETS = "model_assets"


def resume_command(command: Sequence[str], path: str) -> list[str]:
    """By its path: with `auto`, a rank that sees no checkpoint starts from step 0."""
    return f.with_flag(command, "--train.checkpoint.load_path", path)


def branch_words(parent: Sequence[str], command: Sequence[str]) -> list[str]:
    return f.refuse_new_rate(parent, command, "--train.optimizer.")


def merger(launch: Launch, checkpoint: str, files: Sequence[str]) -> Merger:
    assets, warning = f"{INPUT}/{ASSETS}", None
    if not any(name.startswith(f"{ASSETS}/") for name in files):
        assets = words_by_name(launch.command)["--model.model_path"]
        warning = f"no host has the run's {ASSETS}, so the chat template is the base model's"
    return Merger(
        files=[name for name in files if "/extra_state/" not in name],
        command=[*merge_script("merge_dcp.py"), f"{INPUT}/{checkpoint}", assets, MERGED],
        # Of 12 bytes a parameter it writes 2, a piece at a time.
        size_ratio=2 / 12,
        memory_ratio=2 / 12,
        warning=warning,
    )
