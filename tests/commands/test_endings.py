"""Commands that end a run or a fleet leave no supervisor behind."""

import logging
import subprocess
import sys
import threading
import time

import pytest

from orchestrator.clients import webhook
from orchestrator.clients.processes import identify, is_alive
from orchestrator.commands import follow
from orchestrator.errors import Unreachable
from orchestrator.models.run_status import Attempt, now
from orchestrator.runs import supervisor_process
from orchestrator.supervisor import cleanup
from orchestrator.supervisor.local_backend import LocalBackend
from tests.builders import new_run


@pytest.fixture
def supervisor():
    """A process that stays until its input is closed."""
    with subprocess.Popen([sys.executable, "-c", "open(0).read()"], stdin=subprocess.PIPE) as held:
        yield held


@pytest.fixture
def said(monkeypatch, caplog):
    """The package's log, the same whether or not a command has set it up in this process."""
    log = logging.getLogger("orchestrator")
    monkeypatch.setattr(log, "handlers", [caplog.handler])
    monkeypatch.setattr(log, "propagate", False)
    caplog.set_level(logging.INFO, log.name)
    return caplog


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
    trained = {"ended": now(), "history": [Attempt(job_id="a", command=[], hosts=[], log_offset=0)]}
    trained["cluster_id"] = "its task"
    run = new_run("a", fleet="f", released=False, supervisor=identify(supervisor.pid), **trained)
    assert follow.has_ended(run.read())


def test_the_wait_for_a_webhook_is_explained(monkeypatch, said):
    def refuse(*_):
        raise Unreachable("the webhook answered with status 503")

    monkeypatch.setattr(webhook, "post", refuse)
    monkeypatch.setattr(time, "sleep", lambda _: None)
    run = new_run("a", notified=False)
    run.webhook_file.write_text("http://127.0.0.1:9/hook")
    cleanup.clean_up(run, LocalBackend(run))
    assert said.messages[:3] == [
        f"the webhook answered with status 503; trying again in {pause} s" for pause in (2, 10, 60)
    ]
    assert "the result was not delivered" in run.read().status.events[-1].message
    assert follow.has_ended(run.read())


def test_a_fleets_supervisors_are_waited_for(supervisor):
    run = new_run("a", fleet="amd-fleet", supervisor=identify(supervisor.pid))
    threading.Timer(0.3, supervisor.stdin.close).start()
    supervisor_process.wait_for_exit("amd-fleet")
    assert not is_alive(run.read().status.supervisor)


def test_a_supervisor_that_stays_is_named_and_those_of_other_fleets_are_not(
    supervisor, monkeypatch, said
):
    monkeypatch.setattr(supervisor_process, "_LEAVING_SECONDS", 0)
    for name, fleet in (("a", "amd-fleet"), ("b", "other"), ("c", None)):
        new_run(name, fleet=fleet, supervisor=identify(supervisor.pid))
    supervisor_process.wait_for_exit("amd-fleet")
    progress, warning = said.messages
    assert progress == "waiting for the supervisor of a to leave"
    assert warning.startswith("the supervisor of a has not left yet")
