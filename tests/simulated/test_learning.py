"""A run that does not learn, or ends short, is never taken for a success."""

import math

import pytest

from tests.fake.jobs import save_checkpoint
from tests.simulated.conftest import job, story, trainers

HOOK = "--on-finish=http://127.0.0.1:9/hook"
LONGER = "trainer.total_training_steps=15"


def test_nan_is_shown_recorded_and_posted_at_once(world):
    world.script.divergences, world.script.pause_at = [4], 6
    world.clusterctl(*job("--detach", HOOK))
    world.until(lambda: world.posted)
    assert (world.posted[0]["state"], world.posted[0]["warning"]["kind"]) == (
        "running",
        "non-finite",
    )
    assert "reward nan" in world.clusterctl("status").out
    assert "nan" in world.clusterctl("runs").out
    for command in ("status", "metrics"):
        warnings = world.clusterctl(command, "--json").json["warnings"]
        assert [(each["kind"], each["step"]) for each in warnings] == [("non-finite", 4)]
    assert world.clusterctl("status", "--json").json["reward"] is None
    from_log = ("--from-log", world.clusterctl("status", "--json").json["log"])
    assert "non-finite at step 4" in world.clusterctl("metrics", *from_log).err


def test_it_goes_back_once_to_the_last_healthy_checkpoint(world):
    world.script.divergences = [5]
    result = world.clusterctl(*job(LONGER, "--keep-checkpoints=1", "--json")).json
    assert (result["state"], result["reward"]) == ("succeeded", 1)
    assert [each.loaded for each in trainers(world)] == [0, 3]


def test_if_it_recurs_the_run_stops_and_resumes_from_the_healthy_one(world):
    world.script.divergences = [5, 5]
    reason = world.clusterctl(*job(LONGER, "--json"), expect=1).json["reason"]
    assert "had gone back once" in reason
    assert not any(each.is_alive for each in trainers(world))
    world.clusterctl("resume")
    assert trainers(world)[-1].loaded == 3


def test_nan_in_the_last_steps_is_no_success(world):
    world.script.divergences = [9, 9]
    assert "not finite" in world.clusterctl(*job("--json"), expect=1).json["reason"]


def test_one_bad_gradient_and_other_metrics_restart_nothing(world):
    world.script.metrics = {n: {"actor/entropy": math.nan} for n in range(1, 10)}
    world.script.metrics[4] = {"actor/grad_norm": math.inf}
    result = world.clusterctl(*job("--json")).json
    assert (result["attempts"], len(result["warnings"])) == (1, 1)


@pytest.mark.parametrize(("flags", "status"), [([], 0), (["--stop-on=constant-reward"], 1)])
def test_a_warning_stops_the_run_only_on_request(world, flags, status):
    world.script.metrics = {n: {"critic/score/mean": 0} for n in range(1, 31)}
    words = job("trainer.total_training_steps=30", "--json", *flags)
    result = world.clusterctl(*words, expect=status).json
    assert [each["kind"] for each in result["warnings"]] == ["constant-reward"]
    assert (result["step"] < 30) == bool(flags) == ("--stop-on constant-reward" in story(world))


def test_an_unknown_kind_of_warning_is_refused(cli):
    refused = cli("submit", "ppo-gsm8k", "--dry-run", "--stop-on=slowdwon")
    assert (refused.status, "did you mean slowdown" in refused.err) == (2, True)


@pytest.mark.parametrize(("last", "said"), [(7, "at step 7 of 9"), (0, "without training one")])
def test_a_trainer_that_ends_short_has_failed(world, last, said):
    world.script.ends_after = last
    assert said in world.clusterctl(*job("--json"), expect=1).json["reason"]


def test_a_last_checkpoint_that_follows_nan_is_no_success(world):
    world.script.divergences, world.script.pause_at = [8], 9
    world.clusterctl(*job("--detach"))
    world.wait_until("a", step=8)
    # As when verl saves, and then dies in the validation that comes before the step's line.
    save_checkpoint(trainers(world)[0].hosts, "/checkpoints/a", step=9, weights=math.nan)
    trainers(world)[0].crash("KeyError: 'a crash'")
    world.script.pause_at = None
    assert world.clusterctl("status", "-f", "--json").json["reward"] == 1
    assert trainers(world)[-1].loaded == 6


def test_a_run_that_only_validates_needs_no_step(world):
    world.script.ends_after = 0
    assert world.clusterctl(*job("trainer.val_only=True", "--json")).json["state"] == "succeeded"
