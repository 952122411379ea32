import pytest
import yaml
from dstack.plugins import RunSpec

from orchestrator.plugin import ClusterctlPlugin
from tests.lint.test_lint import guide_files

AMD = {"gpu": "MI300X:8"}
LIBRARIES = "/usr/local/lib:/mnt/host/usr/local/lib"
TASK = {"type": "task", "nodes": 2, "image": "a/b:1", "commands": ["train"], "resources": AMD}
GROUPS = {
    "type": "task",
    "groups": [
        {"commands": ["head"]},
        {"nodes": 2, "commands": ["work"], "resources": {"gpu": "amd:8"}},
    ],
}


def spec_of(config):
    return RunSpec.model_validate({"configuration": config})


def mounts_of(spec):
    assert all(mount.optional for mount in spec.configuration.volumes)
    return [f"{mount.instance_path}:{mount.path}" for mount in spec.configuration.volumes]


def applied(spec):
    (policy,) = ClusterctlPlugin().get_apply_policies()
    return policy.on_apply("user", "main", spec)


@pytest.mark.parametrize(
    "config", [TASK, GROUPS, TASK | {"resources": {"gpu": 8}, "env": ["CLUSTERCTL_PLUGIN=on"]}]
)
def test_the_result_is_valid_and_a_second_pass_changes_nothing(config):
    spec = spec_of(config)
    once = applied(spec)
    assert spec == spec_of(config) != once
    assert RunSpec.model_validate_json(once.model_dump_json()) == once == applied(once)
    assert mounts_of(once) == [LIBRARIES, "/etc:/mnt/host/etc", "/boot:/boot"]


@pytest.mark.parametrize(
    ("paths", "mounts"), [("", []), ("/etc/rccl.conf", ["/etc/rccl.conf:/mnt/host/etc/rccl.conf"])]
)
def test_the_servers_owner_can_narrow_what_is_mounted(monkeypatch, paths, mounts):
    monkeypatch.setenv("CLUSTERCTL_SITE_PATHS", paths)
    assert mounts_of(applied(spec_of(TASK))) == [LIBRARIES, *mounts]


def test_only_groups_on_amd_gpus_get_the_command():
    head, workers = applied(spec_of(GROUPS)).configuration.groups
    assert (head.commands, workers.commands[1:]) == (["head"], ["work"])


@pytest.mark.parametrize(
    "config",
    [
        TASK | {"nodes": 1},
        TASK | {"resources": {"gpu": "H100:8"}},
        TASK | {"env": ["CLUSTERCTL_PLUGIN=off", "NCCL_IB_HCA=a,..."]},
        TASK | {"commands": []},
        TASK | {"shell": "/usr/bin/fish"},
        TASK | {"tags": {"clusterctl_fit": "a"}},
        {"type": "dev-environment", "ide": "vscode", "resources": AMD},
    ],
)
def test_other_runs_pass_untouched(config):
    assert applied(spec_of(config)) == spec_of(config)


def test_the_guides_ray_task_is_rejected_with_its_reasons():
    with pytest.raises(ValueError, match=r"(?s)placeholder.*does not expand.*refuse to start"):
        applied(spec_of(yaml.safe_load(guide_files()[2])))


def test_a_fault_of_its_own_is_no_server_error(monkeypatch):
    monkeypatch.setattr("orchestrator.plugin._code", None)
    with pytest.raises(ValueError, match="CLUSTERCTL_PLUGIN=off skips it"):
        applied(spec_of(TASK))
