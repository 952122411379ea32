"""One seed's run: its settings, its faults and their moments."""

import collections
import contextlib
import random
import tempfile
from pathlib import Path

import pytest

import clusterctl
from tests.conftest import folder_in_memory
from tests.fake.clock import OWN_VARIABLES
from tests.fake.world import open_world
from tests.lab.cluster import write_scripted_inputs
from tests.simulated.conftest import JOB
from tests.simulation import faults
from tests.simulation.invariants import Invariants

STEPS, TICK_SECONDS = 15, 5
OVERRIDES = [word for word in JOB[1:] if not word.startswith("--")]
# For two GPUs or three.
OVERRIDES += ["data.train_batch_size=24", "actor_rollout_ref.actor.ppo_mini_batch_size=24"]


class Story:
    """What `play` takes: it has `play` and `describe` too."""

    hosts_needed = 4

    def call(self, function, *arguments, **keywords):
        process = self.world.control.start(["clusterctl"], lambda: function(*arguments, **keywords))
        self.clock.wait(lambda: not process.alive)


class Schedule(Invariants, Story):
    def __init__(self, world, seed):
        self.random = random.Random(seed)
        root = self.choice("/checkpoints", "/checkpoints", "/checkpoints", "/shared/runs")
        super().__init__(world, f"{root}/a", STEPS)
        self.options = {
            "checkpoint_dir": root,
            "nodes": self.choice(2, 2, 2, 3),
            "no_mirror": self.random.random() < 0.3,
            "keep_checkpoints": self.choice(1, 2),
            "skip_check": self.random.random() < 0.7,
        }
        world.observer, world.clock.tick = self, TICK_SECONDS
        script = world.script
        script.step_seconds, script.save_seconds = 10, self.choice(0, 15, 15)
        script.copy_seconds = self.choice(0, 10, 30)
        self.lost, self.cuts, self.story = None, collections.Counter(), []
        self._settings, self._healing = collections.Counter(), 0

    def choice(self, *options):
        return self.random.choice(options)

    def trainer(self):
        return next((j for j in self.world.jobs if j.is_trainer and j.is_alive), None)

    def hosts(self):
        """Those of the newest task."""
        return [each.host for each in self.world.dstack.runs[-1].containers]

    def excuse_trainers_on(self, hosts):
        if (trainer := self.trainer()) and set(hosts) & set(trainer.hosts):
            self.excuse(trainer)

    def on_start(self, job, step):
        super().on_start(job, step)
        if any(host.cut_off or host.unmounted for host in job.hosts):
            self.excuse(job)

    @contextlib.contextmanager
    def setting(self, owner, name, value=True):
        """Until the last of the faults that overlap has healed."""
        setattr(owner, name, value)
        self._settings[id(owner), name] += 1
        yield
        self._settings[id(owner), name] -= 1
        if not self._settings[id(owner), name]:
            setattr(owner, name, not value)

    def _wait_for_moment(self):
        world = self.world
        moments = {
            "any time": lambda: False,
            "a save": lambda: (trainer := self.trainer()) and trainer.writing,
            "a copy": lambda: world.copies_under_way,
            "a recovery": lambda: not self.trainer(),
        }
        name = self.choice(*moments)
        self.clock.wait(moments[name], self.random.randrange(5, 100))
        if name == "a recovery":
            self.clock.sleep(self.random.randrange(60))
        return name

    def _strike(self, fault):
        fault(self)
        self._healing -= 1

    def play(self):
        world = self.world
        self.call(
            clusterctl.submit,
            "grpo-gsm8k",
            [*OVERRIDES, f"trainer.total_training_steps={STEPS}"],
            **{"name": "a", "image": "lab/scripted:1", "model": "no-model", "data": "rows.jsonl"},
            **{"retries": 20, "host_timeout": 1200, "idle_timeout": 1, **self.options},
        )
        self.clock.wait(self.trainer)
        for _ in range(self.random.randint(1, 4)):
            moment, fault = self._wait_for_moment(), self.choice(*faults.FAULTS)
            self.story.append(f"{self.clock.now:.0f} s, {moment}: {fault.__name__}")
            self._healing += 1
            world.in_background(lambda fault=fault: self._strike(fault))
        self.clock.wait(lambda: not self._healing or self.clock.errors)
        world.control.writes_until_a_kill = None
        while not (self.clock.errors or self._is_all_over()):
            self.call(faults.adopt_orphans)
            self.clock.wait(lambda: self.clock.errors or not world.control.running("supervis"))
        if self.clock.errors:
            raise self.clock.errors[0]
        self.clock.sleep(TICK_SECONDS)
        self.require_right_end(world.record("a"), self.lost)
        return world.record("a")["state"]

    def _is_all_over(self):
        return self.world.record("a")["notified"] and self.world.record("a")["released"]

    def describe(self):
        record = self.world.record("a")
        events = [f"{each['time'][11:19]} {each['message']}" for each in record["events"]]
        return "\n".join([str(self.options), *self.story, *events])


def play(seed, kind=Schedule):
    """Returns how the run ended. A failure names the seed, and tells the run's story."""
    memory = folder_in_memory()
    with tempfile.TemporaryDirectory(dir=memory) as name, pytest.MonkeyPatch.context() as patch:
        folder = Path(name)
        patch.setenv("HOME", name)
        patch.setenv("CLUSTERCTL_HOME", str(folder / "state"))
        for variable in OWN_VARIABLES:
            patch.setenv(variable, "")
        patch.chdir(folder)
        write_scripted_inputs(folder)
        story = ""
        try:
            with open_world(folder / "world", patch, gpus=1, hosts=kind.hosts_needed) as world:
                schedule = kind(world, seed)
                schedule.call(clusterctl.fleet_up, list(world.hosts))
                try:
                    return schedule.play()
                finally:
                    story = schedule.describe()
                    world.observer = None
        except Exception as error:
            again = f"python -m tests.simulation --first {seed} --count 1"
            again += "" if kind is Schedule else " --team"
            raise AssertionError(f"seed {seed}: {error}\n{story}\nagain: {again}") from error
