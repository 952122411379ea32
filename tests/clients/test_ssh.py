"""A connection to an sshd that stops answering in the middle of a command."""

import contextlib
import socket
import threading

import paramiko
import pytest

from orchestrator.clients.ssh.connection import Connection
from orchestrator.errors import Unreachable
from orchestrator.util import parallel


class Stuck(paramiko.ServerInterface):
    def __init__(self, starts):
        self.starts, self.released, self.channels = starts, threading.Event(), []

    def check_auth_none(self, username):
        return paramiko.common.AUTH_SUCCESSFUL

    def check_channel_request(self, kind, chanid):
        return paramiko.common.OPEN_SUCCEEDED

    def check_channel_exec_request(self, channel, command):
        self.channels.append(channel)
        if self.starts:
            channel.shutdown_write()
        else:
            self.released.wait()
        return True


@contextlib.contextmanager
def client_of(stuck):
    near, far = socket.socketpair()
    with paramiko.Transport(near) as client, paramiko.Transport(far) as server:
        server.add_server_key(paramiko.ECDSAKey.generate())
        server.start_server(threading.Event(), stuck)
        client.start_client()
        client.auth_none("root")
        try:
            yield client
        finally:
            stuck.released.set()


def run_to_its_limit(client):
    with pytest.raises(Unreachable, match="`true` broke off: no answer within"):
        parallel.within(20, lambda: Connection(client, None).run("true", timeout=0.2))


@pytest.mark.parametrize("starts", [False, True], ids=["no start", "no status"])
def test_a_command_that_gets_no_answer_ends_at_its_limit(starts):
    with client_of(Stuck(starts)) as client:
        run_to_its_limit(client)


def test_a_connection_that_is_lost_at_the_limit_prints_no_traceback(monkeypatch):
    uncaught, closers, closing = [], [], threading.Event()
    close = paramiko.Channel.close

    def close_on_a_lost_connection(channel):
        is_timer = isinstance(threading.current_thread(), threading.Timer)
        if is_timer:
            closers.append(threading.current_thread())
            closing.set()
        close(channel)
        if is_timer:
            raise EOFError

    monkeypatch.setattr(threading, "excepthook", uncaught.append)
    monkeypatch.setattr(paramiko.Channel, "close", close_on_a_lost_connection)
    with client_of(Stuck(starts=False)) as client:
        run_to_its_limit(client)
        assert closing.wait(20)
        closers[0].join()
    assert uncaught == []
