"""When a command that follows a run may return."""

import subprocess
import sys
import time

import pytest

from orchestrator.clients import webhook
from orchestrator.clients.processes import identify
from orchestrator.errors import Unreachable
from orchestrator.workflows import follow
from orchestrator.workflows.supervision import epilogue
from orchestrator.workflows.supervision.on_this_machine import OnThisMachine
from tests.builders import new_run


@pytest.fixture
def supervisor():
    """A process that stays until its input is closed."""
    with subprocess.Popen([sys.executable, "-c", "open(0).read()"], stdin=subprocess.PIPE) as held:
        yield held


def test_a_local_run_ends_only_when_its_supervisor_has_left(supervisor):
    run = new_run("a", supervisor=identify(supervisor.pid))
    assert not follow.has_ended(run.read())
    # Not reaped, as when the command that follows the run has started it.
    supervisor.stdin.close()
    assert follow.has_ended(follow.Follower(run).until(follow.has_ended, 30))


@pytest.mark.parametrize("duty", ["notified", "released"])
def test_a_local_run_has_not_ended_if_its_supervisor_died_before_a_duty(duty):
    assert not follow.has_ended(new_run("a", **{duty: False}).read())


def test_nobody_waits_for_the_idle_time_of_a_fleet(supervisor):
    run = new_run("a", fleet="amd-fleet", released=False, supervisor=identify(supervisor.pid))
    assert follow.has_ended(run.read())


def test_the_wait_for_a_webhook_is_explained(monkeypatch, caplog):
    def refuse(*_):
        raise Unreachable("the webhook answered with status 503")

    monkeypatch.setattr(webhook, "post", refuse)
    monkeypatch.setattr(time, "sleep", lambda _: None)
    monkeypatch.setattr(epilogue.log, "handlers", [caplog.handler])
    monkeypatch.setattr(epilogue.log, "propagate", False)
    run = new_run("a", notified=False)
    run.webhook_file.write_text("http://127.0.0.1:9/hook")
    epilogue.wind_up(run, OnThisMachine(run))
    assert caplog.messages[:3] == [
        f"the webhook answered with status 503; trying again in {pause} s" for pause in (2, 10, 60)
    ]
    assert "the result was not delivered" in run.read().events[-1].message
    assert follow.has_ended(run.read())
