"""Stands in for dstack-runner, inside a container. It follows the Go runner's executor."""

import base64
import email
import hashlib
import io
import json
import os
import pty
import shutil
import signal
import struct
import subprocess
import sys
import tarfile
import threading
import time
from pathlib import Path

from json_api import ANSWERED, DSTACK_VERSION, serve

TRUTH = json.loads(Path("/opt/truth/host.json").read_text())
AUTHORIZED_KEYS = Path("/dstack/authorized_keys")
HOSTFILE = Path("/dstack/hostfile")
PATIENCE_FILE = Path("/opt/truth/runner-patience")


def patience():
    """Seconds for a job to arrive, and for its logs to be read. A test may shorten them."""
    return float(PATIENCE_FILE.read_text()) if PATIENCE_FILE.exists() else 300


def start_sshd(keys):
    for folder in ("/dstack", "/run/sshd"):
        Path(folder).mkdir(exist_ok=True)
    AUTHORIZED_KEYS.write_text("\n".join(keys) + "\n")
    subprocess.run(["ssh-keygen", "-qN", "", "-ted25519", "-f/dstack/host_key"], check=True)
    settings = [
        *("Port 10022", "PidFile none", "HostKey /dstack/host_key", "UsePAM yes"),
        *("PasswordAuthentication no", "KbdInteractiveAuthentication no"),
        *(f"AuthorizedKeysFile {AUTHORIZED_KEYS}", "Subsystem sftp internal-sftp"),
    ]
    Path("/dstack/sshd_config").write_text("\n".join(settings) + "\n")
    subprocess.Popen([shutil.which("sshd"), "-D", "-f", "/dstack/sshd_config"])


class Job:
    def __init__(self):
        self.submission = None
        self.archives = {}
        self.states, self.logs = [], []
        self.clock = 0
        self.lock = threading.Lock()
        self.process = None
        self.stopped = self.ended = False

    def record(self, events, **fields):
        with self.lock:
            self.clock = max(self.clock + 1, int(time.time() * 1000))
            events.append({"timestamp": self.clock, **fields})

    @property
    def working_dir(self):
        return self.submission["job_spec"]["working_dir"] or "/"

    def _unpack_files(self):
        for mapping in self.submission["job_spec"]["file_archives"]:
            target = Path(self.working_dir, mapping["path"])
            with tarfile.open(fileobj=io.BytesIO(self.archives[mapping["id"]])) as archive:
                for member in archive:
                    member.name = str(Path(target.name, *Path(member.name).parts[1:]))
                    archive.extract(member, target.parent)

    def _connect_to_peers(self):
        cluster, key = self.submission["cluster_info"], self.submission["job_spec"]["ssh_key"]
        slots = zip(cluster["job_ips"], cluster["gpus_per_node"], strict=True)
        HOSTFILE.write_text("".join(f"{address} slots={count}\n" for address, count in slots))
        if not key or len(cluster["job_ips"]) < 2:
            return
        private = Path("/root/.ssh/dstack_job")
        private.write_text(key["private"])
        private.chmod(0o600)
        with AUTHORIZED_KEYS.open("a") as keys:
            keys.write(key["public"] + "\n")
        with Path("/root/.ssh/config").open("a") as config:
            config.write(
                f"Host {' '.join(cluster['job_ips'])}\n  Port 10022\n  IdentityFile {private}\n"
                "  StrictHostKeyChecking no\n  UserKnownHostsFile /dev/null\n"
            )

    def _environment(self):
        spec, cluster = self.submission["job_spec"], self.submission["cluster_info"]
        return {
            **os.environ,
            "DSTACK_RUN_NAME": self.submission["run_spec"]["run_name"],
            "DSTACK_NODES_IPS": "\n".join(cluster["job_ips"]),
            "DSTACK_MASTER_NODE_IP": cluster["master_job_ip"],
            "DSTACK_NODE_RANK": str(spec["job_num"]),
            "DSTACK_NODES_NUM": str(spec["jobs_per_replica"]),
            "DSTACK_GPUS_PER_NODE": str(cluster["gpus_per_job"]),
            "DSTACK_GPUS_NUM": str(sum(cluster["gpus_per_node"])),
            "DSTACK_MPI_HOSTFILE": str(HOSTFILE),
            **(self.submission["secrets"] or {}),
            **spec["env"],
            "HOME": "/root",
        }

    def run(self):
        self._unpack_files()
        self._connect_to_peers()
        terminal, job_side = pty.openpty()
        self.record(self.states, state="running")
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *self.submission["job_spec"]["commands"]],
            env=self._environment(),
            cwd=self.working_dir,
            stdin=job_side,
            stdout=job_side,
            stderr=job_side,
        )
        os.close(job_side)
        try:
            # The job lasts until the last holder of its terminal lets go.
            while data := os.read(terminal, 65536):
                self.record(self.logs, message=base64.b64encode(data).decode())
        except OSError:
            pass
        # Go gives -1 for a process that a signal ended.
        status = max(self.process.wait(), -1)
        if self.stopped:
            self.record(self.states, state="terminated")
        else:
            self.record(self.states, state="failed" if status else "done", exit_status=status)
        self.ended = True

    def stop(self):
        if self.process and not self.ended:
            self.stopped = True
            self.process.send_signal(signal.SIGINT)
            threading.Timer(10, self.process.kill).start()

    def events_after(self, timestamp):
        with self.lock:
            return {
                "job_states": [event for event in self.states if event["timestamp"] > timestamp],
                "job_logs": [event for event in self.logs if event["timestamp"] > timestamp],
                "runner_logs": [],
                "last_updated": self.clock,
                "has_more": not self.ended,
            }

    def stream_logs(self, request):
        """The WebSocket that an attached `dstack apply` reads."""
        challenge = request.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        accept = base64.b64encode(hashlib.sha1(challenge.encode()).digest()).decode()
        request.send_response(101)
        request.send_header("Upgrade", "websocket")
        request.send_header("Connection", "Upgrade")
        request.send_header("Sec-WebSocket-Accept", accept)
        request.end_headers()
        sent = 0
        while not self.ended or sent < len(self.logs):
            for event in self.logs[sent:]:
                data = base64.b64decode(event["message"])
                request.wfile.write(struct.pack(">BBQ", 0x82, 127, len(data)) + data)
                sent += 1
            time.sleep(0.1)
        request.wfile.write(b"\x88\x00")


def metrics():
    gpu = {"gpu_memory_usage_bytes": 3 << 30, "gpu_util_percent": 40}
    return {
        "timestamp_micro": int(time.time() * 1e6),
        "cpu_usage_micro": int(time.process_time() * 1e6),
        "memory_usage_bytes": 0,
        "memory_working_set_bytes": 0,
        "gpus": [gpu] * TRUTH["gpus"],
    }


def answer(request):
    match request.route:
        case "/api/healthcheck":
            return {"service": "dstack-runner", "version": DSTACK_VERSION}
        case "/api/metrics":
            return metrics()
        case "/api/pull":
            return job.events_after(int(request.query["timestamp"]))
        case "/api/submit":
            job.submission = json.loads(request.body)
        case "/api/upload_archive":
            header = f"Content-Type: {request.headers['Content-Type']}\r\n\r\n".encode()
            part = email.message_from_bytes(header + request.body).get_payload()[0]
            job.archives[part.get_filename()] = part.get_payload(decode=True)
        case "/api/upload_code":
            pass
        case "/api/run":
            Path(job.working_dir).mkdir(parents=True, exist_ok=True)
            threading.Thread(target=job.run).start()
            return {"working_dir": job.working_dir, "username": "root"}
        case "/api/stop":
            job.stop()
        case "/logs_ws":
            job.stream_logs(request)
            return ANSWERED
        case _:
            return None
    return {}


def exit_when_forgotten():
    started = time.monotonic()
    while not job.process:
        if time.monotonic() - started > max(patience(), 60):
            os._exit(1)
        time.sleep(0.5)
    while not job.ended:
        time.sleep(0.5)
    ended = time.monotonic()
    while time.monotonic() - ended < patience():
        time.sleep(0.5)
    os._exit(0)


# Docker was started in the background by a shell, which left SIGINT ignored for all below it.
signal.signal(signal.SIGINT, signal.default_int_handler)
job = Job()
start_sshd(sys.argv[1:])
threading.Thread(target=exit_when_forgotten, daemon=True).start()
serve(10999, answer)
