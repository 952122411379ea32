"""Keeps trainer.total_epochs from ending a run before trainer.total_training_steps."""

from orchestrator.errors import Problem
from orchestrator.frameworks.verl.batches import BATCH, Settings
from orchestrator.node.prepare.epochs import EPOCHS, STEPS, Length, epochs_for_any_data

_DEFAULT_EPOCHS = 30


def may_run_out(settings: Settings) -> bool:
    """Also where a value refers to another key, which only verl resolves."""
    steps, epochs = settings.get(STEPS), settings.get(EPOCHS, _DEFAULT_EPOCHS)
    if type(steps) is int and type(epochs) is int:
        return epochs < epochs_for_any_data(steps)
    return steps is not None


def raised(settings: Settings) -> int | None:
    """Epochs that last whatever the rows, since verl drops some as too long. None for no change."""
    steps = settings.get(STEPS)
    return epochs_for_any_data(steps) if type(steps) is int and may_run_out(settings) else None


def problems(settings: Settings, rows: int, release: str | None) -> list[Problem]:
    steps, epochs = settings.get(STEPS, 0), settings.get(EPOCHS, _DEFAULT_EPOCHS)
    batch, max_rows = settings.get(BATCH, 0), settings.get("data.train_max_samples", -1)
    if any(type(each) is not int for each in (steps, epochs, batch, max_rows)):
        return []
    if steps < 1 or batch < 1:
        return []
    found = Length(steps, epochs, max_rows, release).problem(rows, batch)
    return [Problem(*found)] if found else []
