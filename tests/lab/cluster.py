"""Starts the control machine and the hosts. Ending the control machine's init ends them all."""

import contextlib
import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil

from orchestrator.frameworks.verl.plan import CPU_ENV, CPU_OVERRIDES
from orchestrator.models.gpus import gpu_by_pci_id
from orchestrator.models.recipe import load_recipe
from orchestrator.node.prepare import toy
from tests.lab import registry
from tests.lab.sysfs import broadcom_host, build_sysroot, write

SOURCE = Path(__file__).parent
# Debian's Docker and registry, which `make docker` unpacks. Installed, they would start here.
ENGINE = SOURCE.parent.parent / ".venv/docker"
# The hosts take the first for Docker Hub. boot.sh knows its address too.
HUB, PRIVATE_REGISTRY = "10.231.0.1:5000", "10.231.0.1:5001"
PYTHON_FOLDERS = sorted({sys.prefix, sys.base_prefix} - {"/usr", "/usr/local"})
PATH = f"{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/usr/sbin"
PACKAGES = " ".join((SOURCE / "packages.txt").read_text().split())
IMAGE_ENV = {
    "PATH": f"/opt/lab/image/bin:{PATH}",
    "PYTHONPATH": "/opt/lab/image/python",
    "HF_HUB_OFFLINE": "1",
    # A share of this machine's memory and cores, with the CPU count that verl reserves.
    "OMP_NUM_THREADS": "1",
    "RAY_OVERRIDE_RESOURCES": '{"CPU": 12}',
    "RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES": "400000000",
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    # As some images have it; verl cannot start unless clusterctl removes it.
    "ROCR_VISIBLE_DEVICES": "0",
    # What the guide to Miles says that its image has.
    "NCCL_NET": "Socket",
    "HSA_OVERRIDE_GFX_VERSION": "11.0.0",
}
# These have this machine's Python and all of its programs.
PLAIN_IMAGES = (
    *("lab/plain:1", "lab/rccl:1", "lab/rl:1", "lab/trl:1", "lab/verl:0.9.1"),
    *("dstackai/amd-smi:latest", "btbtyler09/mi100-training:qwen3.5"),
    "rocm/verl:verl-0.7.1.amd0_rocm7.0.2_ubuntu22.04_py3.12_vllm0.20.2",
)

MAKE_INPUTS = """\
import json, pathlib
from orchestrator.node.prepare import toy
toy.build_model(pathlib.Path("tiny-model"))
pathlib.Path("problems.jsonl").write_text("\\n".join(map(json.dumps, toy.problems(256, seed=1))))
"""


def why_not():
    """Why this machine cannot run the test cluster, or None."""
    if sys.platform != "linux" or os.geteuid() != 0:
        return "the test cluster needs root on Linux, for its namespaces and mounts"
    programs = ("ip", "ping", "sshd", "sudo", "curl", "make", "mpirun", "mpicc", "/usr/bin/python3")
    if not all(shutil.which(program, path=PATH) for program in programs):
        return f"the test cluster needs: apt-get install {PACKAGES}"
    if not (ENGINE / "usr/sbin/dockerd").exists():
        return "the test cluster needs: make docker"
    if subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode:
        return "the test cluster needs the right to make namespaces"
    return None


def cpu_arguments(recipe, hosts):
    """What `submit` needs to train on these hosts, whose GPUs are only files."""
    variables = [f"--env={name}={value}" for name, value in CPU_ENV.items()]
    # Small enough for the batch to be shared by 1, 2, 4, 8 or 16 hosts.
    micro_batches = [
        "actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu",
        "actor_rollout_ref.rollout.log_prob_micro_batch_size_per_gpu",
        "critic.ppo_micro_batch_size_per_gpu",
    ]
    return [
        "--image=lab/verl:0.9.1",
        *variables,
        *load_recipe(recipe).local_overrides,
        *CPU_OVERRIDES,
        *(f"{key}={max(8 // hosts, 1)}" for key in micro_batches),
    ]


def scripted_arguments(steps, check_image=False):
    """A job for the scripted trainer, which saves at every third step."""
    # Torch finds no GPU here, so the image check passes only for a job on the CPU.
    check = "trainer.device=cpu" if check_image else "--skip-image-check"
    return [
        *("grpo-gsm8k", "--image=lab/scripted:1", "--model=no-model", "--data=rows.jsonl"),
        *(check, "data.train_batch_size=32"),
        "actor_rollout_ref.actor.ppo_mini_batch_size=32",
        "actor_rollout_ref.rollout.tensor_model_parallel_size=1",
        *(f"trainer.total_training_steps={steps}", "trainer.save_freq=3", "trainer.test_freq=-1"),
    ]


def write_scripted_inputs(folder):
    """What `scripted_arguments` names."""
    write(folder / "no-model/config.json", "{}")
    write(folder / "rows.jsonl", "\n".join(map(json.dumps, toy.problems(64, seed=1))))


def machines(count, gpus):
    """Every second host names its NICs differently, and has its front end elsewhere among them."""
    styles = [{}, {"prefix": "rocep", "front_end": "enp193s0f0", "front_index": 0}]
    return [broadcom_host(f"gpu-{n + 1}", gpus, **styles[n % 2]) for n in range(count)]


def wait_for(condition, what, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.1)
    return result


class Lab:
    def __init__(self, folder, machines, folders=()):
        """Hosts and containers see `folders` of this machine too, read-only."""
        self._folders = [*PYTHON_FOLDERS, *map(str, folders)]
        self.folder, self.machines = Path(folder), {machine.name: machine for machine in machines}
        self.home, self.work = self.folder / "home", self.folder / "work"
        self.addresses = {name: f"10.231.0.{11 + n}" for n, name in enumerate(self.machines)}
        self.env = {
            "PATH": PATH,
            "HOME": str(self.home),
            "TERM": os.environ.get("TERM", "dumb"),
            "DSTACK_SHIM_DOWNLOAD_URL": "file:///opt/lab/host/dstack-shim",
            "DSTACK_RUNNER_DOWNLOAD_URL": "file:///opt/lab/host/dstack-shim",
        }
        self._children = []
        self.dstack_token = secrets.token_hex()

    def __enter__(self):
        for folder in (self.home / ".ssh", self.work, self.folder / "shared"):
            folder.mkdir(parents=True)
        make_key(self.home / ".ssh/id_ed25519")
        # dstack's CLI looks for updates once a day, and this says that it has.
        write(self.home / ".cache/.dstack/cli/last_check", "")
        aliases = [f"Host {name}\n  HostName {ip}\n" for name, ip in self.addresses.items()]
        write(self.home / ".ssh/config", "".join(aliases))
        names = [f"{address} {name}" for name, address in self.addresses.items()]
        write(self.folder / "hosts.txt", "\n".join(["127.0.0.1 localhost", *names]))
        # This init ends when its input closes, so not even a killed test run leaves hosts behind.
        self._init = subprocess.Popen(
            [*_unshare("--net"), "sh", "-c", "cat; exit"], stdin=subprocess.PIPE
        )
        try:
            self._pid = _child_of(self._init.pid, "sh")
            self._wait_for_mounts()
            self._ip("link set lo up", "link add lan type bridge")
            self._ip("address add 10.231.0.1/24 dev lan", "link set lan up")
            for rail in range(max(machine.gpus for machine in self.machines.values())):
                self._ip(f"link add rail{rail} mtu 9000 up type bridge")
            for name in self.machines:
                self._boot(name)
            self._fill_hub()
            self.start_registry(HUB)
            for name in self.machines:
                wait_for(lambda name=name: self.ssh(name, "docker info").returncode == 0, name)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._init.stdin.close()
        for process in (self._init, *self._children):
            process.wait(60)

    def _wait_for_mounts(self):
        wait_for(lambda: psutil.Process(self._pid).children(), "the control machine")

    def _ip(self, *commands):
        write(batch := self.folder / "commands.ip", "\n".join(commands))
        self.run("ip", "-batch", batch, check=True)

    def start_registry(self, address, passwords=None):
        """Each serves all the images. `passwords` is a file in htpasswd's format."""
        config = {
            "version": 0.1,
            "storage": {"filesystem": {"rootdirectory": str(self.folder / "registry")}},
            "http": {"addr": address},
            "auth": {"htpasswd": {"realm": "lab", "path": str(passwords)}} if passwords else {},
        }
        write(file := self.folder / f"registry-{address}.yml", json.dumps(config))
        with (self.folder / "registry.log").open("a") as log:
            self.start(ENGINE / "usr/bin/docker-registry", "serve", file, stdout=log, stderr=log)
        ask = ["curl", "--silent", f"http://{address}/v2/"]
        wait_for(lambda: self.run(*ask).returncode == 0, "the registry")

    def push_image(self, name, env=None, layers=()):
        """Returns the name to pull it by."""
        name = name if "/" in name else f"lab/{name}"
        variables = IMAGE_ENV | (env or {})
        registry.store(self.folder / "registry", name, variables, [self._base_layer, *layers])
        return name

    def _fill_hub(self):
        self._base_layer = registry.base_layer()
        for name in PLAIN_IMAGES:
            self.push_image(name)
        self.push_image("scripted:1", {"PATH": f"/opt/lab/image/scripted:{IMAGE_ENV['PATH']}"})
        # By its Dockerfile, this one has neither sshd nor MPI.
        self.push_image(
            "rocm/dev-ubuntu-24.04:7.0.2-complete",
            {"PATH": f"/opt/lab/image/bin:{Path(sys.executable).parent}:/programs/bin"},
            [registry.programs_layer(without={"sshd", "mpirun"})],
        )

    def host_folder(self, name):
        return self.folder / "hosts" / name

    def _boot(self, name):
        machine, folder = self.machines[name], self.host_folder(name)
        for part in ("root", "log", "checkpoints"):
            (folder / part).mkdir(parents=True)
        build_sysroot(folder / "sysroot", machine)
        make_key(folder / "host_key")
        truth = {
            "gpus": machine.gpus,
            "gpu": gpu_by_pci_id(machine.gpu_id).name,
            "target": gpu_by_pci_id(machine.gpu_id).target,
            "rails": machine.rails,
            "gid_index": machine.nics[0].gid_index if machine.nics else None,
            "interface": machine.front_end,
            "folders": self._folders,
        }
        write(folder / "truth/host.json", json.dumps(truth))
        number = self.addresses[name].rpartition(".")[2]
        rails = {nic.beside: nic.netdev for nic in machine.nics if nic.beside is not None}
        commands = [
            f"address add 10.{100 + rail}.0.{number}/24 dev {netdev}\nlink set {netdev} up"
            for rail, netdev in rails.items()
        ]
        write(folder / "rails.ip", "\n".join(commands))
        boot = ["sh", SOURCE / "host/boot.sh", folder, self.addresses[name], machine.front_end]
        with (folder / "log/boot.log").open("w") as log:
            host = self.start(
                *_unshare("--net", "--uts"), *boot, ENGINE, *self._folders, stdout=log, stderr=log
            )
        init = _child_of(_child_of(host.pid, "unshare"), "sh")
        # The control machine knows the host's init by the second of its process ids.
        status = Path(f"/proc/{init}/status").read_text()
        inner_pid = status.partition("NSpid:")[2].partition("\n")[0].split()[-2]
        for rail, netdev in rails.items():
            peer = f"peer name {netdev} mtu 9000 netns {inner_pid}"
            self._ip(f"link add {name}-r{rail} mtu 9000 master rail{rail} up type veth {peer}")
        self._ip(f"link add {name} type veth peer name {machine.front_end} netns {inner_pid}")
        self._ip(f"link set {name} master lan up")

    def _inside(self, argv):
        enter = ["nsenter", f"--target={self._pid}", "--net", "--mount", "--pid"]
        # nsenter's own --wd would open the folder before it changes the mount namespace.
        return [*enter, "env", f"--chdir={self.work}", *map(str, argv)]

    def start(self, *argv, env=None, **options):
        process = subprocess.Popen(self._inside(argv), env=self.env | (env or {}), **options)
        self._children.append(process)
        return process

    def run(self, *argv, env=None, timeout=900, **options):
        """Runs a command on the control machine."""
        return subprocess.run(
            self._inside(argv),
            env=self.env | (env or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=timeout,
            **options,
        )

    def ssh(self, name, command):
        trusting = [
            "-oStrictHostKeyChecking=no",
            "-oUserKnownHostsFile=/dev/null",
            "-oLogLevel=ERROR",
        ]
        key = self.home / ".ssh/id_ed25519"
        return self.run("ssh", "-Fnone", *trusting, "-i", key, self.addresses[name], command)

    def processes(self):
        """The command lines of all that runs on the control machine and the hosts."""
        listed = self.run("ps", "-ww", "-eo", "stat=,args=", check=True).stdout.splitlines()
        return [line.split(None, 1)[1] for line in listed if not line.startswith("Z")]

    @contextlib.contextmanager
    def fault(self, host, name, detail=""):
        """Tells the host's stand-ins to misbehave; with no host, every host's.

        Yields a function that changes the detail.
        """
        files = [
            self.host_folder(each) / "truth" / name for each in ([host] if host else self.machines)
        ]

        def change(detail):
            for file in files:
                write(file, detail)

        change(detail)
        try:
            yield change
        finally:
            for file in files:
                file.unlink()

    @contextlib.contextmanager
    def cut_off(self, *hosts):
        self._ip(*(f"link set {host} down" for host in hosts))
        try:
            yield
        finally:
            self._ip(*(f"link set {host} up" for host in hosts))

    @contextlib.contextmanager
    def offline(self):
        """The control machine reaches none of the first five hosts, and they reach each other."""
        self._ip("route add blackhole 10.231.0.8/29")
        try:
            yield
        finally:
            self._ip("route del blackhole 10.231.0.8/29")

    def signal(self, words, number, host=None):
        """Signals, by their ids, this lab's processes whose command line has these words."""
        network = self.ssh(host, "ps -o netns= $$").stdout.strip() if host else ""
        rows = (
            line.split(None, 2)
            for line in self.run("ps", "-ww", "-eo", "pid=,netns=,args=").stdout.splitlines()
        )
        found = [pid for pid, own, command in rows if words in command and network in (own, "")]
        assert found, f"no process here has {words!r}"
        self.run("kill", f"-{number:d}", *found)

    def wake(self, *stopped):
        """Continues the processes with these words, and the nsenter that stopped with each."""
        for words in stopped:
            self.signal(words, signal.SIGCONT)
        for process in self._children:
            process.send_signal(signal.SIGCONT)

    def make_scripted_inputs(self):
        write_scripted_inputs(self.work)

    @contextlib.contextmanager
    def port_down(self, host, nic):
        state = self.host_folder(host) / "sysroot/sys/class/infiniband" / nic / "ports/1/state"
        write(state, "1: DOWN")
        try:
            yield
        finally:
            write(state, "4: ACTIVE")

    @contextlib.contextmanager
    def changed(self, host, command, undo):
        assert self.ssh(host, command).returncode == 0
        try:
            yield
        finally:
            self.ssh(host, undo)

    def start_making_inputs(self):
        """Makes `tiny-model` and `problems.jsonl` in the working folder."""
        return self.start(sys.executable, "-c", MAKE_INPUTS, env={"TQDM_DISABLE": "1"})

    def start_dstack_server(self, stock=False):
        """A server of the user's own, as opposed to the one that clusterctl would embed."""
        env = {
            "DSTACK_SERVER_DIR": str(self.folder / "dstack-server"),
            "DSTACK_SERVER_HOST": "127.0.0.1",
            "DSTACK_SERVER_PORT": "3000",
            "DSTACK_SERVER_ADMIN_TOKEN": self.dstack_token,
            "DSTACK_UPDATE_DEFAULT_PROJECT": "1",
            "DSTACK_DEFAULT_CREDS_DISABLED": "1",
            "GPUHUNT_CATALOG_URL": (self.folder / "no-catalog").as_uri(),
        }
        write(
            self.folder / "dstack-server/config.yml",
            "projects: [{name: main}]\nplugins: [clusterctl]",
        )
        with (self.folder / "dstack-server.log").open("a") as log:
            stock_server = ["-m", "uvicorn", "dstack._internal.server.main:app", "--port=3000"]
            server = stock_server if stock else [SOURCE / "quick_server.py"]
            self.start(
                sys.executable, *server, env=env, stdout=log, stderr=log, start_new_session=True
            )
        health = ["curl", "--silent", "--fail", "http://127.0.0.1:3000/healthcheck"]
        wait_for(lambda: self.run(*health).returncode == 0 or time.sleep(0.5), "the dstack server")


def make_key(path, passphrase=""):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", passphrase, "-f", path], check=True)


def _unshare(*more):
    return ["unshare", *more, "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]


def _child_of(pid, name):
    def find():
        return next((c.pid for c in psutil.Process(pid).children() if c.name() == name), None)

    return wait_for(find, f"{name} to start", 30)
