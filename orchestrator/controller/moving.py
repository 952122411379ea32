"""A fleet's runs and checks, moved to the controller and home again. Checkpoints stay put."""

import logging
import secrets
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from orchestrator.controller import session, transfer
from orchestrator.errors import BadInput, Failed
from orchestrator.models.cluster import Login
from orchestrator.node.host import run_folder
from orchestrator.provision import inspection
from orchestrator.runs import machines
from orchestrator.runs.machines import HERE, Machine
from orchestrator.store import controller, run_hosts
from orchestrator.store.controller import Link
from orchestrator.store.home import home
from orchestrator.store.runs import RunStore, all_runs

log = logging.getLogger(__name__)


def _created() -> dict[str, str]:
    return {each.name: each.created.isoformat() for each in all_runs()}


def require_free_names(link: Link, names: Sequence[str]) -> None:
    theirs, own = session.call(link, _created), _created()
    if taken := [name for name in names if theirs.get(name, own[name]) != own[name]]:
        raise BadInput(
            f"the controller {link.name} has another run named {taken[0]}",
            "remove one of the two with `clusterctl rm`",
        )


def _take_in(draft: str) -> None:
    """A run that is here already was moved by a command that was interrupted, or went home."""
    folder = home() / draft
    for path in (*folder.glob("runs/*"), *folder.glob("checks/*/*")):
        target = home() / path.relative_to(folder)
        target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if target.is_dir():
            target.rename(path.with_name(f".{path.name}.replaced"))
        path.rename(target)
        if target.is_dir():
            with RunStore(target.name).editing() as record:
                record.leave_machine()
    shutil.rmtree(folder)


def _files_of(names: Sequence[str], fleets: Sequence[str]) -> dict[str, int]:
    tops = [*(f"runs/{name}" for name in names), *(f"checks/{name}" for name in fleets)]
    return {
        f"{top}/{name}": each.size
        for top in tops
        for name, each in run_folder.list_files(str(home() / top)).items()
        if not name.endswith(".lock")
    }


def to_controller(link: Link, names: Sequence[str], fleet_name: str) -> None:
    files = {path: home() / path for path in _files_of(names, [fleet_name])}
    draft = f"incoming-{secrets.token_hex(4)}"
    log.info("moving %d runs to %s", len(names), link.name)
    with transfer.logged_in(link) as connection:
        inspection.as_root(connection, "mkdir", "-p", folder := str(controller.HOME / draft))
        if (done := connection.unpack(files, folder)).status:
            raise Failed(f"copying the runs failed: {done.stderr.strip()}", "is that disk full?")
    session.call(link, _take_in, draft)
    for name in names:
        shutil.rmtree(RunStore(name).folder)


def _ended_runs() -> tuple[list[str], list[str]]:
    records = [each for each in all_runs() if each.is_over and each.spec.fleet]
    return [each.name for each in records], sorted({str(each.spec.fleet) for each in records})


def to_this_machine(link: Link, own_login: Mapping[str, Login]) -> None:
    """The controller keeps its copies, for the other users."""
    theirs, fleets = session.call(link, _ended_runs)
    names = [name for name in theirs if not RunStore(name).exists()]
    if clashing := sorted(set(theirs) - set(names)):
        log.warning("these stay on %s, since their names are taken: %s", link.name, clashing)
    if not names:
        return
    sizes = session.call(link, _files_of, names, fleets)
    with transfer.logged_in(link) as connection:
        there = Machine(link.name, connection)
        machines.copy(there, str(controller.HOME), sizes, HERE, str(Path(home(), "incoming")))
    _take_in("incoming")
    for name in names:
        run_hosts.change_logins(RunStore(name).read(), own_login)
