"""verl's checkpoints: how large they get, and how to continue from one."""

import re
from collections.abc import Sequence

from orchestrator.frameworks.common.settings import changed_settings, words_by_name
from orchestrator.frameworks.verl.configs import overrides_in
from orchestrator.frameworks.verl.overrides import Override, setting
from orchestrator.node.prepare.epochs import EPOCHS, STEPS, epochs_for_any_data


def given_step(command: Sequence[str]) -> int | None:
    values = {each.key: str(each) for each in overrides_in(command)}
    step = re.search(r"global_step_([0-9]{1,12})", values.get("trainer.resume_from_path", ""))
    is_used = "resume_path" in values.get("trainer.resume_mode", "")
    return int(step[1]) if step and is_used else None


def only_validates(command: Sequence[str]) -> bool:
    values = {each.key: str(each) for each in overrides_in(command)}
    return values.get("trainer.val_only", "").lower().endswith("=true")


def resume_command(command: Sequence[str], path: str) -> list[str]:
    """verl's own `auto` starts from step 0 when its driver lands on a host without the tracker."""
    resume = [
        setting("trainer.resume_mode", "resume_path"),
        setting("trainer.resume_from_path", path),
    ]
    return _with(command, resume)


def with_steps(command: Sequence[str], steps: int) -> list[str]:
    given = words_by_name(command).get(EPOCHS, "")
    epochs = max(epochs_for_any_data(steps), int(given) if given.isdecimal() else 0)
    return _with(command, [setting(STEPS, steps), setting(EPOCHS, epochs)])


def branch_words(parent: Sequence[str], command: Sequence[str]) -> list[str]:
    """An optimizer's saved state would bring the parent's learning rate back."""
    changed = changed_settings(parent, command)
    return [
        f"++{role}.checkpoint.load_contents=[model]"
        for role in ("actor_rollout_ref.actor", "critic")
        if any(key.startswith(f"{role}.optim") for key in changed)
    ]


def _with(command: Sequence[str], overrides: list[Override]) -> list[str]:
    keys = {override.key for override in overrides}
    kept = [word for word in command if word.partition("=")[0].lstrip("+~") not in keys]
    return [*kept, *map(str, overrides)]


def estimate_bytes(parameters: int, has_critic: bool, uses_lora: bool, is_megatron: bool) -> int:
    """Weights in float32, and Adam's two moments for those that are trained."""
    # Megatron's optimizer has the float32 weights, beside the model's in bfloat16.
    trained, frozen = (14, 2) if is_megatron else (12, 4)
    return parameters * ((frozen if uses_lora else trained) + (trained if has_critic else 0))
