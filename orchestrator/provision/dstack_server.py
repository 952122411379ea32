"""Reaches a fleet's dstack server, and starts and stops the embedded one."""

import os
import secrets
from collections.abc import Mapping
from typing import TYPE_CHECKING

import psutil

from orchestrator.clients import processes
from orchestrator.clients.dstack import servers
from orchestrator.clients.dstack.servers import EMBEDDED_PROJECT, Credentials
from orchestrator.errors import BadInput, Failed, Unreachable
from orchestrator.models.cluster import Server
from orchestrator.store.embedded_server import (
    EmbeddedServer,
    load_server,
    save_server,
    server_folder,
    server_log_file,
)
from orchestrator.store.home import locked
from orchestrator.util.polling import Wait
from orchestrator.util.text import last_lines, read_text

if TYPE_CHECKING:
    from orchestrator.clients.dstack.api import Dstack

_DSTACK_USUAL_PORT = 3000


def choose_server() -> Server:
    """The user's own server where they have one configured."""
    configured = servers.configured_servers()
    found = configured[0] if configured else _ensure_embedded()
    return Server(embedded=not configured, url=found.url, project=found.project)


def will_embed() -> bool:
    return not servers.configured_servers()


def embedded_environment() -> Mapping[str, str]:
    """That of the embedded server, or the one that it would be started with."""
    server = load_server()
    if server and server.process and processes.is_alive(server.process):
        return psutil.Process(server.process.pid).environ()
    return os.environ


def credentials_for(server: Server) -> Credentials:
    if server.embedded:
        return _ensure_embedded()
    for found in servers.configured_servers():
        if (found.url, found.project) == (server.url, server.project):
            return found
    raise BadInput(
        f"this fleet is in the dstack project {server.project} at {server.url}, "
        "for which there is no token in ~/.dstack/config.yml",
        f"dstack project add --name {server.project} --url {server.url} --token TOKEN",
    )


def connect(server: Server) -> "Dstack":
    credentials = credentials_for(server)
    # Spares the wait for a request's own, far longer limit.
    over_tcp = credentials.url.startswith(("http://", "https://"))
    if over_tcp and not servers.answers(credentials.url, seconds=10):
        raise Unreachable(
            f"cannot reach the dstack server at {credentials.url}",
            "start it; with no project in ~/.dstack/config.yml, clusterctl runs its own",
        )
    from orchestrator.clients.dstack.api import Dstack

    return Dstack(credentials)


def _ensure_embedded() -> Credentials:
    # Only a start needs the lock, and a command that waited for it would say so.
    running = load_server()
    if running and processes.is_alive(running.process) and servers.answers(running.url):
        return Credentials(running.url, EMBEDDED_PROJECT, running.token, embedded=True)
    with locked(server_folder() / "server", "the embedded dstack server to start"):
        server = load_server()
        if server is None or not processes.is_alive(server.process):
            # It stays off dstack's usual port, which the user may want for a server of their own.
            port = processes.free_port(server.port if server else _DSTACK_USUAL_PORT + 100)
            server = EmbeddedServer(
                port=port, token=server.token if server else secrets.token_hex()
            )
            save_server(server)  # the token first: the database keeps the one that it is made with
            pid = servers.start_embedded(server_folder(), port, server.token, server_log_file())
            server.process = processes.identify(pid)
            save_server(server)
        for wait in Wait(180):
            if servers.answers(server.url):
                return Credentials(server.url, EMBEDDED_PROJECT, server.token, embedded=True)
            if not processes.is_alive(server.process):
                break
            wait.report(f"starting an embedded dstack server at {server.url}")
    ending = last_lines(read_text(server_log_file()))
    raise Failed(
        f"the embedded dstack server did not start:{ending}", f"see {server_log_file()}", log=ending
    )


def stop_embedded() -> None:
    with locked(server_folder() / "server"):
        server = load_server()
        if server and server.process and processes.is_alive(server.process):
            processes.end_tree(server.process.pid)
