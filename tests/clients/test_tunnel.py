"""The port forward, with plain sockets in place of SSH's channels."""

import socket
import threading

import paramiko
import pytest

from orchestrator.clients.jobs.ray import RayJobs
from orchestrator.clients.processes import free_port
from orchestrator.clients.ssh import tunnel
from orchestrator.errors import NotListening, Unreachable


class Link:
    def __init__(self, is_listening=True):
        self.is_listening, self.is_dead, self.closed = is_listening, False, threading.Event()

    def forward(self, host, port):
        assert (host, port) == ("127.0.0.1", 8265)
        if not self.is_listening:
            raise paramiko.ChannelException(2, "Connect failed")
        near, far = socket.socketpair()
        threading.Thread(target=self._answer, args=(far,), daemon=True).start()
        return near

    def _answer(self, far):
        with far, far.makefile("rb") as request:
            far.sendall(request.read()[::-1])

    def require_answer(self):
        if self.is_dead:
            raise Unreachable("the connection closed")

    def close(self):
        self.closed.set()


def test_clients_at_once_get_all_of_their_own_answers():
    port, requests = free_port(), [bytes(range(256)) * 4000, b"short"]
    with tunnel.forward_port(Link(), 8265, port):
        clients = [socket.create_connection(("127.0.0.1", port)) for _ in requests]
        for client, request in reversed(list(zip(clients, requests, strict=True))):
            client.sendall(request)
            client.shutdown(socket.SHUT_WR)
            with client, client.makefile("rb") as answer:
                assert answer.read() == request[::-1]
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))


def test_a_closed_far_port_reads_as_a_ray_that_is_gone():
    port = free_port()
    with tunnel.forward_port(Link(is_listening=False), 8265, port), pytest.raises(NotListening):
        RayJobs(port, "token").nodes()


def test_a_dead_link_does_not_read_as_a_ray_that_is_gone(monkeypatch):
    monkeypatch.setattr(tunnel, "_KEEPALIVE_SECONDS", 0.01)
    port, link = free_port(), Link()
    with tunnel.forward_port(link, 8265, port):
        link.is_dead = True
        assert link.closed.wait(60)
        with pytest.raises(Unreachable) as refusal:
            RayJobs(port, "token").nodes()
    assert not isinstance(refusal.value, NotListening)
