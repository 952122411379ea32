"""verl's checkpoints: how large they get, and how to continue from one."""

import re
from collections.abc import Sequence

from orchestrator.frameworks.verl.overrides import parse_overrides, setting


def given_step(command: Sequence[str]) -> int | None:
    values = {each.key: str(each) for each in parse_overrides(command[3:])}
    step = re.search(r"global_step_([0-9]{1,12})", values.get("trainer.resume_from_path", ""))
    is_used = "resume_path" in values.get("trainer.resume_mode", "")
    return int(step[1]) if step and is_used else None


def only_validates(command: Sequence[str]) -> bool:
    values = {each.key: str(each) for each in parse_overrides(command[3:])}
    return values.get("trainer.val_only", "").lower().endswith("=true")


def resume_command(command: Sequence[str], path: str) -> list[str]:
    """verl's own `auto` starts from step 0 when its driver lands on a host without the tracker."""
    resume = [
        setting("trainer.resume_mode", "resume_path"),
        setting("trainer.resume_from_path", path),
    ]
    keys = {override.key for override in resume}
    kept = [str(each) for each in parse_overrides(command[3:]) if each.key not in keys]
    return [*command[:3], *kept, *map(str, resume)]


def estimate_bytes(parameters: int, has_critic: bool, uses_lora: bool) -> int:
    """Weights in float32, and Adam's two moments for those that are trained."""
    return parameters * ((4 if uses_lora else 12) + (12 if has_critic else 0))
