"""The release's own code, from this repository's history, on the test cluster."""

import contextlib
import subprocess
import sys
from unittest import mock

from tests.conftest import CHECKOUT, Result
from tests.end_to_end.conftest import open_lab
from tests.lab import registry
from tests.lab.cluster import machines
from tests.released import RELEASE


@contextlib.contextmanager
def lab_and_release():
    # The release cannot reach its other nodes from an image that sets a port for every host.
    plain_images = mock.patch.dict(registry.FILES, {"root/.ssh/config": ""})
    with plain_images, open_lab(machines(2, gpus=1)) as lab:
        yield lab, Release(lab)


def unpack_release(folder):
    """Returns the variables with which `python -m orchestrator` is the release."""
    folder.mkdir()
    archive = subprocess.check_output(["git", "-C", CHECKOUT, "archive", RELEASE])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return {"PYTHONPATH": str(folder)}


class Release:
    def __init__(self, lab):
        self._lab, folder = lab, lab.folder / "release"
        self.env = unpack_release(folder)
        # Its tasks ask for dstack's default of 100 GB.
        for host in lab.machines:
            assert lab.ssh(host, "mount -o remount,size=400g /var/lib/docker").returncode == 0

    def python(self, *argv, expect=0):
        done = self._lab.run(sys.executable, *argv, env=self.env)
        assert done.returncode == expect, f"{argv}\n{done.stdout}\n{done.stderr}"
        return Result(done.returncode, done.stdout, done.stderr)

    def clusterctl(self, *argv, expect=0):
        return self.python("-m", "orchestrator", *argv, expect=expect)
