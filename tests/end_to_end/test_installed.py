"""clusterctl as a package, away from the checkout, and `--local` training with real verl."""

import json
import os
import re
import subprocess
import sys
import sysconfig
import venv
from importlib import metadata
from pathlib import Path

import psutil
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.conftest import CHECKOUT
from tests.lab.cluster import wait_for, why_not

pytestmark = pytest.mark.slow
SCRIPT = """\
import clusterctl

job = {"recipe": "lora-qwen35-mi100", "local": True, "name": "adapter"}
plan = clusterctl.plan(**job)
run = clusterctl.submit(**job)
print(clusterctl.__file__, run.status().state)
status = run.wait()
print(status.command == plan.command, status.state, status.checkpoint_step)
first, *_, last = run.metrics(["loss"])
print(last.step, last.metrics["loss"] < first.metrics["loss"])
"""


def install(folder, requirement):
    """The package alone is installed; its dependencies are borrowed, to spare gigabytes."""
    venv.create(folder)
    python = folder / "bin/python"
    pip = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-deps"]
    subprocess.run([*pip, requirement], check=True)
    packages = next(folder.glob("lib/*/site-packages"))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "bin/clusterctl"


@pytest.fixture(scope="module")
def from_wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "build", "--wheel", "--outdir", folder, CHECKOUT]
    subprocess.run(build, check=True, capture_output=True)
    return install(folder / "venv", next(folder.glob("*.whl")))


@pytest.fixture(scope="module")
def from_git(tmp_path_factory):
    if not (CHECKOUT / ".git").exists():
        pytest.skip("this is not a git checkout")
    return install(tmp_path_factory.mktemp("git"), f"git+{CHECKOUT.as_uri()}")


@pytest.mark.parametrize("source", ["from_wheel", "from_git"])
def test_a_dry_run_has_the_recipe_and_the_node_scripts(request, source):
    program = request.getfixturevalue(source)
    plan = json.loads(
        subprocess.check_output([program, "submit", "ppo-gsm8k", "--dry-run", "--json"])
    )
    assert "tasks/clusterctl_node/amd-fleet-rccl/rccl/rank.sh" in plan["files"]
    assert plan["command"][:3] == ["python3", "-m", "verl.trainer.main_ppo"]


def test_the_base_install_has_no_torch():
    needed, pending = set(), [Requirement("clusterctl")]
    while pending:
        wanted = pending.pop()
        for extra in ("", *wanted.extras):
            if (key := (canonicalize_name(wanted.name), extra)) not in needed:
                needed.add(key)
                listed = map(Requirement, metadata.requires(wanted.name) or [])
                pending += [
                    r for r in listed if not r.marker or r.marker.evaluate({"extra": extra})
                ]
    names = {name for name, _ in needed}
    assert {"dstack", "ray", "fastapi"} <= names
    assert not {"torch", "verl", "transformers"} & names


def test_the_demo_learns_with_no_network_and_leaves_nothing_running(from_wheel):
    offline = (
        [] if why_not() else ["unshare", "--net", "sh", "-c", 'ip link set lo up; exec "$@"', "-"]
    )
    command = [*offline, from_wheel, "submit", "ppo-gsm8k", "--local", "--json"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    result = json.loads(done.stdout)
    assert (result["state"], result["step"]) == ("succeeded", 12)
    rewards = result["recent_rewards"]
    assert rewards[0] < 0.45 and rewards[-1] > 0.8, rewards
    summary = subprocess.check_output([from_wheel, "status"], text=True)
    scores = re.search(r"validation: (\S+) at step 0, (\S+) at step 12", summary)
    assert float(scores[1]) < 0.2 and float(scores[2]) > 0.85, summary
    assert "the rollout runs on transformers" in done.stderr
    assert "the problems are generated" in done.stderr
    assert "critic/vf_loss" in Path(result["log"]).read_text()
    assert list(Path(result["checkpoint_dir"]).glob("global_step_12/critic/model_*.pt"))
    home = os.environ["CLUSTERCTL_HOME"]
    left = [
        process.info["cmdline"]
        for process in psutil.process_iter(["cmdline", "environ"])
        if (process.info["environ"] or {}).get("CLUSTERCTL_HOME") == home
    ]
    assert left == []


def test_a_script_plans_a_run_trains_it_locally_and_reads_its_metrics(from_wheel):
    Path("script.py").write_text(SCRIPT)
    python = from_wheel.with_name("python")
    done = subprocess.run([python, "script.py"], capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    module, first_state, *rest = done.stdout.split()
    assert Path(module).is_relative_to(python.parent.parent)
    assert (first_state, rest) == ("preparing", ["True", "succeeded", "20", "20", "True"])


@pytest.mark.thorough
def test_the_manuals_own_csv_and_reward_train_locally_and_resume_after_a_stop(from_wheel):
    manual = (CHECKOUT / "docs/recipes.md").read_text()
    for name, text in re.findall(r"```\w+\n# (\S+)\n(.*?)```", manual, re.DOTALL):
        Path(name).write_text(text)
    # The tiny model starts some answers so, and verl's own reward could not score this.
    Path("capitals.csv").write_text("prompt,answer\n" + "Ada has 2 pens and gets 3 more.,##\n" * 24)

    def clusterctl(*words):
        done = subprocess.run(
            [from_wheel, *words, "--json"], capture_output=True, text=True, timeout=900
        )
        return json.loads(done.stdout)

    longer = ["trainer.save_freq=2", "trainer.total_training_steps=8"]
    clusterctl("submit", "./capitals.yml", "--local", "--detach", *longer)
    wait_for(
        lambda: (now := clusterctl("status"))["checkpoint_step"] or now["ended"], "a save", 600
    )
    assert clusterctl("stop")["state"] == "stopped"
    result = clusterctl("resume")
    assert (result["state"], result["step"], result["attempts"]) == ("succeeded", 8, 2)
    assert max(result["recent_rewards"]) > 0
