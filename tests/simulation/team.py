"""One seed's team: three users' runs on six hosts, with faults, stops and a queue.

The invariants are judged from the fake jobs and the runs' files, with none of the product's code.
"""

import json
import os
import random
from dataclasses import dataclass

import clusterctl
from orchestrator.runs.queue import adopt_orphans
from orchestrator.store.home import home
from tests.simulation.faults import WORKER_DIED
from tests.simulation.schedule import OVERRIDES, TICK_SECONDS, Story

USERS, HOSTS, STEPS = ("ada", "bo", "cy"), 6, 6
# A supervisor's look, its poll, and the time that a dead one waits for the next command.
_START_SECONDS, _ADOPTION_SECONDS = 90, 30

# For one GPU to four.
_BATCH = ["data.train_batch_size=48", "actor_rollout_ref.actor.ppo_mini_batch_size=48"]


@dataclass
class Submitted:
    owner: str
    nodes: int
    priority: int
    number: int
    was_stopped: bool = False


class Team(Story):
    hosts_needed = HOSTS

    def __init__(self, world, seed):
        self.world, self.clock, self.random = world, world.clock, random.Random(seed)
        world.observer, world.clock.tick, world.script.step_seconds = self, TICK_SECONDS, 15
        self.runs, self.story, self._records = {}, [], {}
        self._excused, self._saved, self._away, self._seen_waiting = set(), {}, set(), {}
        self._has_had_hosts, self._idle_since, self._is_over = set(), None, False

    def _as(self, user, function, *arguments, **keywords):
        os.environ.update(LOGNAME=user, HF_TOKEN=f"hf_of_{user}")
        self.call(function, *arguments, **keywords)

    def _tell(self, text):
        self.story.append(f"{self.clock.now:.0f} s: {text}")

    def _trainers(self):
        return [each for each in self.world.jobs if each.is_trainer and each.is_alive]

    def submit(self):
        choice, name = self.random.choice, f"r{len(self.runs)}"
        run = Submitted(
            choice(USERS), choice([1, 2, 2, 3, 4]), choice([0, 0, 0, 1]), len(self.runs)
        )
        self.runs[name] = run
        self._tell(f"{name}: {run}")
        self._as(
            run.owner,
            clusterctl.submit,
            "grpo-gsm8k",
            [*OVERRIDES, *_BATCH, f"trainer.total_training_steps={STEPS}"],
            **{"name": name, "image": "lab/scripted:1", "model": "no-model", "data": "rows.jsonl"},
            **{"nodes": run.nodes, "priority": run.priority, "retries": 20, "idle_timeout": 30},
            checkpoint_dir=choice(["/checkpoints", "/shared/runs"]),
            skip_check=self.random.random() < 0.8,
        )

    def stop(self):
        name = self.random.choice(list(self.runs))
        self._tell(f"stop {name}")
        self.runs[name].was_stopped = True
        self._as(self.random.choice(USERS), self._stop, name)

    @staticmethod
    def _stop(name):
        try:
            clusterctl.get(name).stop(force=True)
        except clusterctl.Unreachable as error:
            assert "stopp" in str(error)

    def crash(self):
        if trainers := self._trainers():
            trainer = self.random.choice(trainers)
            self._tell(f"{trainer.run_name} crashes")
            trainer.crash(WORKER_DIED)

    def lose_host(self):
        hosts = [host for each in self._trainers() for host in each.hosts]
        if not hosts or self._away:
            return
        host, seconds = self.random.choice(hosts), self.random.choice([60, 300])
        self._tell(f"{host.name} is away for {seconds} s")
        self._excused |= {each for each in self._trainers() if host in each.hosts}
        self._away.add(host.name)
        host.cut_off = True

        def bring_back():
            self.clock.sleep(seconds)
            host.cut_off = False
            self.clock.sleep(self.random.choice([15, 60]))
            self.call(clusterctl.doctor)
            self._away.remove(host.name)

        self.world.in_background(bring_back)

    def kill_supervisors(self):
        self._tell("supervisors die")
        for process in self.world.control.running("-m", "supervis"):
            process.alive = self.random.random() < 0.3

    def play(self):
        self.world.in_background(self._watch)
        self.submit()
        moves = [*[self.submit] * 5, self.stop, self.crash, self.lose_host, self.kill_supervisors]
        for _ in range(self.random.randint(4, 9)):
            self.clock.sleep(self.random.choice([5, 5, 30, 90]))
            self.random.choice(moves)()
        self.clock.wait(lambda: self.clock.errors or self._is_over_now())
        self._is_over = True
        if self.clock.errors:
            raise self.clock.errors[0]
        self.clock.sleep(TICK_SECONDS)
        assert not self.world.containers(), "GPUs are still held"
        for name, record in self._records.items():
            ends = ("succeeded", "stopped")[: 1 + self.runs[name].was_stopped]
            assert record["state"] in ends, f"{name} has {record['state']}: {record['reason']}"
        return "succeeded"

    def _is_over_now(self):
        records = self._records.values()
        is_quiet = all(each["notified"] and each["released"] for each in records)
        return is_quiet and len(records) == len(self.runs) and not self._away

    def _watch(self):
        adopted = 0
        while not self._is_over:
            files = (home() / "runs").glob("*/run.json")
            self._records = {each.parent.name: json.loads(each.read_bytes()) for each in files}
            self._look(self._records)
            if self.clock.now - adopted >= _ADOPTION_SECONDS:
                adopted = self.clock.now
                self.world.control.start(["clusterctl"], adopt_orphans)
            self.clock.sleep(TICK_SECONDS)

    def _look(self, records):
        live = {name: each for name, each in records.items() if not each["ended"]}
        held = [host for each in live.values() for host in each["reserved"]]
        assert len(held) == len(set(held)), "a host is in two runs"
        waiting = [name for name, each in live.items() if each.get("queued")]
        line = sorted(waiting, key=self._rank)
        for name in live.keys() - waiting - self._has_had_hosts:
            self._has_had_hosts.add(name)
            passed = [each for each in line if each not in self._has_had_hosts]
            passed = [each for each in passed if self._rank(each) < self._rank(name)]
            assert not set(passed) & set(self._seen_waiting), f"{name} went before {passed}"
        self._seen_waiting = waiting
        free = self.world.hosts.keys() - held - self._away
        is_recovering = any(each["state"] == "recovering" for each in live.values())
        if line and len(free) >= self.runs[line[0]].nodes and not (is_recovering and self._away):
            self._idle_since = self._idle_since or (line[0], self.clock.now)
            name, since = self._idle_since
            if name != line[0]:
                self._idle_since = None
            assert self.clock.now - since <= _START_SECONDS, f"hosts are idle while {name} fits"
        else:
            self._idle_since = None

    def _rank(self, name):
        return -self.runs[name].priority, self.runs[name].number

    def on_start(self, job, step):
        name, others = job.run_name, [each for each in self._trainers() if each is not job]
        assert not any(set(job.hosts) & set(each.hosts) for each in others), "a host in two runs"
        assert name not in [each.run_name for each in others], "two trainers"
        assert job.env["HF_TOKEN"] == f"hf_of_{self.runs[name].owner}", "another's secret"
        assert job.env["RAY_AUTH_TOKEN"] not in [each.env["RAY_AUTH_TOKEN"] for each in others]
        users = {
            self.runs[j.run_name].owner
            for j in self.world.jobs
            if j.is_trainer and j.env is job.env
        }
        assert len(users) == 1, "containers passed from one user to another"
        assert step or name not in self._saved, "a start from step 0 after progress"
        if any(host.cut_off for host in job.hosts):
            self._excused.add(job)

    def on_save(self, job, step, weights):
        assert weights == step, "it has loaded the wrong weights"
        self._saved[job.run_name] = step

    def on_end(self, job):
        is_meant = job in self._excused or self.runs[job.run_name].was_stopped
        assert is_meant or job.status in ("failed", "succeeded"), f"{job.run_name} was killed"

    def describe(self):
        events = [
            f"{event['time'][11:19]} {name}: {event['message']}"
            for name, record in self._records.items()
            for event in record["events"]
        ]
        return "\n".join([*self.story, *sorted(events)])
