"""Real dstack and Ray keep the contracts that their fakes are held to."""

import sys

import pytest

from tests.conftest import CHECKOUT
from tests.end_to_end.conftest import open_lab
from tests.fake.contracts import CONTRACTS
from tests.lab.cluster import machines

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def lab():
    with open_lab(machines(2, gpus=1)) as lab:
        lab.start_dstack_server()
        lab.clusterctl("fleet", "up", *lab.machines)
        yield lab


@pytest.mark.parametrize("name", CONTRACTS)
def test_the_real_ones_keep_the_contract(lab, name):
    env = {"PYTHONPATH": str(CHECKOUT)}
    done = lab.run(sys.executable, "-m", "tests.fake.contracts", name, env=env)
    assert done.returncode == 0, done.stderr
