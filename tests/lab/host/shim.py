"""Stands in for dstack-shim, and drives the host's real Docker as the Go program does."""

import json
import os
import shlex
import shutil
import subprocess
import threading
from pathlib import Path

from json_api import DSTACK_VERSION, Refused, serve

TRUTH = json.loads(Path("/opt/truth/host.json").read_text())
IS_TASK, TASK_ID = "ai.dstack.shim.is-task=true", "ai.dstack.shim.task-id"
ENSURE_SSHD = (
    "command -v sshd >/dev/null || { apt-get update && apt-get install -y openssh-server; }"
)


class DockerError(Exception):
    pass


def docker(*argv):
    # The Go program talks to the engine itself, and so knows of no `docker login`.
    command = ["docker", "--config=/run/no-docker-login", *argv]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise DockerError(done.stderr.strip())
    return done.stdout


def find_gpus():
    """Asked once, at the start. Any failure means a host without GPUs."""
    devices = ("--device=/dev/kfd", "--device=/dev/dri")
    try:
        return docker(
            "run", "--rm", "--network=none", *devices, "dstackai/amd-smi:latest", "amd-smi"
        ).split()
    except DockerError as error:
        print(f"failed to execute amd-smi: {error}", flush=True)
        return []


def write_host_info():
    links = json.loads(subprocess.check_output(["ip", "-json", "address"]))
    info = {
        "gpu_vendor": "amd" if GPUS else "none",
        "gpu_name": f"AMD Instinct {TRUTH['gpu']}" if GPUS else "",
        "gpu_memory": 262128 if GPUS else 0,
        "gpu_count": len(GPUS),
        "addresses": [
            f"{address['local']}/{address['prefixlen']}"
            for link in links
            for address in link["addr_info"]
            if link["ifname"] != "lo"
        ],
        "cpus": 256,
        "memory": 3 << 40,
        "disk_size": shutil.disk_usage("/var/lib/docker").free,
    }
    if not (path := Path("/root/.dstack/host_info.json")).exists():
        path.write_text(json.dumps(info))


class Task:
    def __init__(self, task_id, container, status="pending", gpus=()):
        self.id, self.container, self.status, self.gpus = task_id, container, status, list(gpus)
        self.reason = self.message = ""

    def describe(self):
        return {
            "id": self.id,
            "status": self.status,
            "termination_reason": self.reason,
            "termination_message": self.message,
            "ports": [],
        }

    def end(self, reason, message=""):
        self.gpus = []
        if self.status != "terminated":
            self.status, self.reason, self.message = "terminated", reason, message

    def run(self, config):
        # A whole host's job takes all the GPUs that no other task holds, even if that is none.
        held = {gpu for task in list(tasks.values()) for gpu in task.gpus}
        self.gpus = [gpu for gpu in GPUS if gpu not in held]
        with Path("/root/.ssh/authorized_keys").open("a") as keys:
            keys.writelines(f"{key.strip()}\n" for key in config["host_ssh_keys"])
        for mount in config["instance_mounts"]:
            if not Path(mount["instance_path"]).exists():
                Path(mount["instance_path"]).mkdir(parents=True)
        try:
            self.status = "pulling"
            pull(config["image_name"])
            if self.status == "terminated":
                return
            self.status = "creating"
            docker("create", *self._options(config))
        except DockerError as error:
            self.end("creating_container_error", str(error))
            return
        if self.status == "terminated":
            return
        self.status = "running"
        try:
            docker("start", self.container)
            status = docker("wait", self.container).strip()
        except DockerError as error:
            status = str(error)
        if status == "0":
            self.end("done_by_runner")
        else:
            logs = ["docker", "logs", "--tail=5", self.container]
            last = subprocess.run(logs, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
            self.end("container_exited_with_error", last.stdout.strip())

    def _options(self, config):
        options = [f"--name={self.container}", f"--network={config['network_mode']}"]
        options += [f"--label={IS_TASK}", f"--label={TASK_ID}={self.id}", "--entrypoint=/bin/sh"]
        options += [
            f"--mount=type=bind,source={mount['instance_path']},target={mount['path']}"
            for mount in config["instance_mounts"]
        ]
        if config["shm_size"]:
            options.append(f"--tmpfs=/dev/shm:exec,size={config['shm_size']}")
        if self.gpus:
            options += [f"--device={device}" for device in ("/dev/kfd", *self.gpus)]
            options += ["--ipc=host", "--cap-add=SYS_PTRACE", "--security-opt=seccomp=unconfined"]
        if Path("/dev/infiniband").exists():
            options.append("--device=/dev/infiniband")
        runner = ["/usr/bin/python3", "-EB", "/opt/lab/host/runner.py"]
        # With `exit` the shell stays as the container's init, and reaps orphans.
        script = f"({ENSURE_SSHD}) && {shlex.join([*runner, *config['container_ssh_keys']])}; exit"
        return [*options, config["image_name"], "-c", script]

    def terminate(self, request):
        if self.status == "running":
            # The GPUs stay locked for as long as this takes.
            docker("stop", f"--time={request['timeout']}", self.container)
        self.end(request["termination_reason"], request["termination_message"])


def pull(image):
    if ":" not in image:
        image += ":latest"
    if ":latest" in image or not docker("images", "--quiet", f"--filter=reference={image}"):
        docker("pull", image)


def restored_tasks():
    """The containers that an earlier shim left. No one waits for them to end."""
    names = docker("ps", "--all", "--quiet", f"--filter=label={IS_TASK}").split()
    for found in json.loads(docker("inspect", *names)) if names else []:
        task = Task(found["Config"]["Labels"][TASK_ID], found["Id"], "terminated")
        if found["State"]["Status"] != "exited":
            task.status = "running"
            task.gpus = [device["PathOnHost"] for device in found["HostConfig"]["Devices"] or []]
        yield task


def act_on(task, action, request):
    if action == ["terminate"]:
        task.terminate(json.loads(request.body))
    elif action == ["remove"]:
        if task.status != "terminated":
            raise Refused(409, f"cannot remove task {task.id} with {task.status} status")
        docker("rm", "--force", task.container)
        tasks.pop(task.id, None)
    return task.describe()


def answer(request):
    match request.command, request.route.strip("/").split("/"):
        case "GET", ["api", "healthcheck"]:
            return {"service": "dstack-shim", "version": DSTACK_VERSION}
        case "GET", ["api", "instance", "health"]:
            return {}
        case "GET", ["api", "instance", "info"]:
            return {"gpu_vendor": "amd", "gpu_driver_version": "6.12.12"} if GPUS else {}
        case "GET", ["api", "components"]:
            names = ("dstack-runner", "dstack-shim")
            installed = {"version": DSTACK_VERSION, "status": "installed"}
            return {"components": [{"name": name, **installed} for name in names]}
        case "GET", ["api", "tasks"]:
            return {"tasks": [task.describe() for task in list(tasks.values())]}
        case "POST", ["api", "tasks"]:
            config = json.loads(request.body)
            if config["id"] in tasks:
                raise Refused(409, f"task {config['id']} is already submitted")
            task = Task(config["id"], f"{config['name']}-{os.urandom(4).hex()}")
            tasks[task.id] = task
            threading.Thread(target=task.run, args=[config], daemon=True).start()
            return task.describe()
        case _, ["api", "tasks", task_id, *action] if task_id in tasks:
            try:
                return act_on(tasks[task_id], action, request)
            except DockerError as error:
                raise Refused(500, str(error)) from error
    return None


GPUS = find_gpus()
tasks = {task.id: task for task in restored_tasks()}
write_host_info()
serve(10998, answer)
