"""A cluster's jobs: the image check, the preparation, a trainer that saves as verl does, a command.

The trainer's state is the number of steps taken, so a wrong resume shows in its metric `weights`.
"""

import shlex
import zipfile
from dataclasses import dataclass, field

JOIN_SECONDS, STEP_SECONDS = 3, 2


@dataclass
class Script:
    """How the next jobs behave. A test may change it at any time."""

    # The trainer, or a command, waits before this step for as long as it is set.
    pause_at: int | None = None
    # Each is a step and the last line of a crash there. They are used up in order.
    crashes: list[tuple[int, str]] = field(default_factory=list)
    ignores_checkpoints: bool = False
    image_outcome: str = "correct"
    preparation_error: str | None = None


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


def save_checkpoint(hosts, run_folder, step, weights):
    for file in checkpoint_files(hosts, f"{run_folder}/global_step_{step}"):
        file.parent.mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("weights", str(weights))


class JobRunner:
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
        self._hosts = [each.host for each in runner.run.containers]

    def stop(self):
        if self.status == "running":
            self.status = "stopped"

    @property
    def is_alive(self):
        return self.status == "running" and self._run.status == "running"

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
                self._work(step=1)
            self.status = "succeeded"
        except JobEnded:
            pass

    def _fail(self, last_line):
        self.log += f"Traceback (most recent call last):\n  File 'main.py', line 1\n{last_line}\n"
        self.status, self.message = "failed", "Job entrypoint command failed with exit code 1"
        raise JobEnded

    def _work(self, step=None):
        """A collective waits for every host."""
        clock, script = self._world.clock, self._world.script

        def can_go_on():
            is_paused = step is not None and script.pause_at == step
            return not is_paused and not any(host.cut_off for host in self._hosts)

        clock.wait(lambda: can_go_on() or not self.is_alive)
        if clock.wait(lambda: not self.is_alive, STEP_SECONDS):
            raise JobEnded
        if script.crashes and script.crashes[0][0] == step:
            self._fail(script.crashes.pop(0)[1])

    def _check_image(self):
        self._work()
        for host in self._hosts:
            self.log += f"{host.name}:1:1 [0] NCCL INFO Using network IB\n"
            outcome = self._world.script.image_outcome
            self.log += f"clusterctl: all-reduce on {host.name}: {outcome}\n"

    def _prepare(self):
        self._work()
        if error := self._world.script.preparation_error:
            self._fail(f"clusterctl: error: {error}")

    def _train(self):
        pairs = (word.partition("=") for word in self.argv)
        settings = {key: value.strip("'\"") for key, _, value in pairs}
        total = int(settings["trainer.total_training_steps"])
        self.log += f"Total training steps: {total}\n"
        weights = 0
        if "trainer.resume_from_path" in settings and not self._world.script.ignores_checkpoints:
            self.log += f"Resuming from {settings['trainer.resume_from_path']}\n"
            weights = self._load(settings["trainer.resume_from_path"])
        for step in range(weights + 1, total + 1):
            self._work(step)
            weights += 1
            line = f"step:{step} - weights:{weights} - critic/score/mean:{step / total}"
            if step % int(settings["trainer.save_freq"]) == 0:
                save_checkpoint(self._hosts, settings["trainer.default_local_dir"], step, weights)
                line += " - timing_s/save_checkpoint:0.01"
            self.log += f"{line} - perf/time_per_step:{STEP_SECONDS} - perf/throughput:1500\n"

    def _load(self, folder):
        found = set()
        for file in checkpoint_files(self._hosts, folder):
            try:
                with zipfile.ZipFile(file) as archive:
                    found.add(int(archive.read("weights")))
            except (OSError, zipfile.BadZipFile) as error:
                self._fail(f"{type(error).__name__}: {error}")
        (weights,) = found
        return weights
