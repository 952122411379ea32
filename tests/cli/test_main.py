import os
import re
import shlex
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import typer.main

from orchestrator.cli.main import app
from orchestrator.provision.clusters import _warn_if_open
from orchestrator.store.fleets import save_fleet
from tests.builders import cluster_of, fleet_of, new_run
from tests.conftest import CHECKOUT
from tests.lab.sysfs import broadcom_host


def commands(command, path=()):
    yield " ".join(path), command
    for name, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, (*path, name))


def shown_flags(command):
    shown = [each for each in command.params if not getattr(each, "hidden", False)]
    return [flag for each in shown for flag in each.opts if flag.startswith("--")]


def test_the_reference_has_every_command_and_flag():
    reference = (CHECKOUT / "docs/commands.md").read_text()
    missing = [
        word
        for path, command in commands(typer.main.get_command(app))
        for word in (path, *shown_flags(command))
        if word and not re.search(rf"[` \[]{word}(?![\w-])", reference)
    ]
    assert missing == []


@pytest.mark.parametrize("words", ["submit", "submit pop-gsm8k", "rccl-check", "status", "nothing"])
def test_a_refusal_is_one_json_object(cli, words):
    result = cli(*words.split(), "--json")
    assert (result.status, sorted(result.json["error"])) == (2, ["hint", "message"])
    assert all(result.json["error"].values())


@pytest.mark.parametrize("words", ["fleet up gpu-1", "rccl-check", "ray up", "submit ppo-gsm8k"])
def test_a_dry_run_opens_no_connection(cli, monkeypatch, words):
    save_fleet(fleet_of(2))
    for name in ("socket", "getaddrinfo"):
        monkeypatch.setattr(socket, name, None)
    assert cli(*words.split(), "--dry-run").status == 0


def test_a_closed_port_is_unreachable(cli, tmp_path):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "key"], check=True)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        result = cli("fleet", "up", f"127.0.0.1:{unused.getsockname()[1]}", "--key", "key")
    assert result.status == 3
    assert "Connection refused" in result.err


@pytest.mark.parametrize(
    ("words", "unused"),
    [
        (["--help"], {"pydantic", "hydra"}),
        (["submit", "ppo-gsm8k", "--dry-run"], {"requests", "pyarrow"}),
    ],
)
@pytest.mark.slow
def test_help_and_a_dry_run_load_no_heavy_library(words, unused):
    script = f"import sys, orchestrator.cli.main as m; m.run({words}); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()[-1]
    assert not {"dstack", "ray", "paramiko", *unused} & set(loaded.split())


@pytest.mark.parametrize(
    ("address", "has_tokens", "warns"),
    [("11.0.0.1", False, True), ("11.0.0.1", True, False), ("10.0.0.1", False, False)],
)
def test_a_ray_without_tokens_on_a_public_address_is_warned_of(
    cli, capsys, address, has_tokens, warns
):
    cli("--version")  # sets up the progress output
    cluster = cluster_of(broadcom_host())
    cluster.hosts[0].facts.interfaces[0].addresses = [f"{address}/24"]
    _warn_if_open(cluster, SimpleNamespace(wants_token=has_tokens))
    assert (address in capsys.readouterr().err) is warns


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("fl", ["fleet"]),
        ("submit p", ["ppo-gsm8k"]),
        ("submit ppo-gsm8k --exclude ", ["gpu-1", "gpu-2"]),
        ("rccl-check --gpu MI35", ["MI350P", "MI350X", "MI355X"]),
        ("ray up --fleet ", ["amd-fleet"]),
        ("logs ", ["friday"]),
        ("submit ./my", []),
    ],
)
@pytest.mark.slow
def test_bash_completes_commands_and_names(typed, offered):
    save_fleet(fleet_of(2))
    new_run("friday")
    words = ["clusterctl", *typed.split(" ")]
    script = f"""
        eval "$(clusterctl --show-completion)"
        COMP_WORDS=({shlex.join(words)}) COMP_CWORD={len(words) - 1}
        _clusterctl_completion clusterctl; echo "${{COMPREPLY[@]}}"
    """
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-c", script], env=env, capture_output=True, text=True)
    assert (done.stdout.split(), done.stderr) == (offered, "")
