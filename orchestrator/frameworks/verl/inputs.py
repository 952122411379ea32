"""The models and data that a script names in place of the recipe's, or beside them.

They are read from the stored command, so that the runs of every release have them.
"""

from orchestrator.frameworks.verl.configs import overrides_in
from orchestrator.frameworks.verl.models import (
    ACTOR_MODEL,
    CRITIC_MODEL,
    REWARD_MODEL,
    named_source,
)
from orchestrator.frameworks.verl.overrides import values_by_key
from orchestrator.models.framework import Launch, Source


def named_inputs(launch: Launch, model: Source | None) -> dict[str, Source]:
    settings, prepare = values_by_key(overrides_in(launch.command)), launch.prepare
    hub_names = {
        prepare[at + 2]: prepare[at + 1] for at, word in enumerate(prepare) if word == "--hub-model"
    }
    found = {}
    if path := settings.get(ACTOR_MODEL):
        name = hub_names.get(str(path), str(path))
        if model is None or name != model.location:
            found["model"] = named_source(name)
    # In the command, a hub model is a folder of this run's own.
    for purpose, key in (("critic_model", CRITIC_MODEL), ("reward_model", REWARD_MODEL)):
        folder = str(settings.get(key))
        if folder in hub_names and folder != path:
            found[purpose] = named_source(hub_names[folder])
    files = settings.get("data.train_files")
    if files and files not in [f"{word}/train.parquet" for word in prepare]:
        listed = ", ".join(map(str, files if isinstance(files, list) else [files]))
        found["data"] = Source("path", listed, listed)
    return found
