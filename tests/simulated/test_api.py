"""`import clusterctl`, as a notebook uses it."""

import contextlib
import re
from pathlib import Path

import pytest

import clusterctl
from orchestrator.commands import submit
from tests.conftest import CHECKOUT
from tests.simulated.conftest import JOB, STEPS, trainers

OVERRIDES = [word for word in JOB[1:] if not word.startswith("--")]
OPTIONS = {"image": "lab/scripted:1", "model": Path("no-model"), "data": "rows.jsonl", "nodes": 2}


def in_a_process(world, script):
    world.finish(world.control.start(["clusterctl"], script), expect=None)


def test_a_script_goes_from_hosts_to_metrics(world):
    def script():
        assert set(clusterctl.fleet_status().states.values()) == {"idle"}
        assert clusterctl.rccl_check().judgement.verdict == "pass"
        world.script.pause_at = 5
        plan = clusterctl.plan(JOB[0], OVERRIDES, name="a", **OPTIONS)
        began = world.clock.now
        run = clusterctl.submit(JOB[0], OVERRIDES, name="a", step_timeout=900, **OPTIONS)
        assert (world.clock.now, run.status().state) == (began, "preparing")
        with pytest.raises(TimeoutError, match="a is still running"):
            run.wait(timeout=90)
        assert run.stop().state == "stopped"
        world.script.pause_at = None
        run.resume()
        assert (run.wait().state, run.status().command) == ("succeeded", plan.command)
        assert [each.step for each in run.metrics()] == list(range(1, STEPS + 1))
        assert f"step:{STEPS}" in clusterctl.get("a").logs()
        assert [each.name for each in clusterctl.runs()] == ["a"]
        assert clusterctl.ray_down().state == "down"

    in_a_process(world, script)
    assert len(trainers(world)) == 2


def test_asking_for_a_status_adopts_a_run(world):
    def script():
        run = clusterctl.submit(JOB[0], OVERRIDES, **OPTIONS)
        world.until(lambda: trainers(world))
        world.kill("supervisor")
        world.until(lambda: run.status().state == "succeeded")

    in_a_process(world, script)
    assert len(trainers(world)) == 1


def test_short_waits_and_other_calls_adopt_a_run_too(world):
    def script():
        run = clusterctl.submit(JOB[0], OVERRIDES, idle_timeout=30, **OPTIONS)
        world.until(lambda: trainers(world))
        world.kill("supervisor")
        for _ in range(30):
            with contextlib.suppress(TimeoutError):
                run.wait(timeout=3)
                break
        assert world.record(run.name)["state"] == "succeeded"
        world.kill("supervisor")
        clusterctl.fleet_status()
        world.until(lambda: not world.containers(), 60)

    in_a_process(world, script)


def test_an_interrupted_submit_leaves_a_run_that_can_be_stopped(world, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    def script():
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(submit, "write_whole", interrupt)
            clusterctl.submit(JOB[0], OVERRIDES, on_finish="http://127.0.0.1:9/", **OPTIONS)
        assert clusterctl.get().stop().state == "stopped"

    in_a_process(world, script)


def test_a_handle_does_not_report_a_later_run_of_its_name(world):
    def script():
        refused = clusterctl.submit(JOB[0], OVERRIDES, name="a", **OPTIONS | {"data": "host:/none"})
        assert refused.wait().state == "failed"
        clusterctl.submit(JOB[0], OVERRIDES, name="a", **OPTIONS)
        for call in (refused.status, refused.wait, refused.stop):
            with pytest.raises(clusterctl.BadInput, match="a later run has taken its name"):
                call()

    in_a_process(world, script)


@pytest.mark.parametrize("call", [clusterctl.plan, clusterctl.submit])
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"env": {"HF_TOKEN": "hf_secret"}}, "looks like a secret"),
        ({"env": {"ROCR_VISIBLE_DEVICES": "0"}}, "breaks verl"),
        ({"env": ["A=hf_secret"]}, "env: "),
        ({"retries": -1}, "--retries cannot be negative"),
        ({"startup_timeout": 0}, "would take every job for hung"),
        ({"idle_timeout": float("nan")}, "not a length of time"),
        ({"host_timeout": -5}, "not a length of time"),
        ({"on_finish": "ftp://hf_secret"}, "http or https"),
        ({"local": True, "gpu": "MI325X:8"}, "cannot go with --local"),
        ({"node": 2}, "node: there is no such argument"),
        ({"overrides": "data.seed=1"}, "overrides: "),
        ({"exclude": "gpu-1"}, "exclude: "),
    ],
)
def test_it_refuses_what_the_command_line_does(call, options, cause):
    with pytest.raises(clusterctl.BadInput, match=cause) as refusal:
        call("ppo-gsm8k", **options)
    assert "hf_secret" not in str(refusal.value)
    assert clusterctl.runs() == []


def test_a_missing_file_is_bad_input():
    with pytest.raises(clusterctl.BadInput, match="No such file"):
        clusterctl.diagnose("missing.log")


def test_the_manual_has_every_name():
    documented = set(re.findall(r"`(\w+)", (CHECKOUT / "docs/api.md").read_text()))
    assert set(clusterctl.__all__) - documented == set()
