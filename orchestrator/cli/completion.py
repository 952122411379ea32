"""What the shell offers at a Tab. These read the stored state, and connect to nothing."""

from collections.abc import Callable, Iterable

from orchestrator.errors import ClusterctlError


def _offers(names: Callable[[], Iterable[str]]) -> Callable[[str], list[str]]:
    def complete(incomplete: str) -> list[str]:
        try:
            return sorted(name for name in names() if name.startswith(incomplete))
        except (ClusterctlError, OSError):  # a message here would land in the typed line
            return []

    return complete


@_offers
def recipes() -> Iterable[str]:
    from orchestrator.models.recipe import recipe_files

    return recipe_files()


@_offers
def runs() -> Iterable[str]:
    from orchestrator.api.state import run_names

    return run_names()


@_offers
def fleets() -> Iterable[str]:
    from orchestrator.api.state import all_fleets

    return (fleet.name for fleet in all_fleets())


@_offers
def hosts() -> Iterable[str]:
    from orchestrator.api.state import all_fleets

    return (host.name for fleet in all_fleets() for host in fleet.hosts)


@_offers
def gpus() -> Iterable[str]:
    from orchestrator.models.gpus import GPU_MODELS

    return (model.name for model in GPU_MODELS)
