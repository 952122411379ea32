"""Whether verl's epochs last until its last step. If they do not, it ends early with no save."""

from __future__ import annotations

from dataclasses import dataclass

EPOCHS, STEPS = "trainer.total_epochs", "trainer.total_training_steps"


def epochs_for_any_data(steps: int) -> int:
    """An epoch has at least one step, and a resume may skip one epoch."""
    return steps + 1


@dataclass(frozen=True)
class Length:
    steps: int
    epochs: int
    # data.train_max_samples, which is no limit unless it is above 0.
    max_rows: int
    # verl's, where it is known.
    version: str | None

    def problem(self, rows: int, batch: int) -> tuple[str, str] | None:
        """What is wrong, and its fix. Rows that verl drops as too long are not known here."""
        rows = min(rows, self.max_rows) if self.max_rows > 0 else rows
        per_epoch = rows // batch
        if not per_epoch:
            return None  # no number of epochs would help
        # Resumed from an epoch's last step, verl 0.7 finds the next epoch empty.
        skipped = int(f"{self.version}.".startswith("0.7.") and self.steps > per_epoch)
        needed = -(-self.steps // per_epoch) + skipped
        if self.epochs >= needed:
            return None
        last = self.epochs * per_epoch
        when = ""
        if last >= self.steps:
            last, when = last - per_epoch, " after a resume, since verl 0.7 can skip an epoch"
        return (
            f"with {EPOCHS}={self.epochs} and {rows} rows in batches of {batch}, "
            f"training ends at step {last} of {self.steps}{when}",
            f"{EPOCHS}={needed}, or {STEPS}=null to train by epochs",
        )
