"""A line for each step, in place of VeOmni's progress bar.

The bar rounds every metric to two decimals, which makes any learning rate 0, and averages the time.
"""

from __future__ import annotations

import time
from typing import Any

from veomni.trainer.callbacks import Callback


class StepLines(Callback):  # type: ignore[misc]
    def on_train_begin(self, state: Any, **_: Any) -> None:
        args = self.trainer.args
        self._print(f"Total training steps: {args.train_steps * args.train.num_train_epochs}")

    def on_epoch_begin(self, state: Any, **_: Any) -> None:
        # By now a checkpoint has been loaded.
        if state.epoch == self.trainer.start_epoch:
            self._print(f"Training starts after step {state.global_step}")

    def on_step_begin(self, state: Any, **_: Any) -> None:
        self._began = time.monotonic()

    def on_step_end(self, state: Any, **_: Any) -> None:
        args, measured = self.trainer.args, self.trainer.step_env_metrics
        own = {
            name.partition("/")[2]: value for name, value in self.trainer.step_train_metrics.items()
        }
        metrics = {
            "loss": own["total_loss"],
            **own,
            "epoch": state.global_step / args.train_steps,
            "rows": measured["consumed_chunk_num"],
            "perf/time_per_step": time.monotonic() - self._began,
            "perf/throughput": measured["tokens_per_second(M)"] * 1e6 / args.train.world_size,
        }
        shown = " - ".join(f"{name}:{value:.8g}" for name, value in metrics.items())
        self._print(f"step:{state.global_step} - {shown}")

    def _print(self, line: str) -> None:
        if self.trainer.args.train.global_rank == 0:
            print(line, flush=True)


def replace_progress_bar(trainer: Any) -> None:
    """Its place is after the callback that measures a step, and before the one that saves."""
    callbacks = getattr(trainer, "_callbacks", None)
    if callbacks is None:  # before July 2026, VeOmni called each by its name
        trainer.tqdm_callback = StepLines(trainer)
    else:
        callbacks[callbacks.index(trainer.tqdm_callback)] = StepLines(trainer)
