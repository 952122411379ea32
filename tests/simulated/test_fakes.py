"""The fakes themselves. `end_to_end/test_contracts.py` runs the same contracts on the real ones."""

import inspect

import pytest

from orchestrator.clients.dstack.api import Dstack
from tests.fake.clock import Clock
from tests.fake.contracts import CONTRACTS
from tests.fake.dstack_server import FakeDstack


@pytest.mark.parametrize("name", CONTRACTS)
def test_the_fakes_keep_the_contract(world, name):
    world.script.pause_at = 1
    world.finish(world.control.start(["clusterctl"], CONTRACTS[name]), expect=None)


def test_the_fake_has_the_real_clients_methods_and_no_others():
    def methods(client):
        return {
            name: list(inspect.signature(value).parameters) if callable(value) else "property"
            for name, value in vars(client).items()
            if not name.startswith("_")
        }

    assert methods(FakeDstack) == methods(Dstack)


def test_threads_wake_in_the_order_of_their_deadlines_and_end_with_their_process(tmp_path):
    clock, woken = Clock(), []

    def sleep(seconds):
        clock.sleep(seconds)
        woken.append(clock.now)

    def main():
        for seconds in (3000, 10, 200):
            clock.start_thread(lambda seconds=seconds: sleep(seconds))
        sleep(1000)

    clock.start_process([], main, tmp_path)
    clock.sleep(5000)
    assert (woken, clock.errors) == ([10, 200, 1000], [])


def test_a_wait_without_an_end_fails_the_test():
    with pytest.raises(TimeoutError):
        Clock().wait(lambda: False)
