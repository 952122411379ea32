"""The keys that name a model, and the folders that verl gets in place of hub names."""

from dataclasses import replace

from orchestrator.frameworks.verl import batches
from orchestrator.frameworks.verl.batches import Settings
from orchestrator.frameworks.verl.overrides import Override, setting
from orchestrator.models.framework import HUB_NAME, Request, Source

ACTOR_MODEL, CRITIC_MODEL = "actor_rollout_ref.model.path", "critic.model.path"
REWARD_MODEL, USES_REWARD_MODEL = "reward.reward_model.model_path", "reward.reward_model.enable"


def hub_models(settings: Settings) -> dict[str, str]:
    """The hub names of the models that the job loads, by their keys."""
    keys = [ACTOR_MODEL]
    keys += [CRITIC_MODEL] if batches.uses_critic(settings) else []
    keys += [REWARD_MODEL] if settings.get(USES_REWARD_MODEL) else []
    named = {key: settings.get(key) for key in keys}
    return {
        key: name
        for key, name in named.items()
        if isinstance(name, str) and HUB_NAME.fullmatch(name)
    }


def lora_rank(settings: Settings) -> object:
    """Megatron reads the second key, and FSDP the first."""
    model = ACTOR_MODEL.removesuffix(".path")
    return settings.get(f"{model}.lora_rank") or settings.get(f"{model}.lora.rank")


def source_of(settings: Settings, key: str, request: Request) -> Source:
    """A path in an override is one in the containers, so only its name says anything here."""
    name = str(settings[key])
    if request.model and name == request.model.location:
        return request.model
    return named_source(name)


def named_source(name: str) -> Source:
    return Source("hub" if HUB_NAME.fullmatch(name) else "path", name.rstrip("/"), name)


def folder_of(name: str, request: Request) -> str:
    """Each run has its own link into the hub's cache, since each keeps its own revision."""
    return f"{request.cache_dir}/run-models/{request.run_name}/{name.replace('/', '--')}"


def with_folders(overrides: list[Override], folders: dict[str, str]) -> list[Override]:
    """`folders` is by key. Given a name, every worker of verl asks the hub at every start."""
    prefixes = {override.key: override.prefix for override in overrides}
    # These go last, so that they also outrank a name within a mapping.
    return [
        *(override for override in overrides if override.key not in folders),
        *(
            replace(setting(key, path), prefix=prefixes.get(key, ""))
            for key, path in folders.items()
        ),
    ]
