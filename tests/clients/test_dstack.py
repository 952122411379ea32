"""dstack's own client against a server that is too slow, or has much to say."""

import socket
from types import SimpleNamespace

import pytest

from orchestrator.clients.dstack import api
from orchestrator.clients.dstack.servers import Credentials
from orchestrator.errors import Unreachable


def test_a_server_that_never_answers_ends_the_wait(monkeypatch):
    monkeypatch.setattr(api, "_REQUEST_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(Unreachable):
            api.Dstack(Credentials(url, "main", "token")).task("any")


def test_active_tasks_are_read_past_the_first_page(monkeypatch):
    runs = [SimpleNamespace(id=n, submitted_at=-n, fleet_name=f"fleet-{n % 2}") for n in range(250)]

    def page(_self, *_, limit=100, prev_submitted_at=1, **__):
        return [run for run in runs if run.submitted_at < prev_submitted_at][:limit]

    monkeypatch.setattr("dstack.api.server._runs.RunsAPIClient.list", page)
    monkeypatch.setattr(api, "_task_state", lambda run: run)
    client = api.Dstack(Credentials("http://127.0.0.1:9", "main", "token"))
    assert client.active_tasks("fleet-1") == runs[1::2]


@pytest.mark.parametrize(("status", "said"), [(-1, "ended by a signal"), (3, "exit status 3")])
def test_a_jobs_end_is_put_into_words(status, said):
    assert api._problem(SimpleNamespace(exit_status=status)) == said
