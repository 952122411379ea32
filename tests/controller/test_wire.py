"""What passes between a command and its controller."""

import io
import os
import pickle
from pathlib import Path

import pytest

from orchestrator.controller import wire
from orchestrator.provision.takeover import JobIsRunning
from tests.builders import fleet_of, new_run


def answered(value):
    return wire.read_answer(io.BytesIO(wire.pack(value)))


def test_records_arrive_whole():
    fleet = fleet_of(2)
    assert fleet.hosts[0].fabric.rails
    sent = [fleet, new_run("a").read(), Path("/a b/ü"), {"loss": float("inf")}]
    assert answered(sent) == sent


def test_an_error_keeps_its_kind_its_fix_and_its_exit_status():
    error = answered(JobIsRunning("a job runs", "wait", "the job", ["gpu-1"]))
    assert (type(error), error.exit_status) == (JobIsRunning, 2)
    assert (str(error), error.hint, error.hosts) == ("a job runs", "wait", ["gpu-1"])


@pytest.mark.parametrize("callable_", [os.getpid, wire.pack, io.FileIO, getattr])
def test_an_answer_cannot_name_anything_but_a_record(callable_):
    with pytest.raises(pickle.UnpicklingError):
        answered(callable_)


def test_half_a_message_is_the_end_of_the_session():
    data = wire.pack("text")
    for size in range(len(data)):
        with pytest.raises(EOFError):
            wire.read_answer(io.BytesIO(data[:size]))
