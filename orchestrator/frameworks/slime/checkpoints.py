"""What can be done with a checkpoint of slime or Miles: a merge, more steps, and a branch."""

from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

from orchestrator.errors import BadInput
from orchestrator.frameworks.common import flags as f
from orchestrator.frameworks.common.merge_scripts import merge_script
from orchestrator.frameworks.common.settings import words_by_name
from orchestrator.models.framework import Launch, Merger
from orchestrator.node.in_image.convert import INPUT, MERGED
from orchestrator.node.prepare.megatron import Command

STEPS, _INTERVAL = "--num-rollout", "--save-interval"
# The shipped recipe's slime saves at whole intervals only. Later ones and Miles also save last.
_SKIPS_LAST_SAVE = "0934a0e25d3d72c5f221de6ba45493e6a3002317"
# Without it, Megatron refuses a length that differs from the checkpoint's.
_NEW_SCHEDULE = "--override-opt_param-scheduler"


def _home(command: Sequence[str]) -> str:
    return str(PurePosixPath(Command.parse(command).script).parent)


def merger(launch: Launch, checkpoint: str, files: Sequence[str]) -> Merger:
    flags, home = words_by_name(launch.command), _home(launch.command)
    # Megatron pads the embeddings. The shipped commits also find the true size in the checkpoint.
    vocabulary = ["--vocab-size", flags["--vocab-size"]] if "--vocab-size" in flags else []
    return Merger(
        files=[name for name in files if name.startswith(f"{checkpoint}/")],
        command=[
            *merge_script("merge_megatron.py"),
            *(f"{home}/tools/convert_torch_dist_to_hf.py", *vocabulary),
            *("--input-dir", f"{INPUT}/{checkpoint}", "--output-dir", MERGED),
            *("--origin-hf-dir", flags["--hf-checkpoint"]),
        ],
        # Of 14 bytes a parameter it reads the 2 of the weights, and holds them twice.
        size_ratio=2 / 14,
        memory_ratio=4 / 14,
    )


def _last_saved(home: str, steps: int, interval: int) -> int:
    skips_the_end = interval > 0 and PurePosixPath(home).name == _SKIPS_LAST_SAVE
    return steps - steps % interval if skips_the_end else steps


def _dividing(steps: int, interval: int) -> int | None:
    """An interval that ends on the last rollout, and saves at most four times as often."""
    shorter = range(min(interval, steps), min(interval, steps) // 4, -1)
    return next((each for each in shorter[:10_000] if steps % each == 0), None)


def saving_the_end(
    home: str, settings: Mapping[str, list[str]], own: f.Flags
) -> tuple[dict[str, list[str]], list[str], list[str]]:
    """Settings under which the last rollout is saved, with a note; or else with a warning."""
    steps, interval = f.number(settings, STEPS, 0), f.number(settings, _INTERVAL, 0)
    last = _last_saved(home, steps, interval)
    if last == steps:
        return dict(settings), [], []
    if _INTERVAL not in own and (shorter := _dividing(steps, interval)):
        note = f"{_INTERVAL} {shorter}, so that the last rollout is saved"
        return {**settings, _INTERVAL: [str(shorter)]}, [note], []
    warning = (
        f"this slime saves only every {interval} rollouts, so the last {steps - last} of {steps} "
        f"will be in no checkpoint. Make {STEPS} a multiple of {_INTERVAL}"
    )
    return dict(settings), [], [warning]


def with_steps(command: Sequence[str], steps: int) -> list[str]:
    interval = f.number(Command.parse(command).flags, _INTERVAL, 0)
    if _last_saved(_home(command), steps, interval) != steps:
        shorter = _dividing(steps, interval)
        if shorter is None:
            raise BadInput(
                f"this slime saves only every {interval} rollouts, and would not save step {steps}",
                f"--steps {steps - steps % interval + interval}",
            )
        command = f.with_flag(command, _INTERVAL, str(shorter))
    return [*f.with_flag(command, STEPS, str(steps)), *branch_words(command, command)]


def branch_words(parent: Sequence[str], command: Sequence[str]) -> list[str]:
    """Megatron loads the rates with the optimizer's groups, whatever its schedule says."""
    f.refuse_new_rate(parent, command, "--lr", "--min-lr")
    return [] if _NEW_SCHEDULE in command else [_NEW_SCHEDULE]
