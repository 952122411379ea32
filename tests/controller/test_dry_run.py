"""`fleet up --dry-run` with a controller, which goes by the fleets as they were last seen."""

import pytest

from orchestrator.models.cluster import Login
from orchestrator.store import controller
from tests.builders import fleet_of


def fleet_at(name, host_name, hostname, port):
    fleet = fleet_of(1, name)
    fleet.hosts[0].name = host_name
    fleet.hosts[0].login = Login(hostname=hostname, port=port, user="ops", identity_files=("key",))
    return fleet


@pytest.mark.parametrize(
    ("words", "name"),
    [
        ("", "first"),
        ("gpu-1", "first"),
        ("127.0.0.2", "first"),
        ("--name=second", "second"),
        ("gateway:2201", "second"),
        ("gateway:2201 gateway:2202", "second"),
        ("127.0.0.3", "amd-fleet"),
    ],
)
def test_it_finds_the_fleet_by_address_and_port_as_a_real_run_does(cli, tmp_path, words, name):
    (tmp_path / "home/.ssh").mkdir()
    (tmp_path / "home/.ssh/config").write_text("Host gpu-1\n  HostName 127.0.0.2\n")
    fleets = [
        fleet_at("first", "gpu-1", "127.0.0.2", 22),
        fleet_at("second", "gateway", "gateway", 2201),
    ]
    head = Login(hostname="127.0.0.1", port=9, user="ops", identity_files=("key",))
    controller.save_link(controller.Link(name="head", login=head, fleets=fleets))
    planned = cli("fleet", "up", *words.split(), "--dry-run", "--json")
    assert list(planned.json["files"]) == [f"fleets/{name}.dstack.yml"]
