"""How VeOmni continues from a checkpoint, and how one becomes a model."""

from collections.abc import Sequence

from orchestrator.frameworks.common import flags as f
from orchestrator.frameworks.common.settings import words_by_name
from orchestrator.models.framework import Launch, Merger
from orchestrator.node.in_image.convert import INPUT, MERGED

ASSETS = "model_assets"
# With no GPU, VeOmni calls this function, which torch's CPU module lacks.
_WITHOUT_GPU = (
    "import runpy, sys, torch; torch.cpu.empty_cache = lambda: None; "
    "sys.argv.pop(0); runpy.run_path(sys.argv[0], run_name='__main__')"
)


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
        command=[
            *("python3", "-c", _WITHOUT_GPU, f"{launch.python_path[0]}/scripts/merge_dcp_to_hf.py"),
            *("--load-dir", f"{INPUT}/{checkpoint}", "--save-dir", MERGED),
            *("--model-assets-dir", assets),
        ],
        # Of 12 bytes a parameter it writes 2, a piece at a time.
        size_ratio=2 / 12,
        memory_ratio=2 / 12,
        warning=warning,
    )
