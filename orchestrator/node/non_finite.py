"""Which of a step's metrics must be finite: the training loss, the reward and the gradient norm.

Others may be NaN in a healthy run, such as a mean over no samples or a validation loss.
"""

from __future__ import annotations

import math
from typing import Mapping

# verl names the model, and slime and Miles the phase. VeOmni, LoRA and commands name neither.
_OWNERS = ("", "actor/", "critic/", "train/", "train/critic-", "train_", "training/")
_LOSSES = ("loss", "total_loss", "pg_loss", "vf_loss", "value_loss")
_NAMES = frozenset(
    [owner + name for owner in _OWNERS for name in (*_LOSSES, "grad_norm", "reward")]
    + ["critic/score/mean", "critic/rewards/mean", "rollout/raw_reward", "rollout/rewards"]
)


def non_finite_names(metrics: Mapping[str, float]) -> list[str]:
    """Those of them that are NaN or infinite, in the order given."""
    return [name for name, value in metrics.items() if name in _NAMES and not math.isfinite(value)]


def shows_health(metrics: Mapping[str, float]) -> bool:
    """False for a line that has none of them, such as one of validation or of times alone."""
    return not _NAMES.isdisjoint(metrics)
