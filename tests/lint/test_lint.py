import re
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.lint import rules, shell
from orchestrator.models.recipe import recipe_files
from tests.conftest import shared

TASK = """\
type: task  # ours
name: Train_It
nodes: 2
image: team/verl:1
user: root
resources: {gpu: "MI300X:8", cpu: "x86:2.."}
env:
  - HIP_VISIBLE_DEVICES=0
  # the fabric
  - NCCL_DEBUG=TRACE  # for now
  - ROCR_VISIBLE_DEVICES=$HIP_VISIBLE_DEVICES  # from a guide
  - NCCL_CHECKS_DISABLE=1
commands:
  - apt-get install -y git
"""
FIXED = """\
type: task  # ours
name: train-it
nodes: 2
image: team/verl:1
user: root
resources: {gpu: "MI300X:8", cpu: "x86:2.."}
env:
  - HIP_VISIBLE_DEVICES=0
  # the fabric
  - NCCL_DEBUG=WARN  # for now
  # from a guide
commands:
  - apt-get update && apt-get install -y git
"""
VERL = "python3 -m verl.trainer.main_ppo"
CLEAN = {"type": "task", "nodes": 2, "resources": {"gpu": "MI300X:8"}, "commands": ["true"]}


def guide_files():
    text = shared("guides/dstack-verl-mi325x.txt").read_text()
    return re.findall(
        r"^type: (?:fleet|task)\n.*?(?=^(?:Under hosts|This YAML|Note)\b)", text, re.M | re.S
    )


def findings(cli, text, *words):
    Path("a.yml").write_text(text)
    result = cli("lint", "a.yml", "--json", *words)
    assert result.status == any(each["severity"] == "error" for each in result.json["findings"])
    return result.json["findings"]


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        (0, {"name": "name: mi325x", "placement": "ssh_config", "network": "hosts"}),
        (
            1,
            {
                "registry-lookup": "image:",
                "fixed-provider": "LD_PRELOAD=",
                "apt-update": "apt-get",
                "unpinned-source": "git clone",
                "build-race": "make MPI",
                "mpirun-env": "mpirun",
                "fixed-interface": "ens41np0",
                "placeholder": "NCCL_IB_HCA",
                "fixed-gid-index": "GID_INDEX",
                "unchecked-results": "-c 0",
                "no-verdict": "all_reduce_perf",
            },
        ),
        (
            2,
            {
                "no-retry": "type:",
                "log-quota": "TRACE",
                "no-effect": "CHECKS_DISABLE",
                "placeholder": "NCCL_IB_HCA",
                "fixed-gid-index": "GID_INDEX",
                "max-connections": "MAX_CONNECTIONS",
                "fixed-protocol": "NCCL_PROTO",
                "env-not-expanded": "=$HIP",
                "visible-devices": "=$HIP",
                "relative-path": "../data",
                "image-tag": "verl-rocm",
                "registry-lookup": "verl-rocm",
                "fixed-provider": "LD_PRELOAD=",
                "unchecked-block": "- |",
                "first-node-only": "data_preprocess",
                "ray-block": "ray start",
                "ray-token": "ray start",
                "ray-start-order": "ray start",
                "noset-hip": "ray start",
                "local-checkpoints": "/checkpoints",
            },
        ),
    ],
    ids=["fleet", "rccl", "ray"],
)
def test_the_guides_faults_with_their_lines(cli, file, expected):
    text = guide_files()[file]
    found = findings(cli, text)
    assert {each["rule"] for each in found} == set(expected)
    for each in found:
        assert expected[each["rule"]] in text.splitlines()[each["line"] - 1], each
    assert not any(each["fixable"] for each in findings(cli, text, "--fix"))


@pytest.mark.parametrize("words", [*(f"submit {name}" for name in recipe_files()), "fleet up a b"])
def test_our_own_files_are_clean(cli, words):
    files = cli(*words.split(), "--dry-run", "--json").json["files"]
    for text in (text for path, text in files.items() if path.endswith(".yml")):
        assert findings(cli, text) == []


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_fix_keeps_the_comments_and_the_encoding(cli, encoding, newline):
    Path("a.yml").write_bytes(TASK.replace("\n", newline).encode(encoding))
    assert cli("lint", "a.yml", "--fix").status == 0
    assert Path("a.yml").read_bytes() == FIXED.replace("\n", newline).encode(encoding)


def test_fix_leaves_a_valid_file_and_spares_a_shared_line(cli):
    start = "type: task\ncommands: [x]\n"
    assert findings(cli, start + "env:\n  NCCL_CHECKS_DISABLE: 1\n", "--fix") == []
    assert yaml.safe_load(Path("a.yml").read_text())["env"] == []
    assert findings(cli, flow := start + "env: [A=1, NCCL_CHECKS_DISABLE=1]\n", "--fix")
    assert Path("a.yml").read_text() == flow


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"env": {"HSA_OVERRIDE_GFX_VERSION": "9.4.0"}}, ["gfx-override error"]),
        ({"env": {"HSA_OVERRIDE_GFX_VERSION": "11.0.0"}, "resources": {"gpu": "H100"}}, []),
        ({"env": ["HF_TOKEN=abc", "API_KEY=${{ secrets.a }}"]}, ["secret-in-file warning"]),
        ({"env": ["NCCL_NET=Socket"]}, ["forces-tcp warning"]),
        ({"env": ["NCCL_IB_HCA=bnxt_re1"]}, ["hca-prefix warning"]),
        ({"env": ["NCCL_IB_HCA==bnxt_re1", "A=${{ secrets.a }}", "B=$$x", "HF_TOKEN"]}, []),
        ({"env": ["HIP_VISIBLE_DEVICES=$X"], "commands": ["unset HIP_VISIBLE_DEVICES"]}, []),
        ({"commands": ["# apt-get install x\ntrue", "set -e\na\nb"]}, []),
        ({"env": ["CUDA_VISIBLE_DEVICES=0"], "commands": ["train --overlap-grad-reduce"]}, []),
        ({"env": ["ROCR_VISIBLE_DEVICES=0"], "commands": [VERL]}, ["visible-devices error"]),
        ({"commands": ["export ROCR_VISIBLE_DEVICES=0", "unset ROCR_VISIBLE_DEVICES", VERL]}, []),
        ({"commands": ["a # export NCCL_IB_HCA=a,...", "echo 'export NCCL_IB_HCA=a,...'"]}, []),
        ({"commands": ["A=1 NCCL_NET=Socket train NCCL_PROTO=x"]}, ["forces-tcp warning"]),
        ({"commands": ["a && export A='b c' NCCL_NET=Socket"]}, ["forces-tcp warning"]),
        ({"type": "fleet", "env": ["NCCL_IB_HCA=a,..."]}, ["placeholder error"]),
        (
            {
                "type": "fleet",
                "placement": "any",
                "ssh_config": {"hosts": ["a", "A"], "network": ""},
            },
            ["repeated-host error"],
        ),
        (
            {"env": {"HSA_OVERRIDE_GFX_VERSION": "11.0.0"}, "resources": {"gpu": "amd:24GB"}},
            ["gfx-override warning"],
        ),
        (
            {
                "env": {"HSA_OVERRIDE_GFX_VERSION": "9.4.0", "CLUSTERCTL_PLUGIN": True},
                "resources": {},
            },
            ["gfx-override error"],
        ),
        (
            {
                "groups": [
                    {"resources": {"gpu": "H100"}, "commands": [f"CUDA_VISIBLE_DEVICES=0 {VERL}"]},
                    {"resources": {"gpu": "MI300X"}, "commands": [VERL]},
                ]
            },
            [],
        ),
        ({"groups": [{"commands": ["export NCCL_IB_HCA=a,..."]}]}, ["placeholder error"]),
    ],
)
def test_a_rule_fires_only_where_it_holds(change, expected):
    assert [f"{each.rule} {each.severity}" for each in rules.check(CLEAN | change)] == expected


def at(port, **more):
    return {"hostname": "gateway", "port": port, **more}


@pytest.mark.parametrize(
    ("ssh", "expected"),
    [
        ({"hosts": [at(2201), at(2202), at(2203)]}, ["shared-hostname warning"]),
        ({"hosts": ["gateway", at(2202)]}, ["shared-hostname warning"]),
        ({"hosts": ["gateway", at(22)]}, ["repeated-host error"]),
        ({"hosts": ["Gateway", at(2202)], "port": 2202}, ["repeated-host error"]),
        ({"hosts": [at(2201), at("2201", user="other")]}, ["repeated-host error"]),
    ],
)
def test_a_host_is_an_address_and_a_port(ssh, expected):
    fleet = {"type": "fleet", "placement": "any", "ssh_config": {**ssh, "network": "10.0.0.0/8"}}
    assert [f"{each.rule} {each.severity}" for each in rules.check(fleet)] == expected


def test_a_fleet_without_placement_is_valid_and_can_be_fixed(cli):
    text = "type: fleet\nssh_config: \n  hosts: [a, b]\n  network: 10.0.0.0/8\n"
    assert [(f["rule"], f["severity"]) for f in findings(cli, text)] == [("placement", "warning")]
    assert findings(cli, text, "--fix") == []


@pytest.mark.parametrize(("name", "rule"), [("name", "shared-hostname"), ("plain", "placement")])
def test_reported_fleets_have_only_warnings(cli, name, rule):
    result = cli("lint", shared(f"cases/dstack/{name}.dstack.yml"), "--json")
    found = {each["rule"]: each["severity"] for each in result.json["findings"]}
    assert (result.status, found) == (0, {rule: "warning", "network": "warning"})


@pytest.mark.parametrize(
    ("text", "rule", "line"),
    [
        ("type: task\n\tname: a", "yaml", 2),
        ("type: task\ntype: task", "yaml", 2),
        ("type: task\ncommands: [x]\nnodse: 2", "dstack", 3),
        ("- a", "dstack", 1),
        ("a: !!timestamp b", "yaml", 1),
    ],
)
def test_a_file_that_dstack_cannot_read(cli, text, rule, line):
    assert [(each["rule"], each["line"]) for each in findings(cli, text)] == [(rule, line)]


VALUES = st.recursive(
    st.none()
    | st.integers()
    | st.sampled_from(["ray start", "MI300X", "A=$B", "", "/checkpoints:/c"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["gpu", "hosts", "commands"]), inner)
    ),
    max_leaves=4,
)
KEYS = st.sampled_from(
    ["name", "nodes", "groups", "env", "commands", "image", "resources", "volumes", "ssh_config"]
)


@given(st.sampled_from(["task", "fleet"]), st.dictionaries(KEYS, VALUES))
def test_no_shape_of_file_crashes_it(cli, kind, config):
    text = yaml.safe_dump({"type": kind, **config})
    assert all(1 <= each["line"] <= text.count("\n") for each in findings(cli, text))


@pytest.mark.parametrize(
    ("entry", "old", "new"),
    [
        ("|\n    set -e\n    taskset -c 0-7 a\n    all_reduce_perf -c 0", "perf -c 0", "perf -c 1"),
        ("export NCCL_DEBUG=TRACE && a --level TRACE", "DEBUG=TRACE", "DEBUG=WARN"),
        ("NCCL_DEBUG_FILE=/TRACE NCCL_DEBUG='TRACE' a", "'TRACE'", "'WARN'"),
        ("apt-get install a && apt-get install b", "- apt", "- apt-get update && apt"),
    ],
)
def test_fix_changes_the_fault_and_not_its_lookalike(cli, entry, old, new):
    text = f"type: task\ncommands:\n  - {entry}\n"
    for _ in range(2):
        findings(cli, text, "--fix")
        assert Path("a.yml").read_text() == text.replace(old, new)


@pytest.mark.parametrize(
    "rest",
    [
        "env:\n  - MINE=0,1\n  - CUDA_VISIBLE_DEVICES=$MINE\n",
        "env:\n  NCCL_CHECKS_DISABLE: &one 1\n  A: *one\n",
        "name: ''\n",
    ],
)
def test_fix_leaves_what_it_cannot_fix_safely(cli, rest):
    assert findings(cli, text := f"type: task\ncommands: [x]\n{rest}", "--fix")
    assert Path("a.yml").read_text() == text


@given(st.text("a#'\" \\\n;=$(", max_size=30))
def test_comments_give_way_to_blanks_and_settings_keep_their_place(script):
    assert len(shell.without_comments(script)) == len(script)
    for each in shell.settings(script):
        assert script.startswith(each.word.text, each.word.offset)
