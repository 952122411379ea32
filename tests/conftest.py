import functools
import json
import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest
import typer.main
from hypothesis import HealthCheck, settings

from orchestrator.cli.main import run

CHECKOUT = Path(__file__).parent.parent
HUB_VARIABLES = ("HF_TOKEN", "HF_HOME", "HF_HUB_CACHE", "XDG_CACHE_HOME")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


# Typer builds every command anew at each call, which takes longer than most tests do.
typer.main.get_command = functools.cache(typer.main.get_command)

LONGEST_FIRST = (
    "test_recovery.py",
    "test_training.py",
    "test_controller.py",
    "test_containers.py",
    "test_recipes.py",
    "test_isolation.py",
    "test_schedules.py",
)


def pytest_collection_modifyitems(items):
    """So that neither worker is left with a long file at the end."""
    places = {name: place for place, name in enumerate(LONGEST_FIRST)}
    items.sort(
        key=lambda item: ("end_to_end" not in item.path.parts, places.get(item.path.name, 9))
    )


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def shared(path):
    """Public material that lies beside the checkout, where there is any."""
    found = CHECKOUT.parent / "shared" / path
    if not found.exists():
        pytest.skip(f"../shared/{path} is not here")
    return found


def folder_in_memory():
    """For tests that make thousands of small files. None if this machine has no room there."""
    folder = "/dev/shm"
    return folder if os.access(folder, os.W_OK) and shutil.disk_usage(folder).free > 2**30 else None


@pytest.fixture
def tmp_path(request, tmp_path):
    """Most are on the disk, since a program in /dev/shm may not be allowed to run."""
    makes_many = request.path.parent.name in ("frameworks", "hosts", "released", "simulated")
    if not (makes_many and folder_in_memory()) or request.node.get_closest_marker("slow"):
        yield tmp_path
        return
    with tempfile.TemporaryDirectory(dir=folder_in_memory()) as folder:
        yield Path(folder)


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    """No test sees the developer's state, keys or secrets, or writes into the checkout."""
    for name in list(os.environ):
        if name.startswith(("DSTACK_", "RAY_", "WANDB_")) or name in HUB_VARIABLES:
            monkeypatch.delenv(name)
    for folder in ("home", "work"):
        (tmp_path / folder).mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("CLUSTERCTL_HOME", str(tmp_path / "state"))
    monkeypatch.chdir(tmp_path / "work")


@pytest.fixture
def cli(capsys):
    def call(*argv):
        status = run([str(word) for word in argv])
        return Result(status, *capsys.readouterr())

    return call
