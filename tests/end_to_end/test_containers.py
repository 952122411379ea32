"""Images and containers, with real Docker on two hosts and a real registry."""

import json
import re
import resource
import signal

import bcrypt
import pytest

from tests.end_to_end.conftest import open_lab
from tests.lab.cluster import PRIVATE_REGISTRY, machines, wait_for
from tests.lab.sysfs import write

pytestmark = pytest.mark.slow
HARD_LIMIT = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
REPORT = (
    'echo "seen: version=$VERSION files=$(ulimit -n) gpus=$(ls /dev/kfd /dev/dri/* | wc -l)"; '
    "while [ -e /opt/truth/hold ]; do sleep 0.2; done"
)
DELETE_AND_UP = """\
from orchestrator.cli.main import run
from orchestrator.provision import dstack_server as server

def connect_and_delete(where, connect=server.connect):
    server.connect = connect
    dstack = connect(where)
    dstack.delete_fleet("amd-fleet")
    return dstack

server.connect = connect_and_delete
raise SystemExit(run(["fleet", "up", "gpu-1", "gpu-2"]))
"""
RANK = """\
#!/bin/sh
ulimit -n >/var/log/rank-files
while [ -e /opt/truth/hold ]; do sleep 0.2; done
exec /opt/lab/image/rccl-tests/all_reduce_perf.py "$@"
"""


@pytest.fixture(scope="module")
def lab():
    with open_lab(machines(2, gpus=1)) as lab:
        recipe = {"framework": "command", "launch": "each-node", "resumes_itself": True}
        write(lab.work / "report.yml", json.dumps(recipe | {"command": ["sh", "-c", REPORT]}))
        lab.start_dstack_server()
        lab.clusterctl("fleet", "up", *lab.machines)
        yield lab


@pytest.fixture(autouse=True)
def leave_no_container(lab):
    yield
    lab.clusterctl("ray", "down", "--force")


def job(name, image="lab/plain:1"):
    unchecked = ("--skip-check", "--skip-image-check")
    return ("submit", "./report.yml", f"--name={name}", f"--image={image}", *unchecked)


def seen(lab, name, what):
    return re.findall(rf"seen: .*?{what}=(\S*)", lab.clusterctl("logs", name).out)


def read_until(process, words):
    said = ""
    for line in process.stderr:
        said += line
        if words in line:
            return said
    raise AssertionError(f"it never said {words!r}:\n{said}")


def test_a_shim_that_started_before_the_driver_is_restarted(lab):
    with lab.changed("gpu-2", "mv /dev/kfd /dev/late", undo="mv /dev/late /dev/kfd"):
        lab.ssh("gpu-2", "systemctl restart dstack-shim")
        shim_log = lab.host_folder("gpu-2") / "log/shim.log"
        wait_for(lambda: "failed to execute amd-smi" in shim_log.read_text(), "the shim")
    done = lab.clusterctl(*job("late"))
    assert "this container has 0 of the 1 GPUs that dstack counted on gpu-2" in done.err
    assert seen(lab, "late", "gpus") == ["2", "2"]
    # These jobs start through sshd, whose PAM lowers the limit again.
    assert seen(lab, "late", "files") == [str(HARD_LIMIT)] * 2


@pytest.mark.thorough
def test_a_new_container_waits_for_one_that_is_slow_to_die(lab):
    lab.clusterctl(*job("before"))
    # A container cannot end while a stopped parent outside it leaves one of its processes unreaped.
    holder = lab.ssh(
        "gpu-2",
        "init=$(docker inspect --format '{{.State.Pid}}' $(docker ps --quiet)); "
        "nsenter --pid --target $init sleep 999 >/dev/null 2>&1 & sleep 1; kill -STOP $!; echo $!",
    ).stdout.strip()
    try:
        lab.clusterctl("ray", "down")
        submit = lab.start_clusterctl(*job("after"))
        read_until(submit, "waiting for the last container to exit on gpu-2")
    finally:
        lab.ssh("gpu-2", f"kill -CONT {holder}")
    _, err = submit.communicate(timeout=600)
    assert submit.returncode == 0, err
    assert seen(lab, "after", "gpus") == ["2", "2"]


@pytest.mark.thorough
def test_a_resumed_run_keeps_its_image_though_the_tag_has_moved(lab):
    image = lab.push_image("moving:latest", {"VERSION": "first"})
    with lab.fault(None, "hold"):
        lab.clusterctl(*job("pinned", image), "--detach")
        wait_for(lambda: len(seen(lab, "pinned", "version")) == 2, "the job")
        lab.clusterctl("ray", "down", "--force")
    lab.push_image("moving:latest", {"VERSION": "second"})
    lab.clusterctl(*job("fresh", image))
    assert seen(lab, "fresh", "version") == ["second"] * 2
    lab.clusterctl("ray", "down")
    # As a spare would be, this host is without the first image.
    assert lab.ssh("gpu-2", "docker system prune --all --force").returncode == 0
    resumed = lab.clusterctl("resume", "pinned", "--json").json
    assert seen(lab, "pinned", "version") == ["first"] * 4
    assert resumed["image"] == image
    assert [each.partition("@")[0] for each in resumed["image_digests"]] == ["lab/moving"]


@pytest.mark.thorough
def test_a_private_image_is_pulled_with_the_hosts_own_login(lab):
    write(
        passwords := lab.folder / "htpasswd",
        f"team:{bcrypt.hashpw(b'word', bcrypt.gensalt(4)).decode()}",
    )
    lab.start_registry(PRIVATE_REGISTRY, passwords)
    image = f"{PRIVATE_REGISTRY}/{lab.push_image('private:1', {'VERSION': 'private'})}"
    refused = lab.clusterctl(*job("private", image), expect=1).err
    assert f"cannot pull {image} on gpu-1, gpu-2" in refused
    assert "run `docker login REGISTRY` on the hosts" in refused
    login = f"echo word | docker login --username team --password-stdin {PRIVATE_REGISTRY}"
    for host in lab.machines:
        assert lab.ssh(host, login).returncode == 0
    lab.clusterctl(*job("private", image))
    assert seen(lab, "private", "version") == ["private"] * 2


@pytest.mark.thorough
def test_a_check_with_a_cached_build_needs_no_internet(lab):
    lab.clusterctl("rccl-check")
    installs = [lab.host_folder(name) / "log/apt-get" for name in lab.machines]
    before = [file.read_text() for file in installs]
    with lab.fault(None, "offline"):
        assert lab.clusterctl("rccl-check", "--json").json["verdict"] == "pass"
    assert [file.read_text() for file in installs] == before


def start_held_check(lab):
    """The check, once its ranks run, and the files in which they wrote their limits."""
    binary = "/var/cache/clusterctl/rank"
    write(lab.folder / "shared/rank", RANK)
    limits = [lab.host_folder(name) / "log/rank-files" for name in lab.machines]
    for host, file in zip(lab.machines, limits, strict=True):
        file.unlink(missing_ok=True)
        assert lab.ssh(host, f"install -D /shared/rank {binary}").returncode == 0
    check = lab.start_clusterctl("rccl-check", "--image=lab/rccl:1", f"--binary={binary}")
    read_until(check, "measuring from")
    wait_for(lambda: all(file.exists() for file in limits), "the ranks")
    return check, limits


@pytest.mark.thorough
def test_a_check_that_slept_until_the_runners_gave_up_starts_again(lab):
    laptop = ("clusterctl rccl-check", "quick_server.py")

    def containers():
        return [lab.ssh(host, "docker ps --quiet").stdout for host in lab.machines]

    with lab.fault(None, "runner-patience", "1"):
        with lab.fault(None, "hold"):
            check, _ = start_held_check(lab)
            for words in laptop:
                lab.signal(words, signal.SIGSTOP)
        try:
            wait_for(lambda: not any(containers()), "the runners to exit", 300)
        finally:
            lab.wake(*laptop)
    out, err = check.communicate(timeout=600)
    assert "the container of amd-fleet-rccl is gone from gpu-" in err
    assert check.returncode == 0, out + err


@pytest.mark.thorough
def test_a_check_whose_containers_vanish_starts_again(lab):
    with lab.fault(None, "hold"):
        check, limits = start_held_check(lab)
        for host in lab.machines:
            lab.ssh(host, "docker kill $(docker ps --quiet)")
    out, err = check.communicate(timeout=600)
    assert "the container of amd-fleet-rccl is gone from gpu-" in err
    assert check.returncode == 0, out + err
    assert [int(file.read_text()) for file in limits] == [HARD_LIMIT] * 2


def test_fleet_up_just_after_dstack_was_told_to_delete_the_fleet(lab):
    # In one process, so that the start of the second command does not outlast the deletion.
    done = lab.run("python3", "-c", DELETE_AND_UP)
    assert done.returncode == 0, done.stderr
    hosts = lab.clusterctl("fleet", "status", "--json").json["hosts"]
    assert [host["state"] for host in hosts] == ["idle", "idle"]
