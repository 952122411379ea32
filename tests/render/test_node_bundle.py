"""Which of `node/` each task ships."""

import ast
import io
import subprocess
import sys
import tarfile
from importlib.util import resolve_name
from pathlib import Path

import pytest
from dstack._internal.utils.files import create_file_archive

from orchestrator.render.node_bundle import program_files
from orchestrator.store.generated import write_generated

PROGRAMS = ["cpu", "image_check", "lora", "prepare", "ray", "rccl", "spmd"]


def shipped(cli, task, *words):
    """The folders that the task has code from."""
    files = cli(*words, "--dry-run", "--json").json["files"]
    own = Path("tasks/clusterctl_node", task)
    return {Path(p).parent.name for p in files if Path(p).parent.parent == own}


def test_each_task_ships_only_the_programs_that_it_may_run(cli):
    lora, ppo = ["submit", "lora-qwen35-mi100"], ["submit", "ppo-gsm8k"]
    for_any_job = {"checkpoints", "host", "image_check", "prepare", "ray", "rccl", "trainers"}
    assert shipped(cli, "amd-fleet-rccl", *lora) == {"host", "rccl"}
    assert shipped(cli, "amd-fleet-job", *lora) == for_any_job | {"spmd", "lora"}
    assert shipped(cli, "amd-fleet-ray", *ppo) == for_any_job
    on_cpu = "--env=VERL_USE_EXTERNAL_MODULES=clusterctl_node.verl_cpu"
    assert shipped(cli, "amd-fleet-ray", *ppo, on_cpu) == for_any_job | {"cpu"}


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_program_comes_with_all_that_it_imports(program):
    files = program_files([program])
    for path in (each for each in files if each.endswith(".py")):
        package = ".".join(("node", *Path(path).parent.parts))
        for found in ast.walk(ast.parse(files[path])):
            if isinstance(found, ast.ImportFrom) and found.level:
                base = resolve_name("." * found.level + (found.module or ""), package)
                for name in found.names:
                    module = Path(*base.split(".")[1:])
                    assert {f"{module}.py", f"{module / name.name}.py"} & files.keys(), path


@pytest.mark.parametrize("module", ["prepare", "verl_prepare", "image_check"])
def test_the_names_in_stored_commands_still_run(module):
    files = program_files(["prepare", "image_check"])
    write_generated({f"clusterctl_node/{name}": files[name] for name in files}, force=False)
    command = [sys.executable, "-I", "-c", "import runpy, sys; sys.path.append('.'); "]
    command[-1] += f"runpy.run_module('clusterctl_node.{module}', run_name='__main__')"
    done = subprocess.run([*command, "--help"], capture_output=True, text=True)
    assert (done.returncode, done.stdout[:6]) == (0, "usage:"), done.stderr


def test_a_gitignore_further_up_keeps_nothing_from_the_upload():
    Path(".git").mkdir()
    Path(".gitignore").write_text("tasks/\nlora/\n*.sh\n")
    files = program_files(["lora", "spmd"])
    write_generated({f"tasks/own/{name}": files[name] for name in files}, force=False)
    create_file_archive(Path("tasks/own").absolute(), archive := io.BytesIO())
    archive.seek(0)
    with tarfile.open(fileobj=archive) as tar:
        assert {f"own/{name}" for name in files} <= set(tar.getnames())
