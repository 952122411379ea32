"""A verl of the user's own in a folder on this machine: its release, and its keys."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from orchestrator.errors import BadInput
from orchestrator.util.text import read_text

_CONFIG = "verl/trainer/config"


def version_of(folder: Path) -> str | None:
    file = folder / "verl/version/version"
    return read_text(file).strip() if file.is_file() else None


def keys_of(folder: Path) -> set[str]:
    """Hydra reads its YAML, and none of its code runs here."""
    import hydra
    from hydra.errors import HydraException
    from omegaconf import OmegaConf
    from yaml import YAMLError

    if not (folder / _CONFIG / "ppo_trainer.yaml").is_file():
        raise BadInput(
            f"source: {folder} has no {_CONFIG}/ppo_trainer.yaml", "name the top of verl's checkout"
        )
    try:
        with hydra.initialize_config_dir(str(folder / _CONFIG), version_base=None):
            config = OmegaConf.to_container(hydra.compose("ppo_trainer"))
    except (HydraException, YAMLError) as error:
        cause = " ".join(str(error).split())[:300]
        raise BadInput(f"source: Hydra cannot read its configuration: {cause}", "fix it") from error
    return set(_keys(config, ""))


def _keys(section: object, prefix: str) -> Iterator[str]:
    for name, value in section.items() if isinstance(section, Mapping) else ():
        yield f"{prefix}{name}"
        yield from _keys(value, f"{prefix}{name}.")
