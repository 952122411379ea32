"""What is installed on a controller, its key on the hosts, and what it clears away."""

import os
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from orchestrator.controller import bundle, release, service
from orchestrator.models.framework import Launch, Source
from orchestrator.node.host import controller_setup
from tests.builders import new_run


def test_the_wheel_is_this_very_release_with_its_recipes(tmp_path):
    with zipfile.ZipFile(bundle.build_wheel(tmp_path)) as wheel:
        wheel.extractall(tmp_path / "site")
    script = (
        "from orchestrator.controller import release; import orchestrator.models.recipe as r;"
        "print(release.version(), r.recipe_files()['ppo-gsm8k'])"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path / "site", text=True
    )
    version, recipe = output.split()
    assert (version, Path(recipe).is_relative_to(tmp_path)) == (release.version(), True)


def test_a_controller_gets_dstacks_server_and_no_trainer():
    names = set(bundle.dependencies())
    assert {"dstack", "uvicorn", "ray"} <= names
    assert not names & {"torch", "verl", "pytest"}


def test_only_the_controllers_own_line_of_authorized_keys_changes():
    file = Path.home() / ".ssh/authorized_keys"
    file.parent.mkdir(exist_ok=True)
    file.write_bytes(b"ssh-rsa AAAA \xfc@laptop\nssh-ed25519 OLD clusterctl-controller")
    new = "ssh-ed25519 NEW clusterctl-controller"
    for _ in range(2):
        controller_setup.edit_keys(new, "clusterctl-controller")
    assert file.read_bytes() == b"ssh-rsa AAAA \xfc@laptop\n" + new.encode() + b"\n"
    controller_setup.edit_keys("", new)
    assert file.read_bytes() == b"ssh-rsa AAAA \xfc@laptop\n"


def test_hosts_that_share_a_home_lose_no_line_of_it():
    file = Path.home() / ".ssh/authorized_keys"
    file.parent.mkdir(exist_ok=True)
    with ThreadPoolExecutor(6) as hosts:
        for _ in range(30):
            file.write_text("the user's\n")
            list(hosts.map(controller_setup.edit_keys, ["new"] * 6, [""] * 6))
            assert file.read_text() == "the user's\nnew\n"


def test_an_upload_goes_once_it_is_old_and_no_run_names_it(tmp_path):
    for name in ("named", "old", "new"):
        (tmp_path / "uploads" / name).mkdir(parents=True)
        os.utime(tmp_path / "uploads" / name, None if name == "new" else (0, 0))
    data = Source("path", "/cache/named/rows", "named", tmp_path / "uploads/named/rows")
    new_run("a", job={"launch": Launch([], ["train"]), "sources": {"data": data}})
    service.tidy(tmp_path / "uploads", tmp_path / "releases")
    assert sorted(each.name for each in tmp_path.glob("uploads/*")) == ["named", "new"]
