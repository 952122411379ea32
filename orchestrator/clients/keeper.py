"""A run's checkpoint keeper, by way of `node/checkpoints/main.py` in the first container."""

import json
from dataclasses import asdict, dataclass

import pydantic

from orchestrator.clients.ssh.container import HeadContainer
from orchestrator.node.checkpoints.service import Report, Settings
from orchestrator.render.tasks import KEEPER_SCRIPT


@dataclass(frozen=True)
class KeeperStatus:
    is_running: bool
    report: Report


_STATUS = pydantic.TypeAdapter(KeeperStatus)


class KeeperClient:
    def __init__(self, container: HeadContainer, folder: str) -> None:
        self._container, self._folder = container, folder

    def _ask(self, action: str, text: str = "") -> KeeperStatus:
        answer = self._container.answer("/bin/sh", KEEPER_SCRIPT, action, self._folder, text=text)
        return _STATUS.validate_json(answer.partition(b"\n")[0])

    def start(self, settings: Settings) -> KeeperStatus:
        """Harmless while the keeper of this job runs."""
        return self._ask("start", json.dumps(asdict(settings)))

    def status(self) -> KeeperStatus:
        return self._ask("status")

    def finish(self) -> KeeperStatus:
        """It leaves once it has nothing more to do."""
        return self._ask("finish")

    def stop(self) -> None:
        self._ask("stop")
