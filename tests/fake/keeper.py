"""The real keeper's decisions, with its processes and SSH replaced by the fake hosts."""

import dataclasses
import io
import json

from orchestrator.node.checkpoints import transfer
from orchestrator.node.checkpoints.keeper import KeeperError
from orchestrator.node.checkpoints.service import Report, Service, Settings


class Keepers:
    """Those of one container, by the folder of their run."""

    def __init__(self, container):
        self._container, self.by_folder = container, {}

    def execute(self, action, folder, stdin):
        keeper = self.by_folder.get(folder)
        if action == "start":
            settings = Settings(**json.loads(stdin))
            if not (keeper and keeper.is_running and keeper.settings.job_id == settings.job_id):
                if keeper:
                    keeper.stop()
                keeper = self.by_folder[folder] = KeeperProcess(self._container, settings)
        elif keeper and action == "stop":
            keeper.stop()
        elif keeper and action == "finish":
            keeper.finishing = True
        report = dataclasses.asdict(keeper.last_report if keeper else Report())
        return {"is_running": bool(keeper and keeper.is_running), "report": report}

    def stop_all(self):
        for keeper in self.by_folder.values():
            keeper.stop()


class KeeperProcess:
    def __init__(self, container, settings):
        self._container, self._world, self.settings = container, container.host.world, settings
        self.disks, self.hosts = self, list(settings.hosts)
        self.last_report, self.finishing, self._offset = Report(), False, 0
        self._process = self._world.clock.start_process(
            ["keeper"], lambda: Service(settings, self).run(), self._world.folder
        )

    @property
    def is_running(self):
        return self._process.alive

    def stop(self):
        self._process.alive = False

    def _reach(self, name):
        """Only the containers of this same task let it in."""
        head, host = self._container.host, self._world.host_at(self.settings.hosts[name])
        is_up = any(each.host is host for each in self._container.run.containers if each.is_up)
        if host is not head and (head.cut_off or host.cut_off or not is_up):
            self.sleep(10)
            raise KeeperError(f"{name}: ssh: connect to host {host.address} port 10022: timed out")
        return host

    def call(self, function, arguments):
        answers = {}
        for name, own in arguments.items():
            try:
                answers[name] = self._reach(name).on_disk(function, self.settings.folder, *own)
            except OSError as error:
                raise KeeperError(f"{name}: {error}") from error
        return answers

    def copy(self, copies):
        self._world.copies_under_way += 1
        try:
            self._copy(copies)
        finally:
            self._world.copies_under_way -= 1

    def _copy(self, copies):
        folder, script = self.settings.folder, self._world.script
        for copy in copies:
            for file in copy.files:
                self.sleep(script.copy_seconds / len(copies) / len(copy.files))
                self._world.clock.wait(lambda: not script.copies_stall)
                source, target, stream = *map(self._reach, (copy.source, copy.target)), io.BytesIO()
                try:
                    source.on_disk(transfer.send, folder, [file], stream)
                    stream.seek(0)
                    target.on_disk(transfer.receive, folder, copy.folder, stream)
                except OSError as error:
                    raise KeeperError(f"{copy.source}: {error}") from error

    def new_lines(self):
        text = self._container.file(self.settings.log_file)[self._offset :]
        self._offset += len(text)
        return text.decode(errors="replace").splitlines()

    def changes(self):
        return self._container.host.writes

    def is_finishing(self):
        return self.finishing

    def report(self, report):
        self.last_report = dataclasses.replace(report)

    def sleep(self, seconds):
        self._world.clock.sleep(seconds)
