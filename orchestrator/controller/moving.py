"""A fleet of this machine goes to a controller, with its runs and checks. Checkpoints stay put."""

import logging
import secrets
import shutil
from collections.abc import Sequence

from orchestrator.commands import fleet as command
from orchestrator.commands import take_down
from orchestrator.commands.fleet import FleetRequest
from orchestrator.controller import session, transfer
from orchestrator.errors import BadInput, Failed
from orchestrator.hosts import naming
from orchestrator.models.cluster import Fleet
from orchestrator.node.host import run_folder
from orchestrator.provision import inspection
from orchestrator.store import controller, fleets
from orchestrator.store.controller import Link
from orchestrator.store.home import home
from orchestrator.store.runs import RunStore, all_runs

log = logging.getLogger(__name__)


def fleet_to_move(request: FleetRequest) -> Fleet | None:
    """This machine's own, or one whose move was interrupted."""
    if len(names := fleets.fleet_names()) > 1:
        raise BadInput(
            f"this machine keeps several fleets, {', '.join(names)}, and can move only one",
            "take the others down first, and bring them up again afterwards",
        )
    if (fleet := fleets.find_fleet(None) or controller.load_moving_fleet()) is None:
        return None
    if not is_meant(fleet, request):
        raise BadInput(
            f"this machine has the fleet {fleet.name}, and those are other hosts or another name",
            "name none, to move that fleet to the controller; or first: clusterctl fleet down",
        )
    if runs := take_down.runs_under_way(fleet):
        raise BadInput(
            f"{fleet.name} cannot move while runs are under way, since their containers belong to "
            "this machine's dstack server",
            f"clusterctl stop {' '.join(each.name for each in runs)}, and resume each afterwards",
        )
    return fleet


def is_meant(fleet: Fleet, request: FleetRequest) -> bool:
    named = inspection.resolve_logins(request.inventory.hosts)
    has_some = naming.share_a_host(named, inspection.logins_of(fleet.hosts))
    return request.inventory.name in (None, fleet.name) and (has_some or not named)


def _created(fleet_name: str | None = None) -> dict[str, str]:
    records = (each for each in all_runs() if fleet_name in (None, each.spec.fleet))
    return {each.name: each.created.isoformat() for each in records}


def require_free_names(link: Link, fleet: Fleet | None) -> None:
    if fleet is None:
        return
    is_begun = controller.load_moving_fleet() is not None and not fleets.fleet_names()
    if not is_begun and fleet.name in session.call(link, fleets.fleet_names):
        raise BadInput(
            f"the controller {link.name} has a fleet named {fleet.name} already",
            f"to use that one: clusterctl connect {link.name}, with another CLUSTERCTL_HOME or "
            "after `clusterctl fleet down`",
        )
    theirs, own = session.call(link, _created), _created(fleet.name)
    if taken := [name for name in own if theirs.get(name, own[name]) != own[name]]:
        raise BadInput(
            f"the controller {link.name} has another run named {taken[0]}",
            "remove one of the two with `clusterctl rm`",
        )


def move(link: Link, fleet: Fleet) -> None:
    """dstack's database holds this machine's key, so it stays, and the hosts are added anew."""
    # From here on, the same command can go on after an interruption.
    controller.save_moving_fleet(fleet)
    if fleets.fleet_names():
        command.down(fleet, force=False)
    names = list(_created(fleet.name))
    if files := {path: home() / path for path in _files_of(names, fleet.name)}:
        draft = f"incoming-{secrets.token_hex(4)}"
        log.info("moving the records of %s to %s", fleet.name, link.name)
        with transfer.logged_in(link) as connection:
            inspection.as_root(connection, "mkdir", "-p", folder := str(controller.HOME / draft))
            if (done := connection.unpack(files, folder)).status:
                raise Failed(f"copying them failed: {done.stderr.strip()}", "is that disk full?")
        session.call(link, _take_in, draft)
    controller.save_link(link)
    for name in names:
        shutil.rmtree(RunStore(name).folder)


def _files_of(names: Sequence[str], fleet_name: str) -> list[str]:
    tops = [*(f"runs/{name}" for name in names), f"checks/{fleet_name}"]
    found = (f"{top}/{name}" for top in tops for name in run_folder.list_files(str(home() / top)))
    return [path for path in found if not path.endswith(".lock")]


def _take_in(draft: str) -> None:
    """What is here already was brought by a command that was interrupted."""
    folder = home() / draft
    for path in (*folder.glob("runs/*"), *folder.glob("checks/*/*")):
        target = home() / path.relative_to(folder)
        target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not target.exists():
            path.rename(target)
            if target.is_dir():
                with RunStore(target.name).editing() as record:
                    record.leave_machine()
    shutil.rmtree(folder)
