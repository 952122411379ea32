"""What a container's first process passes on to Ray and the trainer."""

import os
import resource
import subprocess
import sys
from pathlib import Path

import yaml

import orchestrator

CHILD_OF_A_NODE = """
import resource, subprocess
from orchestrator.node import startup

resource.setrlimit(resource.RLIMIT_NOFILE, (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
startup.apply_fabric = lambda: ("lo", "127.0.0.0/8")
startup.enter()
subprocess.run(["sh", "-c", "ulimit -Sn"])
"""


def test_what_a_node_starts_has_the_hard_limit_on_open_files():
    node = {"DSTACK_NODE_RANK": "0", "DSTACK_NODES_IPS": "127.0.0.1", "DSTACK_GPUS_PER_NODE": "0"}
    shown = subprocess.check_output(
        [sys.executable, "-c", CHILD_OF_A_NODE],
        env=os.environ | node,
        cwd=Path(orchestrator.__file__).parent.parent,
    )
    assert int(shown) == resource.getrlimit(resource.RLIMIT_NOFILE)[1]


def test_ray_is_told_to_end_the_children_of_a_worker_that_dies(cli):
    files = cli("submit", "ppo-gsm8k", "--dry-run", "--json").json["files"]
    (task,) = (text for name, text in files.items() if name.endswith("-ray.dstack.yml"))
    assert yaml.safe_load(task)["env"]["RAY_process_group_cleanup_enabled"] == "true"
