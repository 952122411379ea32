"""A message that training went on after is no cause."""

import random
from itertools import pairwise

import pytest

from orchestrator.diagnosis.causes import diagnose, diagnose_text
from tests.diagnosis.test_causes import OOM, STEPS, TIMEOUT, categories, traceback

DIED = "ray.exceptions.ActorDiedError: The actor died unexpectedly before finishing this task.\n"
ONE_STEP = "step:3 - training/global_step:3 - perf/time_per_step:61 - loss:1\n"
BAR = "Epoch 1/5:   1%|  | {}/154 [00:07<20:13,  7.93s/it, loss: 2.66]\r"
NOTICE = "(raylet) A worker died or was killed while executing a task by an unexpected system\n"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (OOM + STEPS + DIED, ["worker-died"]),
        (OOM + BAR.format(1) + BAR.format(2) + DIED, ["worker-died"]),
        (OOM + BAR.format(1) * 2, ["gpu-oom"]),
        (OOM + ONE_STEP + DIED, ["gpu-oom", "worker-died"]),
        (OOM + "Job 'a' succeeded\n", []),
        (OOM + STEPS + OOM + ONE_STEP, ["gpu-oom"]),
        (OOM + STEPS.replace("\n", f"\n{OOM}", 1), ["gpu-oom"]),
        (TIMEOUT + STEPS + traceback("KeyError: 1"), ["unknown"]),
        (traceback("KeyError: 1") + TIMEOUT + STEPS, []),
        (
            "via NET/Socket\nNUMA auto balancing enabled\n" + STEPS,
            ["socket-fallback", "host-tuning-warning"],
        ),
        (STEPS + "Final validation metrics: None\n" + NOTICE, []),
        ("Final validation metrics: None\n" + STEPS + NOTICE, ["worker-died"]),
    ],
    ids=range(12),
)
def test_what_is_left(text, expected):
    assert categories(text) == expected


def test_a_repeat_is_reported_at_its_own_line():
    assert [each.line for each in diagnose_text(OOM + STEPS + OOM)] == [4]


def test_where_blocks_end_changes_nothing():
    chance = random.Random(0)
    pieces = [OOM, TIMEOUT, DIED, traceback("KeyError: 1"), "filler\n" * 1500, *[None] * 3]
    for _ in range(25):
        chosen = enumerate(chance.choices(pieces, k=14))
        data = "".join(piece or f"step:{n} - loss:1\n" for n, piece in chosen).encode()
        edges = sorted({0, *chance.sample(range(len(data)), 3), len(data)})
        assert diagnose(data[a:b] for a, b in pairwise(edges)) == diagnose([data])
