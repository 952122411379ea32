"""The words that verl's example scripts give to `main_ppo`.

Such scripts download, delete and kill by name. So each runs with no network, in its own process
namespace, and in a root folder whose only programs are bash and a few small tools.
"""

import re
import shutil
import subprocess
from pathlib import Path

HOME = "/home/user"
TOP = f"{HOME}/verl"
_TOOLS = ("bash", "basename", "cat", "date", "dirname", "mkdir", "tr")
_UNSHARE = ("unshare", "--map-root-user", "--net", "--pid", "--mount", "--ipc", "--kill-child")
# Beside the shell's own, those that scripts leave to their user.
_VARIABLES = {
    **{"PATH": "/bin", "HOME": HOME, "USER": "user", "BASH_ENV": "/prelude"},
    **{
        "HDFS_ROOT": "/data",
        "DATA_ROOT": "/data",
        "RAY_DATA_HOME": f"{HOME}/ray",
        "LORA_ADAPTER_PATH": "/data/adapter",
    },
    **{"SLURM_JOB_NUM_NODES": "1", "INFER_BACKEND": "vllm"},
}
_PRELUDE = r"""
# Any other program does nothing, unless it is asked to start verl, as `python3` and `ray` are.
command_not_found_handle() {
    [[ $* == *"import torch_npu"* ]] && return 1
    while (( $# )) && [[ $1 != verl.trainer.main_ppo ]]; do shift; done
    if (( $# )) && [[ ! -e /words ]]; then printf '%s\0' "$@" > /words; fi
    return 0
}
source() { if [[ -f $1 ]]; then builtin source "$@"; fi; }
ulimit() { :; }
# `tee` does nothing either, and its closed pipe must not end the script.
trap '' PIPE
"""


def can_isolate():
    found = shutil.which("unshare")
    return bool(found) and not subprocess.run([*_UNSHARE, "true"], capture_output=True).returncode


def _make_root(root, checkout):
    for folder in ("bin", "dev", "tmp", f"{TOP[1:]}/logs"):
        (root / folder).mkdir(parents=True)
    for program in map(shutil.which, _TOOLS):
        shutil.copy(program, root / "bin")
        libraries = subprocess.run(["ldd", program], capture_output=True, text=True).stdout
        for library in re.findall(r"(/\S+) \(0x", libraries):
            (root / library[1:]).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(library, root / library[1:])
    shutil.copytree(Path(checkout, "examples"), root / TOP[1:] / "examples")
    (root / "prelude").write_text(_PRELUDE)


def _expand(root, checkout, script):
    record = root / "words"
    record.unlink(missing_ok=True)
    unshare = [shutil.which(_UNSHARE[0]), *_UNSHARE[1:], f"--root={root}", f"--wd={TOP}"]
    subprocess.run(
        [*unshare, "/bin/bash", script],
        env=_VARIABLES,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=60,
    )
    if not record.exists():
        return None
    words = record.read_text().split("\0")[1:-1]
    # Its configuration is on the user's machine.
    return [re.sub(rf"^(--config-\w+=){TOP}/", rf"\1{checkout}/", word) for word in words]


def expand_all(checkout, root):
    """By script. None for one that stops before it starts verl, as for want of a variable."""
    _make_root(root, checkout)
    scripts = [
        str(file.relative_to(checkout))
        for file in sorted(Path(checkout, "examples").rglob("*.sh"))
        if re.search(r"verl\.trainer\.main_ppo\b", file.read_text())
    ]
    return {script: _expand(root, checkout, script) for script in scripts}
