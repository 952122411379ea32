import copy

import pytest

from orchestrator.hosts.checks import examine
from orchestrator.node.host.runtime import RuntimeFacts
from orchestrator.provision.inspection import read_sysroot
from tests.lab.sysfs import broadcom_host, build_sysroot


class Sysroot:
    """A healthy host of four GPUs. Building one takes longer than undoing a test's changes."""

    def __init__(self, root):
        self.root, self._before = root, {}

    def put(self, path, content):
        """None removes the file."""
        file = self.root / path
        self._before.setdefault(file, file.read_bytes() if file.exists() else None)
        self._set(file, content.encode() if isinstance(content, str) else content)

    def host(self):
        return read_sysroot(self.root)

    def undo(self):
        for file, content in self._before.items():
            self._set(file, content)

    @staticmethod
    def _set(file, content):
        file.unlink(missing_ok=True)
        if content is not None:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
            return
        for folder in file.parents:
            if not folder.exists() or any(folder.iterdir()):
                break
            folder.rmdir()


@pytest.fixture(scope="session")
def _healthy_root(tmp_path_factory):
    return build_sysroot(tmp_path_factory.mktemp("sysroot"), broadcom_host(gpus=4))


@pytest.fixture(scope="session")
def _healthy_host(tmp_path_factory):
    return read_sysroot(build_sysroot(tmp_path_factory.mktemp("host"), broadcom_host(gpus=4)))


@pytest.fixture
def sysroot(_healthy_root):
    changed = Sysroot(_healthy_root)
    yield changed
    changed.undo()


@pytest.fixture
def new_host(_healthy_host):
    """The same host in memory. Its facts can be changed until its fabric is first asked for."""
    return lambda name="gpu-1": copy.deepcopy(_healthy_host).model_copy(update={"name": name})


def running(**fields):
    return RuntimeFacts("", "", has_curl=True, disks={}, began=0, ended=0, **fields)


def known(*hosts, env=None):
    """The findings of all hosts, without those that are unknown."""
    return [each for own in examine(hosts, env or {}).values() for each in own if not each.unknown]


def kinds(findings):
    return [(each.check, each.severity) for each in findings]
