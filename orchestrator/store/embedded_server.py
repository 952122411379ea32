"""What is kept about the embedded dstack server."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from orchestrator.models.run_status import ProcessId
from orchestrator.store.home import home, load_record, save_record


class EmbeddedServer(BaseModel):
    version: Literal[1] = 1
    port: int
    token: str = Field(repr=False)
    process: ProcessId | None = None

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"


def server_folder() -> Path:
    return home() / "dstack"


def server_log_file() -> Path:
    return server_folder() / "server.log"


def load_server() -> EmbeddedServer | None:
    return load_record(server_folder() / "server.json", EmbeddedServer)


def save_server(server: EmbeddedServer) -> None:
    save_record(server_folder() / "server.json", server)
