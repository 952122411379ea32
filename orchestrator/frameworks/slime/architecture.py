"""The model's flags, which the trainer and its converter must share."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from orchestrator.errors import BadInput
from orchestrator.frameworks.common import flags as f
from orchestrator.frameworks.common.model_shape import config_of
from orchestrator.models.cluster import digest
from orchestrator.models.framework import Request
from orchestrator.node.prepare import megatron_flags
from orchestrator.node.prepare.megatron import Command


@contextlib.contextmanager
def _as_bad_input() -> Iterator[None]:
    try:
        yield
    except megatron_flags.ArchitectureError as error:
        raise BadInput(error.message, error.fix) from error


def _config(request: Request) -> megatron_flags.Config | None:
    assert request.model
    return config_of(request.model)


def query_groups(request: Request, settings: f.Settings) -> int:
    """0 where only the nodes will know."""
    config = None if request.recipe.model_flags else _config(request)
    with _as_bad_input():
        derived = {} if config is None else megatron_flags.missing(config, settings)
    return megatron_flags.query_groups({**derived, **settings})


def converter(request: Request, home: str, given: f.Flags, further: Sequence[str]) -> Command:
    """A recipe's `model_flags` are the whole architecture, so nothing is derived beside them."""
    of_model = f.merge(f.parse_lines(request.recipe.model_flags))
    shape = {
        name: values
        for name, values in f.merge(given).items()
        if name in of_model or megatron_flags.is_architecture(name)
    }
    removed = (name for name, values in given.items() if values is None)
    return Command(
        f"{home}/tools/convert_hf_to_torch_dist.py",
        [*f.to_words(shape, request), *further],
        derives=not request.recipe.model_flags,
        left_out=[n for n in removed if megatron_flags.is_architecture(n) or n[:6] == "--moe-"],
    )


def converted_folder(request: Request, converter: Command) -> str:
    """A change to the derivation gives another folder too."""
    assert request.model
    derivation = [Path(megatron_flags.__file__).read_text()] if converter.derives else []
    name = digest([request.model.version, converter.argv, *derivation])
    return f"{request.cache_dir}/converted/{name}"


def checked(request: Request, trainer: Command) -> list[str]:
    """Notes on what the nodes will add. They judge a model whose config.json is not here."""
    config = _config(request)
    with _as_bad_input():
        if config is None:
            megatron_flags.check({}, trainer.flags)
            return []
        added = trainer.added_words(config)
    return [f"from the model's config.json: {' '.join(added)}"] if added else []
