"""What a recipe adds to its image: Python packages, and paths of the hosts."""

import logging
import sys
from collections.abc import Mapping
from pathlib import PurePosixPath

from orchestrator.errors import BadInput, Failed, Problem
from orchestrator.models.cluster import digest
from orchestrator.models.run import RunRecord
from orchestrator.node.in_image import packages, paths
from orchestrator.runs import in_image
from orchestrator.runs.machines import Machine, Machines
from orchestrator.store.runs import RunStore, all_runs
from orchestrator.util import parallel

log = logging.getLogger(__name__)
_PIP_HINT = "correct the recipe's `pip`; PIP_INDEX_URL, with --env or --secret, names another index"


def provide_packages(
    run: RunStore, hosts: Machines, image: str, secrets: Mapping[str, str]
) -> None:
    """The versions are chosen once, so a spare gets the same ones days later."""
    record = run.read()
    spec = record.spec
    if not spec.packages_dir:
        return
    variables = {**spec.env, **spec.user_env, **secrets}
    env = {
        n: v for n, v in variables.items() if n.startswith("PIP_") or n.lower().endswith("_proxy")
    }
    link = PurePosixPath(spec.packages_dir)
    # The whole cache, since a requirement may be one of the recipe's files.
    cache = str(link.parents[2])
    pins = _known_pins(record)
    if pins is None:
        first = next(iter(hosts.values()))
        log.info("choosing the versions of %s", " ".join(spec.pip))
        with in_image.container(first, image, str(link), [cache], online=True) as container:
            pins = _pins_of(container.call(packages.resolve, spec.pip, env))
    with run.editing() as stored:
        stored.cluster.package_pins = pins
    folder = str(link.parents[1] / digest([pins, _environment_of(record)]))
    log.info("the job gets %s", ", ".join(pins) or "no package that its image lacks")

    def install(host: Machine) -> None:
        with in_image.container(host, image, str(link), [cache], online=True) as container:
            _pins_of(container.call(packages.install, pins, folder, str(link), env))

    parallel.on_each(hosts, install)


def _pins_of(outcome: packages.Outcome) -> list[str]:
    if outcome.problem:
        raise Failed(f"pip cannot add the recipe's packages: {outcome.problem}", _PIP_HINT)
    return outcome.pins


def _environment_of(record: RunRecord) -> object:
    """What a choice of versions, and an install of them, depend on."""
    spec, files = record.spec, record.spec.sources.get("files")
    own = files.version if files and any(files.location in each for each in spec.pip) else None
    return [record.cluster.image_digests or spec.image or sys.executable, own]


def _known_pins(record: RunRecord) -> list[str] | None:
    """The run's own, or else those of an earlier run, whose packages the hosts have."""
    wanted = record.spec.pip, _environment_of(record)
    for each in (record, *reversed(all_runs())):
        if (
            each.cluster.package_pins is not None
            and (each.spec.pip, _environment_of(each)) == wanted
        ):
            return each.cluster.package_pins
    return None


def paths_in_image(record: RunRecord, hosts: Machines, image: str) -> list[str]:
    """Those of the overrides' paths that need no mount. Refuses one that a host lacks."""
    wanted = record.spec.launch.host_paths
    if not wanted:
        return []
    with in_image.container(next(iter(hosts.values())), image, record.name, []) as container:
        own = container.call(paths.present, list(wanted))
    read = [path for path, is_written in wanted.items() if not is_written and path not in own]
    there = parallel.on_each(hosts, lambda each: each.disk().call(paths.present, read))
    BadInput.raise_any(
        Problem(
            f"{path} is neither in the image nor on {', '.join(lacking)}",
            "give a path that every host has; --model, --data and `files` copy from this machine",
        )
        for path in read
        if (lacking := [name for name, found in there.items() if path not in found])
    )
    return own
