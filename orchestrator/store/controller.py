"""What a machine keeps about its controller, and what a controller knows of itself."""

import os
from pathlib import Path, PurePosixPath
from typing import Literal

from pydantic import BaseModel

from orchestrator.models.cluster import Fleet, Login
from orchestrator.store.home import home, load_record, save_record

ROOT = PurePosixPath("/var/lib/clusterctl/controller")
# A script that runs the current environment's Python with the controller's variables.
PYTHON = ROOT / "python"
HOME = ROOT / "home"
KEY_FILE = ROOT / "id_ed25519"
UPLOADS = HOME / "uploads"
# Set on the controller, to what others connect to.
NAME_VARIABLE = "CLUSTERCTL_CONTROLLER"


class Link(BaseModel):
    version: Literal[1] = 1
    name: str
    login: Login
    # As last seen, so that a dry run needs no connection.
    fleets: list[Fleet] = []
    # How this machine reached each host that it gave to the controller.
    logins: dict[str, Login] = {}

    def shown(self, path: Path) -> Path:
        """A file on the controller, as scp takes it."""
        return Path(f"{self.name}:{path}")


def own_name() -> str | None:
    """None unless this is a controller."""
    return os.environ.get(NAME_VARIABLE)


def _file() -> Path:
    return home() / "controller.json"


def load_link() -> Link | None:
    return load_record(_file(), Link)


def save_link(link: Link) -> None:
    save_record(_file(), link)


def forget_link() -> None:
    _file().unlink(missing_ok=True)


def _moving_file() -> Path:
    return home() / "moving-fleet.json"


def load_moving_fleet() -> Fleet | None:
    """One that a controller has yet to bring up, with this machine's logins."""
    return load_record(_moving_file(), Fleet)


def save_moving_fleet(fleet: Fleet) -> None:
    save_record(_moving_file(), fleet)


def forget_moving_fleet() -> None:
    _moving_file().unlink(missing_ok=True)
