"""A connection to an sshd that stops answering in the middle of a command."""

import socket
import threading

import paramiko
import pytest

from orchestrator import parallel
from orchestrator.clients.ssh import Connection
from orchestrator.errors import Unreachable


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


@pytest.mark.parametrize("starts", [False, True], ids=["no start", "no status"])
def test_a_command_that_gets_no_answer_ends_at_its_limit(starts):
    near, far = socket.socketpair()
    stuck = Stuck(starts)
    with paramiko.Transport(near) as client, paramiko.Transport(far) as server:
        server.add_server_key(paramiko.ECDSAKey.generate())
        server.start_server(threading.Event(), stuck)
        client.start_client()
        client.auth_none("root")
        try:
            with pytest.raises(Unreachable, match="`true` broke off: no answer within"):
                parallel.within(20, lambda: Connection(client, None).run("true", timeout=0.2))
        finally:
            stuck.released.set()
