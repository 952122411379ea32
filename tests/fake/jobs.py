"""A cluster's jobs: the image check, the preparation, a trainer that saves as verl does, a command.

The trainer's state is the number of steps taken, so a wrong resume shows in its metric `weights`.
"""

import contextlib
import json
import math
import shlex
import zipfile
from dataclasses import dataclass, field

from tests.lab.sysfs import write

JOIN_SECONDS, STEP_SECONDS = 3, 2


@dataclass
class Script:
    """How the next jobs behave. A test may change it at any time."""

    # The trainer, or a command, waits before this step for as long as it is set.
    pause_at: int | None = None
    # Each is a step and the last line of a crash there. They are used up in order.
    crashes: list[tuple[int, str]] = field(default_factory=list)
    ignores_checkpoints: bool = False
    step_seconds: float = STEP_SECONDS
    # Of a whole save, and of a whole checkpoint's copies.
    save_seconds: float = 0
    copy_seconds: float = 0.5
    copies_stall: bool = False
    # By step: another duration, more metrics, and a line that comes before it.
    slow_steps: dict[int, float] = field(default_factory=dict)
    metrics: dict[int, dict[str, float]] = field(default_factory=dict)
    lines: dict[int, str] = field(default_factory=dict)
    # Each is a step at which the weights turn to NaN. They are used up in order.
    divergences: list[int] = field(default_factory=list)
    # The step after which the trainer exits with status 0, as when its data has run out.
    ends_after: int | None = None
    log_is_unreadable: bool = False
    # What a command prints, and the seconds before each line.
    command_lines: list[tuple[float, str]] = field(default_factory=list)
    image_outcome: str = "correct"
    preparation_error: str | None = None
    # It also writes what the merger needs of a checkpoint, and each step's rollouts.
    writes_results: bool = False


class JobEnded(Exception):
    pass


def missing_module(argv, files):
    """Python's complaint, if the command names node code that its task did not ship."""
    module = argv[argv.index("-m") + 1] if "-m" in argv else ""
    path = module.replace(".", "/")
    if module.startswith("clusterctl_node") and not {f"{path}.py", f"{path}/__main__.py"} & files:
        return f"/usr/bin/python3: No module named {module}\n"
    return None


def checkpoint_files(hosts, folder):
    """verl orders its ranks by address. The driver, on the first host, writes last."""
    ranks = sorted(hosts * hosts[0].world.gpus, key=lambda host: host.address)
    shard = f"{folder}/actor/model_world_size_{len(ranks)}_rank_{{}}.pt"
    shards = [host.path(shard.format(rank)) for rank, host in enumerate(ranks)]
    return [*shards, hosts[0].path(f"{folder}/data.pt")]


def _write(file, weights):
    file.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("weights", str(weights))


def save_checkpoint(hosts, run_folder, step, weights):
    for file in checkpoint_files(hosts, f"{run_folder}/global_step_{step}"):
        _write(file, weights)


class JobRunner:
    LOG = "/tmp/ray/session_2030-01-01_00-00-00_000000_7/logs/job-driver-{}.log"

    def __init__(self, world, run, env, port=None):
        self.world, self.run, self.env, self.port = world, run, env, port
        self.jobs, self._up_at = {}, world.clock.now + JOIN_SECONDS

    @property
    def is_listening(self):
        return self.run.status == "running" and self.world.clock.now >= self._up_at

    def joined(self):
        hosts = [each.host for each in self.run.containers if self.is_listening]
        return [host.address for host in hosts if not host.cut_off and not host.firewalled]

    def submit(self, name, command):
        if name in self.jobs:
            raise ValueError(f"Job with submission_id {name} already exists.")
        job = self.jobs[name] = Job(self, shlex.split(command))
        self.world.jobs.append(job)
        self.world.in_background(job.execute)


class Job:
    def __init__(self, runner, argv):
        self.argv, self.status, self.message, self.log = argv, "running", "", ""
        self._run, self._world = runner.run, runner.world
        self._hosts = self.hosts = [each.host for each in runner.run.containers]
        self.containers = runner.run.containers
        # Of a trainer: the step that it loaded, the last that it took, and the file it is saving.
        self.loaded, self.step, self.writing, self.weights = None, 0, None, 0
        self.is_frozen, self.env = False, runner.env

    def stop(self):
        if self.status == "running":
            self.status = "stopped"

    @property
    def is_alive(self):
        return self.status == "running" and self._run.status == "running"

    @property
    def run_name(self):
        (folder,) = (word for word in self.argv if word.startswith("trainer.default_local_dir="))
        return folder.strip("'\"").rpartition("/")[2]

    @property
    def is_trainer(self):
        return "verl.trainer.main_ppo" in self.argv

    def execute(self):
        command = " ".join(self.argv[:3])
        try:
            if error := missing_module(self.argv, self._run.files):
                self._fail(error)
            elif self.is_trainer:
                self._train()
            elif "image_check" in command:
                self._check_image()
            elif "prepare" in command:
                self._prepare()
            else:
                self.log += "a command of the user's own\n"
                self._run_command()
            self.status = "succeeded"
        except JobEnded:
            pass
        if self.is_trainer:
            self._tell("on_end")

    def _tell(self, event, *arguments):
        if self._world.observer:
            getattr(self._world.observer, event)(self, *arguments)

    def _fail(self, last_line):
        self.log += f"Traceback (most recent call last):\n  File 'main.py', line 1\n{last_line}\n"
        self.status, self.message = "failed", "Job entrypoint command failed with exit code 1"
        raise JobEnded

    def crash(self, last_line):
        with contextlib.suppress(JobEnded):
            self._fail(last_line)

    @property
    def is_blocked(self):
        """A collective waits for every host."""
        return self.is_frozen or any(host.cut_off for host in self._hosts)

    def _take(self, seconds, is_paused=lambda: False):
        clock = self._world.clock
        clock.wait(lambda: not (is_paused() or self.is_blocked) or not self.is_alive)
        clock.wait(lambda: not self.is_alive, seconds)
        clock.wait(lambda: not self.is_blocked or not self.is_alive)
        if not self.is_alive:
            raise JobEnded

    def _work(self, step=None):
        script = self._world.script
        seconds = script.slow_steps.get(step, script.step_seconds) if step else STEP_SECONDS
        self._take(seconds, lambda: step is not None and script.pause_at == step)
        if script.crashes and script.crashes[0][0] == step:
            self._fail(script.crashes.pop(0)[1])

    def _run_command(self):
        for seconds, line in self._world.script.command_lines:
            self._take(seconds)
            self.log += f"{line}\n"
        self._work(step=1)

    def _check_image(self):
        self._work()
        for host in self._hosts:
            self.log += f"{host.name}:1:1 [0] NCCL INFO Using network IB\n"
            outcome = self._world.script.image_outcome
            self.log += f"clusterctl: all-reduce on {host.name}: {outcome}\n"
            if any(each.fabric_fault == "slow" for each in self._hosts):
                timing = "700.0 TFLOPS, all-reduce at 9.0 GB/s"
                self.log += f"clusterctl: GPU 0 on {host.name}: {timing}\n"

    def _prepare(self):
        self._work()
        if error := self._world.script.preparation_error:
            self._fail(f"clusterctl: error: {error}")

    def _train(self):
        pairs = (word.partition("=") for word in self.argv)
        settings = {key: value.strip("'\"") for key, _, value in pairs}
        total = int(settings["trainer.total_training_steps"])
        self.log += f"Total training steps: {total}\n"
        script, weights = self._world.script, 0
        self._tell(
            "on_start", int(settings.get("trainer.resume_from_path", "0").rpartition("_")[2])
        )
        if "trainer.resume_from_path" in settings and not script.ignores_checkpoints:
            self.log += f"Resuming from {settings['trainer.resume_from_path']}\n"
            weights = self._load(settings["trainer.resume_from_path"])
            self.step = int(settings["trainer.resume_from_path"].rpartition("_")[2])
        self.loaded, self.weights = self.step, weights
        for step in range(self.step + 1, total + 1):
            if script.ends_after is not None and step > script.ends_after:
                return
            self.log += script.lines.get(step, "")
            self._work(step)
            weights = self.weights = self._updated(weights, step)
            metrics = {
                "weights": f"{weights:g}",
                "critic/score/mean": step / total if math.isfinite(weights) else math.nan,
                "perf/time_per_step": script.slow_steps.get(step, script.step_seconds),
                "perf/throughput": 1500,
                **script.metrics.get(step, {}),
            }
            if script.writes_results:
                self._write_results(settings, step)
            if step % int(settings["trainer.save_freq"]) == 0 or step == total:
                self._save(f"{settings['trainer.default_local_dir']}/global_step_{step}", weights)
                self._tell("on_save", step, weights)
                metrics["timing_s/save_checkpoint"] = script.save_seconds
                metrics["perf/time_per_step"] += script.save_seconds
            self.step = step
            self.log += f"step:{step} - {' - '.join(f'{k}:{v}' for k, v in metrics.items())}\n"

    def _write_results(self, settings, step):
        rows = ({"input": "2+2?", "output": f"{step} {n}", "score": n / 19} for n in range(20))
        file = self._hosts[0].path(f"{settings['trainer.rollout_data_dir']}/{step}.jsonl")
        write(file, "\n".join(map(json.dumps, rows)))

    def _updated(self, weights, step):
        divergences = self._world.script.divergences
        if divergences[:1] == [step]:
            del divergences[0]
            return math.nan
        return weights + 1

    def _save(self, folder, weights):
        files, seconds = checkpoint_files(self._hosts, folder), self._world.script.save_seconds
        if self._world.script.writes_results:
            config = json.dumps({"world_size": len(files) - 1})
            write(self._hosts[0].path(f"{folder}/actor/fsdp_config.json"), config)
        for file in files:
            for host in self._hosts:
                host.writes += 1
            if seconds:
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(b"PK")
                self.writing = file
                self._take(seconds / len(files))
                self.writing = None
            # Shards of two attempts must never be loaded together.
            _write(file, f"{weights} {self._world.jobs.index(self)}")

    def _load(self, folder):
        found = set()
        for file in checkpoint_files(self._hosts, folder):
            try:
                with zipfile.ZipFile(file) as archive:
                    found.add(archive.read("weights"))
            except OSError as error:
                self._fail(f"{type(error).__name__}: {error}")
            except zipfile.BadZipFile:
                self._fail(
                    "  File 'fsdp_checkpoint_manager.py', line 9, in load_checkpoint\n"
                    "RuntimeError: PytorchStreamReader failed reading zip archive: "
                    "invalid header or archive is corrupted"
                )
        assert len(found) == 1, f"{folder} mixes the shards of two attempts"
        return float(found.pop().split()[0])
