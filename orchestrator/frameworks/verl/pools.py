"""How the GPUs are shared by the trainer and by the models that have GPUs of their own."""

from collections.abc import Iterator
from typing import NamedTuple

from orchestrator.errors import BadInput, Problem
from orchestrator.frameworks.verl.batches import ROLLOUT, Settings
from orchestrator.hosts.inventory import MAX_HOSTS
from orchestrator.models.framework import Request, hosts_for

NODES, GPUS = "trainer.nnodes", "trainer.n_gpus_per_node"
_DEFAULT_GPUS = 8


class Pool(NamedTuple):
    nodes: int
    gpus_per_node: int

    @property
    def gpus(self) -> int:
        return self.nodes * self.gpus_per_node

    @property
    def groups(self) -> list[int]:
        """Ray puts each on one host, and may put several on the same."""
        return [self.gpus_per_node] * self.nodes


def count(settings: Settings, key: str, default: int | None = None) -> int | None:
    value = settings.get(key, default)
    return value if type(value) is int and 0 < value <= MAX_HOSTS else None


def _sections(settings: Settings) -> dict[str, str]:
    """Each that asks for GPUs beside the trainer's, with what runs on them."""
    sections = {}
    if settings.get("distillation.enabled"):
        sections["distillation"] = "the teacher"
    if settings.get("reward.reward_model.enable_resource_pool"):
        sections["reward.reward_model"] = "the reward model"
    if settings.get("trainer.v1.trainer_mode") == "separate_async":
        sections[ROLLOUT] = "the rollout"
    return sections


def other_users(settings: Settings) -> str:
    return " and ".join(_sections(settings).values())


def _pools(settings: Settings) -> Iterator[tuple[str, Pool | None]]:
    for section in _sections(settings):
        usual = (count(settings, GPUS) if section == ROLLOUT else None) or _DEFAULT_GPUS
        nodes = count(settings, f"{section}.nnodes")
        each = count(settings, f"{section}.n_gpus_per_node", usual)
        yield section, Pool(nodes, each) if nodes and each else None


def other_groups(settings: Settings) -> list[int]:
    return [group for _, pool in _pools(settings) if pool for group in pool.groups]


def unsized(settings: Settings) -> Iterator[Problem]:
    for section, pool in _pools(settings):
        if pool is None:
            yield Problem(
                f"verl needs the number of GPUs to set aside for {_sections(settings)[section]}",
                f"{section}.nnodes=1 {section}.n_gpus_per_node=4",
            )


def of_trainer(settings: Settings, request: Request) -> Pool:
    """All the GPUs; beside another pool, those that the user asks for, or else all that is left."""
    nodes, each = request.nodes, request.gpus_per_node
    others = other_groups(settings)
    if not others:
        return Pool(nodes, each)
    if max(others) > each:
        raise BadInput(
            f"{max(others)} GPUs of one host are asked for {other_users(settings)}, "
            f"and a host has {each}",
            "lower its n_gpus_per_node, and raise its nnodes",
        )
    asked = Pool(count(settings, NODES) or nodes, count(settings, GPUS) or each)
    smaller = [Pool(nodes, fewer) for fewer in range(each - 1, 0, -1)]
    left = [*(Pool(fewer, each) for fewer in range(nodes, 0, -1)), *smaller]
    fitting = [
        pool
        for pool in (asked, *sorted(left, key=lambda pool: -pool.gpus))
        if pool.gpus_per_node <= each and hosts_for([*pool.groups, *others], each) <= nodes
    ]
    if not fitting:
        raise BadInput(
            f"{sum(others)} of the run's {nodes * each} GPUs are for {other_users(settings)}, "
            "which leaves none to train on",
            f"--nodes {hosts_for([*others, each], each)}",
        )
    return fitting[0]
