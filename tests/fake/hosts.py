"""GPU hosts as SSH shows them. Each has a folder for its disk, and all share /shared."""

import contextlib
import dataclasses
import errno
import functools
import hashlib
import io
import json
import shutil
import tarfile

from orchestrator.clients.ssh.connection import Connection, Output
from orchestrator.errors import Unreachable
from orchestrator.node.host import checkpoint_files, shard_files
from tests.builders import host_of
from tests.fake import run_files
from tests.lab.sysfs import broadcom_host, write

CONNECT_SECONDS = 8
MOUNTS = ("/checkpoints", "/shared")
SHIM_FILES = ("/usr/local/bin/dstack-shim", "/etc/systemd/system/dstack-shim.service")
USER_KEY = "the key that dstack gives to this user's containers"


@functools.cache
def _probed(name, address, gpus, port_down):
    machine = broadcom_host(name, gpus)
    machine.nics[0].active = not port_down
    host = host_of(machine, address)
    return dataclasses.asdict(host.facts), dataclasses.asdict(host.health)


def is_whole(world, file, size):
    if world.reading_host.failing_reads:
        world.reading_host.failing_reads -= 1
        raise OSError(errno.ESTALE, "Stale file handle", str(file))
    return shard_files.is_whole(file, size)


class Host:
    def __init__(self, world, name, address):
        self.world, self.name, self.address = world, name, address
        # The host names and ports that lead to its sshd.
        self.reached_at = [(address, 22)]
        # Faults. The first takes it off every network.
        self.cut_off = self.firewalled = self.port_down = False
        self.stuck_gpu = self.shim_sees_no_gpus = self.shim_runs = False
        # What all_reduce_perf meets here: slow, wrong, tcp or unconfirmed.
        self.fabric_fault = None
        # Of its own disk: not mounted, the number of reads that will fail, and the room on it.
        self.unmounted, self.failing_reads, self.free_bytes = False, 0, 4 * 10**12
        self.disk_stalls, self.memory_bytes, self.offers = False, 10**12, {}
        # Counts the trainer's writes.
        self.writes = 0
        self.images, self.containers, self.commands = {}, [], []

    @property
    def answers(self):
        return self.world.control.online and not self.cut_off

    @property
    def serves_dstack(self):
        return self.answers and self.shim_runs

    def path(self, text):
        disk = "" if f"{text}/".startswith("/shared/") else f"hosts/{self.name}"
        if self.unmounted and text.startswith(MOUNTS):
            disk = f"hosts/{self.name}/under-the-mount"
        return self.world.folder / disk / text.lstrip("/")

    def on_disk(self, function, folder, *arguments):
        self.world.clock.wait(lambda: not self.disk_stalls)
        self.world.reading_host = self
        answer = function(str(self.path(folder)), *arguments)
        mount_point = "/" if self.unmounted else "/" + folder.split("/")[1]
        if function is checkpoint_files.list_checkpoints:
            answer.mount_point, answer.free_bytes = mount_point, self.free_bytes
        return mount_point if function is checkpoint_files.claim else answer

    def execute(self, argv, stdin):
        is_root = argv[:2] == ("sudo", "-n")
        argv = argv[2:] if is_root else argv
        self.commands.append(argv)
        if argv == ("python3", "-"):
            return self._call(stdin, is_root)
        assert is_root, f"{argv} needs sudo on a real host"
        if argv[:2] == ("docker", "run"):
            return run_files.in_image(self, argv, stdin)
        try:
            return Output(0, (self._command(list(argv), stdin) or "").encode(), "")
        except OSError as error:
            return Output(1, b"", f"{argv[0]}: {error.strerror}")

    def _command(self, argv, stdin):
        match argv:
            case ["touch", "--no-create", _] | ["curl", *_]:
                pass
            case ["docker", "rm", "--force", name]:
                for each in [each for each in self.containers if each.name == name]:
                    each.exit(137)
                    each.remove()
            case ["find", folder, "-name", pattern, "-exec", "cat", "{}", "+"]:
                return "".join(each.read_text() for each in self.path(folder).glob(pattern))
            case ["docker", "ps", *_]:
                return "".join(f"{each.job_id} {each.name}\n" for each in self.containers)
            case ["systemctl", *words, "dstack-shim"]:
                self._systemctl([word for word in words if not word.startswith("--")])
            case ["cat", file]:
                return self.path(file).read_text()
            case ["tee", file]:
                self.path(file).write_bytes(stdin)
            case _:
                self._file_command(argv, stdin)
        return None

    def install_shim(self):
        for file in SHIM_FILES:
            write(self.path(file), "")
        self.shim_runs = True

    def _systemctl(self, words):
        if words == ["is-active"] and not self.shim_runs:
            raise OSError(errno.ESRCH, "inactive")
        if words == ["restart"]:
            self.path(SHIM_FILES[0]).stat()
            self.shim_runs, self.shim_sees_no_gpus = True, False
        self.shim_runs &= words != ["disable"]

    def _file_command(self, argv, stdin):
        match argv:
            case ["mkdir", "-p", folder]:
                self.path(folder).mkdir(parents=True, exist_ok=True)
            case ["touch", file]:
                self.path(file).touch()
            case ["test", "-e", path]:
                self.path(path).stat()
            case ["rm", "-f", file]:
                self.path(file).unlink(missing_ok=True)
            case ["rm", "-rf", folder]:
                shutil.rmtree(self.path(folder), ignore_errors=True)
            case ["mv", "-T", old, new]:
                self.path(old).rename(self.path(new))
            case ["tar", "-xf", "-", *_, "-C", folder]:
                self.path(folder).stat()
                with tarfile.open(fileobj=io.BytesIO(stdin)) as archive:
                    archive.extractall(self.path(folder), filter="data")
            case _:
                raise AssertionError(f"the fake host does not know {argv}")

    def _call(self, script, is_root):
        """The script's last line names a function of `node/` and its arguments."""
        name, function, arguments = run_files.called_by(script)
        try:
            if name == "checkpoint_files":
                assert is_root, "containers write checkpoints as root"
                answer = self.on_disk(getattr(checkpoint_files, function), *arguments)
            elif name in ("run_folder", "samples", "file_stream", "paths"):
                assert is_root, "containers write a run's files as root"
                answer = run_files.call(self, name, function, arguments)
            else:
                answer = getattr(self, f"_{function}")(*arguments)
        except OSError as error:
            return Output(1, b"", f"Traceback (most recent call last):\n{error!r}")
        text = json.dumps(answer, default=dataclasses.asdict)
        return Output(0, f"clusterctl-answer {text}\n".encode(), "")

    def _survey(self, folders, ask_niccli=False):
        facts, health = _probed(self.name, self.address, self.world.gpus, self.port_down)
        disks = {
            use: {"folder": folder, "device": 1, "free_bytes": 4 * 10**12}
            for use, folder in {"images": "/var/lib/docker", **folders}.items()
        }
        now = self.world.control.time()
        live = {"sudo_problem": "", "docker_problem": "", "has_curl": True, "disks": disks}
        containers = {each.job_id: each.name for each in self.containers}
        return facts, health, live | {"began": now, "ended": now, "dstack_containers": containers}

    def _dump_stacks(self, tasks, root_pid):
        """A frozen trainer's last rank is stopped, and the others wait for it."""
        processes = []
        for job in (each for each in self.world.jobs if each.is_trainer and each.is_alive):
            ranks = sorted(job.hosts * self.world.gpus, key=lambda host: host.address)
            for rank in (rank for rank, host in enumerate(ranks) if host is self):
                is_odd = job.is_frozen and rank == len(ranks) - 1
                frame = "forward (model.py:7)" if is_odd else "all_reduce (c10d.py:9)"
                place = {"pid": 100 + rank, "rank": rank, "world_size": len(ranks)}
                processes.append(place | {"state": "stopped" if is_odd else "", "stack": [frame]})
        return {"processes": processes}

    def _ping_rails(self, paths):
        return ["full"] * len(paths)

    def _error_counters(self, netdevs):
        return {name: {} for name in netdevs}

    def _problem_reaching(self, address, port):
        if not self.world.host_at(address).cut_off:
            return ""
        self.world.clock.sleep(4)
        return "no answer"

    def _fetch(self, references, refresh):
        held = [each for each in references if each in self.images]
        if not held or refresh:
            held = [each for each in references if self.pull(each)]
        if not held:
            return {"problem": "manifest unknown: not found"}
        digest = self.images[held[0]]
        return {"id": digest.partition("@")[2], "digests": [digest], "pulled": True}

    def pull(self, reference):
        if reference.startswith("localhost/") or reference in self.world.missing_images:
            return False
        hashed = hashlib.sha256(reference.encode()).hexdigest()
        by_tag = f"{reference.rpartition(':')[0]}@sha256:{hashed}"
        self.images[reference] = reference if "@" in reference else by_tag
        return True

    def _prepare(self, image_id, alias, programs):
        self.images[alias] = next(each for each in self.images.values() if image_id in each)
        return ""


class FakeConnection(Connection):
    """To a host, or with `container` to the sshd inside one."""

    def __init__(self, host, login, container=None):
        self._host, self.login, self._container = host, login, container
        self._is_closed = False

    def _wait_for_link(self, seconds):
        """TCP outlives an outage that ends in time."""
        if self._is_closed or not self._host.world.clock.wait(lambda: self._host.answers, seconds):
            raise Unreachable("the connection broke off", "check the host")

    def run(self, *argv, feed=None, timeout=40, take_line=None):
        self._wait_for_link(timeout)
        stdin = io.BytesIO()
        if feed:
            feed(stdin)
        if self._container is None:
            output = self._host.execute(argv, stdin.getvalue())
            self._wait_for_link(timeout)
            return output
        if self._container not in self._host.containers:
            raise Unreachable(f"`{argv[0]}` broke off: the connection closed", "check the host")
        return self._container.execute(argv, stdin.getvalue())

    @contextlib.contextmanager
    def into_container(self, port, key_text):
        self._wait_for_link(CONNECT_SECONDS)
        if (port, key_text) != (10022, USER_KEY) or not self._host.containers:
            raise Unreachable("cannot enter its container", "check the host")
        yield FakeConnection(self._host, self.login, self._host.containers[-1])

    def allows_forwarding(self):
        return True

    def require_answer(self):
        self._host.world.clock.wait(lambda: self._host.answers or self._is_closed)
        self._wait_for_link(0)

    def close(self):
        self._is_closed = True


@contextlib.contextmanager
def forward_port(world, connection, remote_port, local_port):
    world.tunnels[local_port] = (
        world.host_behind(connection.login.hostname, connection.login.port),
        remote_port,
    )
    try:
        yield
    finally:
        del world.tunnels[local_port]


def log_in(world, login, jump, known_hosts):
    host = world.host_behind(login.hostname, login.port)
    if not world.clock.wait(lambda: host.answers, CONNECT_SECONDS):
        raise Unreachable(f"cannot reach {login}: timed out", "check that sshd runs")
    return FakeConnection(host, login)
