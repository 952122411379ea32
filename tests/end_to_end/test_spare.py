"""Real verl on two of three hosts, each with its own disk, loses its driver's host for good."""

import contextlib
import re

import pytest

from tests.end_to_end.conftest import open_lab
from tests.lab.cluster import cpu_arguments, machines

pytestmark = [pytest.mark.slow, pytest.mark.thorough]


def test_verl_goes_on_with_a_spare_from_a_mirrored_checkpoint():
    words = ["ppo-gsm8k", "--name=verl", "--nodes=2", "--model=tiny-model", "--data=problems.jsonl"]
    words += [*cpu_arguments("ppo-gsm8k", hosts=2), "trainer.total_training_steps=4"]
    with open_lab(machines(3, gpus=1)) as lab, contextlib.ExitStack() as cut:
        inputs = lab.start_making_inputs()
        lab.start_dstack_server()
        lab.clusterctl("fleet", "up", *lab.machines)
        assert inputs.wait() == 0
        # The first host also has Ray's head, the job's log and the keeper.
        with lab.fault(None, "driver", lab.addresses["gpu-1"]), lab.fault(None, "pause", 3):
            lab.clusterctl("submit", *words, "trainer.save_freq=2", "--detach")
            lab.wait_until("verl", seconds=600, step=2, mirrored_step=2)
            assert lab.writers("gpu-2", "verl/global_step_2")["data.pt"] == ["gpu-1"]
            cut.enter_context(lab.cut_off("gpu-1"))
            lab.wait_until("verl", state="recovering")
        result = lab.clusterctl("status", "verl", "--follow", "--json").json
        assert [result[key] for key in ("state", "step", "attempts")] == ["succeeded", 4, 2]
        assert result["hosts"] == ["gpu-2", "gpu-3"]
        _, _, second = lab.clusterctl("logs", "verl").out.partition("---- clusterctl: attempt 2")
        assert re.findall(r" step:(\d) - .*actor/grad_norm", second) == ["3", "4"]
        assert "No dataloader state" not in second
        shards = [f"actor/model_world_size_2_rank_{rank}.pt" for rank in (0, 1)]
        for host in result["hosts"]:
            assert lab.held(host, "verl/global_step_4", "actor/model_*") == shards
