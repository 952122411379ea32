"""Which hosts a task runs on."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath

from orchestrator.errors import BadInput, choices_hint
from orchestrator.hosts.inventory import MAX_HOSTS
from orchestrator.models.cluster import DEFAULT_FLEET_NAME, ClusterSpec, Fleet, Host
from orchestrator.models.framework import Asked
from orchestrator.models.gpus import parse_gpu
from orchestrator.models.recipe import Recipe, Size
from orchestrator.models.run import RunRecord
from orchestrator.models.validation import host_path
from orchestrator.node.variables import fabric_env
from orchestrator.planning import check_history
from orchestrator.store import host_states
from orchestrator.store.fleets import fleet_to_plan_for, require_fleet, required

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Placement:
    """The flags that choose a cluster."""

    fleet: str | None = None
    nodes: int | None = None
    gpu: str | None = None
    checkpoint_dir: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    exclude: Sequence[str] = ()
    # These hosts come first, in this order.
    prefer: Sequence[str] = ()
    slot: int = 1
    # It counts where the flags say nothing.
    asked: Asked = field(default_factory=Asked)

    def for_recipe(self, recipe: Recipe) -> "Placement":
        """A recipe's fabric variables count as --env does, so that the check gets them too."""
        # Its PATH is that of its own image, and would hide the programs in the check's.
        shared = {name: value for name, value in fabric_env(recipe.env).items() if name != "PATH"}
        return replace(self, env={**shared, **self.env})


def of_run(record: RunRecord) -> Placement:
    job, root = record.spec, str(PurePosixPath(record.spec.checkpoint_dir).parent)
    own = [*record.cluster.hosts, *(record.cluster.reserved or ())]
    known = require_fleet(job.fleet).host_names
    exclude = [name for name in job.exclude if name in known]
    return Placement(
        job.fleet, job.nodes, None, root, job.user_env, exclude, own, record.cluster.slot
    )


def candidates(fleet: Fleet, placement: Placement) -> list[Host]:
    """The hosts that may be used: the preferred ones first, and those that have failed last."""
    exclude, aliases = placement.exclude, fleet.host_names
    for name in exclude:
        if name not in aliases:
            known = [host.name for host in fleet.hosts]
            raise BadInput(
                f"--exclude: {fleet.name} has no host '{name}'", choices_hint(name, known)
            )
    left_out = {aliases[name] for name in exclude}
    left = [host for host in fleet.hosts if host.name not in left_out]
    if not left:
        raise BadInput("--exclude leaves no host", "leave some of them in")
    blamed = check_history.blamed_hosts(fleet.name) | host_states.load(fleet.name).faults.keys()
    places = {name: place for place, name in enumerate(dict.fromkeys(placement.prefer))}
    return sorted(left, key=lambda host: (places.get(host.name, len(places)), host.name in blamed))


def in_fleet_order(fleet: Fleet, hosts: Sequence[Host]) -> list[Host]:
    places = {host.name: place for place, host in enumerate(fleet.hosts)}
    return sorted(hosts, key=lambda host: places[host.name])


def place(placement: Placement) -> tuple[Fleet, ClusterSpec]:
    fleet = required(fleet_to_plan_for(placement.fleet))
    cluster, difference = _shape(placement, fleet, Size())
    if difference and placement.nodes is None and cluster.nodes > len(candidates(fleet, placement)):
        raise BadInput(
            f"{placement.asked.nodes_setting} asks for {cluster.nodes} hosts, and {difference}",
            "give --nodes, which outranks it",
        )
    if difference:
        raise BadInput(difference, "leave out --nodes and --gpu to use the whole fleet")
    return fleet, cluster


def place_for_dry_run(placement: Placement, usual: Size | None = None) -> ClusterSpec:
    """Also plans for hosts that the user does not have yet."""
    cluster, difference = _shape(placement, fleet_to_plan_for(placement.fleet), usual or Size())
    if difference:
        log.info("note: %s; planning for %s", difference, cluster)
    return cluster


def _shape(
    placement: Placement, fleet: Fleet | None, usual: Size
) -> tuple[ClusterSpec, str | None]:
    model, count = parse_gpu(placement.gpu) if placement.gpu is not None else (None, None)
    if placement.nodes is not None and not 0 < placement.nodes <= MAX_HOSTS:
        raise BadInput(f"--nodes {placement.nodes} is not from 1 to {MAX_HOSTS}", "--nodes 2")
    if fleet is None:
        gpu, each = (model, count) if model else parse_gpu(usual.gpu)
        each = each or min(gpu.busbw_marks, default=8)
        wanted = placement.nodes or placement.asked.hosts(each)
        cluster = ClusterSpec(DEFAULT_FLEET_NAME, wanted or usual.nodes, gpu, each)
        difference = None if model and wanted else "there is no fleet yet"
    else:
        gpus, usable = fleet.hosts[0].gpu_models, candidates(fleet, placement)
        whole = ClusterSpec(
            fleet.name,
            nodes=len(usable),
            gpu=gpus[0],
            gpus_per_node=len(gpus),
            checkpoint_dir=fleet.checkpoint_dir,
            cache_dir=fleet.cache_dir,
            env=fleet.env,
            slot_number=placement.slot,
        )
        nodes = placement.nodes or placement.asked.hosts(count or len(gpus)) or whole.nodes
        cluster = replace(
            whole, nodes=nodes, gpu=model or gpus[0], gpus_per_node=count or len(gpus)
        )
        difference = f"the fleet {fleet.name} is {whole}" + (
            " after --exclude" if placement.exclude else ""
        )
        if nodes <= whole.nodes and replace(cluster, nodes=whole.nodes) == whole:
            difference = None
            cluster = replace(
                cluster,
                hosts=in_fleet_order(fleet, usable[:nodes]),
                is_whole_fleet=nodes == len(fleet.hosts),
                dstack_gpu_name=fleet.dstack_gpu_name,
            )
    if placement.checkpoint_dir is not None:
        folder = host_path(placement.checkpoint_dir, "--checkpoint-dir")
        cluster = replace(cluster, checkpoint_dir=folder)
    elif placement.asked.checkpoint_dir:
        cluster = replace(cluster, checkpoint_dir=placement.asked.checkpoint_dir)
    return replace(cluster, env={**cluster.env, **placement.env}), difference
