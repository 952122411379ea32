"""The supervisor's decisions, against a Ray that follows a script."""

import time

import pytest

from orchestrator.clients.jobs.base import JobState
from orchestrator.errors import Unreachable
from orchestrator.frameworks import framework
from orchestrator.models.framework import Checkpoint, Launch, Step
from orchestrator.models.run import Policy
from orchestrator.models.run_status import Attempt, now
from orchestrator.runs.progress import Progress
from orchestrator.supervisor.hang_timeout import HangTimeout
from orchestrator.supervisor.supervisor import Supervisor
from tests.builders import new_run

KILLED = "A worker died or was killed while executing a task\n"


def steps(first, last):
    return "".join(f"step:{n} - perf/time_per_step:1\n" for n in range(first, last + 1))


class Cluster:
    """Each attempt is its log, what the probes then find, and the checkpoint that it leaves."""

    def __init__(self, *attempts):
        self.attempts, self.sent, self.recoveries, self.stopped = list(attempts), {}, [], []

    def submit(self, job_id, command, launch):
        assert job_id not in self.sent
        self.sent[job_id] = command
        self.text, probes, self.saved = self.attempts.pop(0)
        self.probes = ["running", "running", *probes]

    def job(self, job_id):
        if job_id not in self.sent:
            return None
        found = self.probes.pop(0) if self.probes[1:] else self.probes[0]
        if found == "unreachable":
            raise Unreachable("no answer")
        return found and JobState(found, "exit code 1")

    def log(self, _, offset):
        return self.text.encode()[offset:]

    def keeper(self):
        return None

    def active_jobs(self):
        return [
            job
            for job in list(self.sent)[-1:]
            if set(self.probes) == {"running"} and job not in self.stopped
        ]

    def stop(self, job_id):
        self.stopped.append(job_id)

    def provision(self, *, restart, doubt_fabric):
        self.recoveries.append("restart" if restart else "resubmit")
        return self.saved and Checkpoint(
            self.saved, f"global_step_{self.saved}", None, was_finished=True
        )

    def jobs(self):
        return self

    def disks(self):
        return {}

    def disconnect(self):
        pass

    def raise_if_broken(self, *_):
        pass


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    pause = time.sleep
    monkeypatch.setattr(time, "sleep", lambda _: pause(0.001))


def supervised(cluster, **policy):
    run = new_run("a", state="preparing", cluster_id="c", prepared_on="c", policy=Policy(**policy))
    Supervisor(run, cluster).supervise()
    return run.read()


def test_failed_probes_and_one_unknown_answer_are_no_failure():
    record = supervised(
        Cluster((steps(1, 4), ["unreachable", "running", None, "running", "succeeded"], None))
    )
    assert (record.status.state, record.attempts, record.progress.step) == ("succeeded", 1, 4)


def test_an_unknown_job_is_lost():
    cluster = Cluster((steps(1, 4), [None], 3), (steps(4, 5), ["succeeded"], 3))
    assert supervised(cluster).status.state == "succeeded"
    assert cluster.recoveries == ["restart"]
    assert "global_step_3" in list(cluster.sent.values())[1][-1]


def test_retries_are_bounded_and_grow_more_thorough():
    cluster = Cluster(
        (steps(1, 4) + KILLED, ["failed"], 3), *[(steps(4, 5) + KILLED, ["failed"], 3)] * 9
    )
    record = supervised(cluster, retries=3)
    assert (record.status.state, record.attempts) == ("failed", 4)
    assert cluster.recoveries == ["resubmit", "restart", "restart"]


def test_a_new_checkpoint_resets_the_count():
    crashes = [(steps(n - 2, n + 1) + KILLED, ["failed"], n) for n in range(3, 19, 3)]
    record = supervised(Cluster(*crashes, (steps(19, 20), ["succeeded"], 18)), retries=2)
    assert (record.status.state, record.attempts) == ("succeeded", 7)


@pytest.mark.parametrize(
    ("text", "retries", "reason"),
    [
        (steps(1, 4) + "HIP out of memory\n" + KILLED, 3, "a retry cannot help"),
        (
            "Traceback (most recent call last):\nKeyError: 'x'\n",
            3,
            "before its first step: KeyError",
        ),
        (steps(1, 4) + KILLED, 0, "the trainer failed"),
    ],
    ids=["out of memory", "a mistake", "no retries"],
)
def test_some_failures_are_final(text, retries, reason):
    cluster = Cluster((text, ["failed"], 3))
    record = supervised(cluster, retries=retries)
    assert (record.status.state, cluster.recoveries) == ("failed", [])
    assert reason in record.status.reason


@pytest.mark.parametrize(
    "text", ["Training from scratch\n", steps(1, 1), "Resuming from /global_step_2\n"]
)
def test_a_trainer_that_does_not_continue_is_stopped(text):
    cluster = Cluster((steps(1, 4) + KILLED, ["failed"], 3), (text, ["running"], 3))
    assert "told to continue from step 3" in supervised(cluster).status.reason
    assert cluster.stopped == list(cluster.sent)[1:]


def test_a_start_that_never_ends_is_a_hang():
    cluster = Cluster(("loading\n", ["running"], None), (steps(1, 2), ["succeeded"], None))
    record = supervised(cluster, startup_timeout=0.3)
    assert [each.fault for each in record.status.history] == ["hang", None]
    assert any("starts again from step 0" in each.message for each in record.status.events)


def test_a_crash_after_the_last_save_is_a_success():
    text = "Total training steps: 3\n" + steps(1, 2) + KILLED
    record = supervised(Cluster((text, ["failed"], 3)))
    assert (record.status.state, record.attempts, record.progress.step) == ("succeeded", 1, 3)


def test_a_command_that_resumes_itself_is_retried_for_as_long_as_it_gets_further():
    job = {"launch": Launch([], ["train"], reports_steps=False, resumes_itself=True)}
    further = [(steps(n, n) + KILLED, ["failed"], None) for n in (1, 2, 3, 4, 4, 4)]
    run = new_run(
        "a",
        framework="command",
        job=job,
        state="preparing",
        cluster_id="c",
        prepared_on="c",
        policy=Policy(retries=2),
    )
    Supervisor(run, Cluster(*further)).supervise()
    assert (run.read().status.state, run.read().attempts) == ("failed", 6)


def test_a_preparation_that_never_ends_is_a_hang():
    cluster = Cluster(("cloning\n", ["running"], None))
    cluster.image_check = lambda: None
    run = new_run(
        "a", state="preparing", cluster_id="c", policy=Policy(retries=0, startup_timeout=0.02)
    )
    Supervisor(run, cluster).supervise()
    assert "preparing the nodes has taken over" in run.read().status.reason
    assert cluster.stopped == [f"{run.read().status.history[0].job_id}.prepare"]


def test_a_rollout_counts_only_once_it_is_trained():
    text = "eval 0: {'eval/aime': 0.1}\nrollout 0: {'a': 1}\n"
    text += "perf 0: {'perf/step_time': 9}\nrollout 1: {'a': 1}\n"
    progress = Progress(framework("slime"))
    assert [progress.read(line) and progress.step for line in text.splitlines()] == [
        None,
        None,
        1,
        1,
    ]


def test_a_save_at_an_epochs_end_is_allowed_for():
    limit, read = (
        HangTimeout(Policy(), Launch([], [], save_every=100)),
        framework("veomni").step_reader(),
    )
    for step, seconds in ((30, 300), (45, 2100), (46, 2100)):
        limit.learn(read(f"Epoch 1/3: | {step}/46 [00:07<20:13,  2.00s/it, total_loss: 2.66]"))
        assert limit.seconds(step, 138) == seconds


def test_the_limit_is_learnt_and_allows_for_saving_and_validation():
    limit = HangTimeout(
        Policy(startup_timeout=1800), Launch([], [], save_every=10, validate_every=20)
    )
    assert limit.seconds(None, 100) == 1800
    limit.learn(Step(1, {}, seconds=10))
    assert limit.seconds(1, 100) == 300
    limit.learn(Step(2, {}, seconds=200))
    assert [limit.seconds(step, 100) for step in (2, 9, 19, 100)] == [800, 2600, 4400, 1800]
    limit.learn(Step(20, {}, seconds=250, saving_seconds=50, validation_seconds=100))
    limit.learn(Step(21, {}, seconds=float("nan")))
    assert [limit.seconds(step, 95) for step in (21, 29, 39, 94)] == [800, 1000, 1400, 1400]


def test_a_stop_records_the_steps_that_came_after_the_request():
    cluster = Cluster((steps(1, 9), ["running"], None))
    cluster.submit("a", [], None)
    cluster.probes = ["running"]
    attempt = Attempt(job_id="a", command=[], hosts=[], log_offset=0, sent=now(), step=2)
    run = new_run("a", state="running", step=2, history=[attempt])
    Supervisor(run, cluster).stop()
    assert (cluster.stopped, run.read().status.state, run.read().progress.step) == (
        ["a"],
        "stopped",
        9,
    )


def test_after_going_back_the_abandoned_steps_count_no_more():
    def rollouts(first, last, loss):
        lines = "step {0}: {{'train/loss': {1}}}\nperf {0}: {{'perf/step_time': 1}}\n"
        return "".join(
            f"rollout {n}: {{'a': 1}}\n" + lines.format(n, loss) for n in range(first, last)
        )

    # slime prints this line long before the rollout is trained.
    early = "perf 3: {'perf/rollout_time': 1}\n"
    diverged = rollouts(0, 3, 1) + rollouts(3, 8, "nan")
    cluster = Cluster((diverged, ["running"], 3), (early, ["stopped"], 3))
    run = new_run("a", framework="slime", state="preparing", cluster_id="c", prepared_on="c")
    Supervisor(run, cluster).supervise()
    assert [each.fault for each in run.read().status.history] == ["crash", None]
    assert run.read().status.state == "stopped"
