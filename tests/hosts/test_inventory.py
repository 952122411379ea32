import contextlib
import re
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.errors import BadInput
from orchestrator.hosts import naming
from orchestrator.hosts.inventory import HostSpec, parse_host, parse_inventory
from orchestrator.models.cluster import Login
from tests.conftest import shared

NAMES = st.from_regex(r"[a-z][a-z0-9.-]{0,12}", fullmatch=True)


def fleet_from(cli, *argv):
    result = cli("fleet", "up", *argv, "--dry-run", "--json")
    (text,) = result.json["files"].values()
    return yaml.safe_load(text), result.err


@given(st.none() | NAMES, NAMES | st.ip_addresses().map(str), st.none() | st.integers(1, 65535))
def test_a_written_host_reads_back(user, name, port):
    host = f"[{name}]" if ":" in name and port else name
    text = (f"{user}@" if user else "") + host + (f":{port}" if port else "")
    assert parse_host(text) == HostSpec(name, user, port)


@given(st.text() | st.text("type: fleet\nssh_config-[]{}@,#", max_size=60))
def test_any_text_is_read_or_refused(text):
    with contextlib.suppress(BadInput):
        assert not any(host.name.startswith("-") for host in parse_inventory(text, "f").hosts)


@pytest.mark.parametrize("text", ["-oProxyCommand=x", "a b", "a:0", "a:70000", "a;b", "$(id)", ""])
def test_what_is_no_host_is_refused(text):
    with pytest.raises(BadInput):
        parse_host(text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_a_host_list_as_editors_save_it(cli, encoding):
    Path("hosts").write_bytes(
        "# rack 1\r\ngpu-1 slots=8\r\n\r\n ops@gpu-2:2222 \r\n".encode(encoding)
    )
    hosts = fleet_from(cli, "-f", "hosts", "--user", "amd")[0]["ssh_config"]["hosts"]
    assert [(h["user"], h["hostname"], h["port"]) for h in hosts] == [
        ("amd", "gpu-1", 22),
        ("ops", "gpu-2", 2222),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a\nb\nA\n", "line 3: A is on line 1 too"),
        ("type: fleet\nssh_config:\n\thosts: [a]\n", "line 3"),
        ("type: fleet\nssh_config:\n  hosts: [a]\n  hosts: [b]\n", "line 4: the key 'hosts'"),
        ("type: fleet\nssh_config:\n  hosts: [a]\n  usr: b\n", "did you mean user?"),
        ("type: task\n", "not a dstack SSH fleet file"),
        ("type: fleet\nenv: [HF_TOKEN=x]\nssh_config: {hosts: [a]}", "looks like a secret"),
        ("# nothing\n", "names no host"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(cli, text, cause):
    Path("given").write_text(text)
    result = cli("fleet", "up", "-f", "given", "--dry-run")
    assert result.status == 2
    assert cause in result.err


@pytest.mark.parametrize(
    "text",
    [
        "gateway:2202\ngateway port=2201\n",
        "type: fleet\nssh_config: {port: 2202, hosts: [gateway, {hostname: gateway, port: 2201}]}",
    ],
)
def test_two_ports_of_a_gateway_are_two_hosts(cli, text):
    Path("given").write_text(text)
    hosts = fleet_from(cli, "-f", "given")[0]["ssh_config"]["hosts"]
    assert [(h["hostname"], h["port"]) for h in hosts] == [("gateway", 2201), ("gateway", 2202)]


@pytest.mark.parametrize("hosts", ["a a:22", "a:2201 ops@A:2201", "::1 [::1]:22"])
def test_one_port_is_one_host(cli, hosts):
    result = cli("fleet", "up", *hosts.split(), "--dry-run")
    assert (result.status, "name each host once" in result.err) == (2, True)


@given(st.lists(st.sets(st.integers(2201, 2204), min_size=1), max_size=5))
def test_a_host_keeps_its_name_and_never_gets_its_neighbours(fleets):
    earlier = {}
    for ports in fleets:
        specs = [HostSpec("gw", port=port) for port in ports]
        logins = [Login(hostname="gw", port=port, user="u", identity_files=()) for port in ports]
        named = naming.as_before(specs, naming.by_name(specs, logins), earlier)
        assert list(named.values()) == logins
        for name, login in earlier.items():
            assert named.get(name) == (login if login in logins else None)
        earlier = named


def test_the_guides_fleet_file_is_corrected(cli):
    guide = shared("guides/dstack-verl-mi325x.txt").read_text()
    Path("guide.yml").write_text(re.search(r"type: fleet.*?\n(?=\nUnder)", guide, re.S)[0])
    fleet, notes = fleet_from(cli, "-f", "guide.yml")
    assert (fleet["name"], fleet["placement"]) == ("mi325x-fleet", "cluster")
    assert "'mi325x-fleet.dstack.yml' cannot be used" in notes
    assert "added `placement: cluster`" in notes


def test_ssh_config_is_honoured(cli):
    (Path.home() / ".ssh").mkdir()
    (Path.home() / ".ssh/config").write_text(
        "Host gpu-*\n HostName %h.internal\n User ops\n Port 2200\n IdentityFile ~/.ssh/gpu\n"
        " ProxyJump door\nHost door\n HostName door.internal\n User guest\n IdentityFile /keys/d\n"
    )
    jump = {"hostname": "door.internal", "port": 22, "user": "guest", "identity_file": "/keys/d"}
    assert fleet_from(cli, "gpu-1")[0]["ssh_config"]["hosts"] == [
        {
            "hostname": "gpu-1.internal",
            "port": 2200,
            "user": "ops",
            "identity_file": "~/.ssh/gpu",
            "proxy_jump": jump,
        }
    ]
