"""The keeper as a task ships it, with nothing but the standard library."""

import ast
import json
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import pytest

from orchestrator.node.checkpoints.service import Settings
from orchestrator.node.remote_call import ANSWER_MARKER
from orchestrator.render.node_bundle import program_files
from orchestrator.render.tasks import JOB_PROGRAMS
from tests.conftest import CHECKOUT
from tests.lab.cluster import wait_for
from tests.lab.sysfs import write

NODE = CHECKOUT / "orchestrator/node"
OWN_FILES = {
    str(path.relative_to(NODE))
    for folder in ("checkpoints", "trainers")
    for path in (NODE / folder).iterdir()
    if path.is_file()
}
ZIP = "PK\x05\x06" + 18 * "\0"


@pytest.mark.parametrize("recipe", ["ppo-gsm8k", "lora-qwen35-mi100"])
def test_both_kinds_of_task_ship_all_of_it(cli, recipe):
    files = cli("submit", recipe, "--dry-run", "--json").json["files"]
    shipped = {path.split("/", 3)[3] for path in files if path.startswith("tasks/clusterctl_node/")}
    assert "checkpoints/keeper.sh" in OWN_FILES <= shipped


def test_it_is_written_in_python_3_8():
    for name in OWN_FILES:
        if name.endswith(".py"):
            ast.parse((NODE / name).read_text(), name, feature_version=(3, 8))


@pytest.fixture
def keeper():
    """Runs an action for the folder `run`, and gives the keeper's status."""
    for name, text in program_files(JOB_PROGRAMS).items():
        write(Path("clusterctl_node", name), text)
    container = Path("clusterctl_node/container.py")
    container.write_text(container.read_text().replace("/run/clusterctl", f"{Path.cwd()}/state"))

    def ask(action, job_id=None):
        settings = Settings(job_id, "job.log", "run", "verl", {"only": ""}, keep=1, mirror=False)
        command = [sys.executable, "-S", "-m", "clusterctl_node.checkpoints.main", action, "run"]
        said = subprocess.check_output(command, input=json.dumps(asdict(settings)), text=True)
        return json.loads(said.partition(ANSWER_MARKER)[2])

    yield ask
    assert not ask("stop")["is_running"]


@pytest.mark.slow
def test_one_keeper_runs_for_each_job_and_prunes_until_it_is_told_to_finish(keeper):
    def pid():
        return next(Path("state").rglob("pid")).read_text()

    assert not keeper("status")["is_running"]
    assert keeper("start", "first")["is_running"]
    first = pid()
    keeper("start", "first")
    assert pid() == first
    keeper("start", "second")
    assert pid() != first
    for step in (1, 2):
        for file in ("actor/model_world_size_1_rank_0.pt", "data.pt"):
            (path := Path(f"run/global_step_{step}", file)).parent.mkdir(
                parents=True, exist_ok=True
            )
            path.write_text(ZIP)
    wait_for(lambda: not Path("run/global_step_1").exists(), "the pruning")
    wait_for(lambda: not keeper("finish")["is_running"], "the keeper's end")
    assert keeper("status")["report"]["problem"] is None
    assert Path("run/global_step_2/data.pt").exists()
