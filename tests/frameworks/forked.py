"""Runs programs one after another in forks of one process, so that their imports are paid once."""

import gc
import importlib
import json
import os
import runpy
import subprocess
import sys
import traceback
from pathlib import Path

from orchestrator.render.node_bundle import NODE_PACKAGE, program_files

CHECKOUT = Path(__file__).parent.parent.parent
ENV = {
    **{"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1", "TOKENIZERS_PARALLELISM": "false"},
    **{"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": "", "PYTHONUNBUFFERED": "1"},
    "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
}


class Forks:
    """They run in `folder`, with `program` of `node/` as a task would ship it."""

    def __init__(self, folder, program, imports):
        self.folder = folder
        for name, text in program_files([program, "prepare"]).items():
            (folder / NODE_PACKAGE / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / NODE_PACKAGE / name).write_text(text)
        own = {
            "HOME": str(folder),
            "HF_HOME": f"{folder}/hub",
            "PYTHONPATH": f"{folder}:{CHECKOUT}",
        }
        self._server = subprocess.Popen(
            [sys.executable, __file__, *imports],
            cwd=folder,
            env=os.environ | ENV | own,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.communicate()

    def run(self, command, ranks=({},), expect=0):
        """A command with `-m` or `-c`, once with each of these variables. Gives the output."""
        start = next(place for place, word in enumerate(command) if word in ("-m", "-c"))
        print(json.dumps([command[start:], ranks]), file=self._server.stdin, flush=True)
        statuses = json.loads(self._server.stdout.readline())
        output = (self.folder / "output").read_text()
        assert statuses == [expect] * len(ranks), output[-4000:]
        return output

    def call(self, function, *arguments):
        """The arguments and the result are JSON's values."""
        code = (
            f"import json; from {function.__module__} import {function.__name__} as function\n"
            f"result = json.dumps(function(*{arguments!r}))\n"
            f"print(result, file=open({str(self.folder / 'result')!r}, 'w'), flush=True)"
        )
        self.run(["-c", code])
        return json.loads((self.folder / "result").read_text())


def _run(words, env):
    os.environ.update(env)
    sys.argv = words[1:]
    try:
        if words[0] == "-m":
            runpy.run_module(words[1], run_name="__main__", alter_sys=True)
        else:
            exec(words[1], {"__name__": "__main__"})
    except BaseException as error:
        if not isinstance(error, SystemExit) or error.code:
            traceback.print_exc()
            os._exit(1)
    os._exit(0)


def _serve():
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for module in sys.argv[1:]:
        importlib.import_module(module)
    gc.freeze()  # a collection in a fork would copy every page
    for line in sys.stdin:
        words, ranks = json.loads(line)
        children = []
        with Path("output").open("w") as output:
            for env in ranks:
                children.append(os.fork())
                if children[-1] == 0:
                    os.dup2(output.fileno(), 1)
                    os.dup2(output.fileno(), 2)
                    _run(words, env)
        statuses = [os.waitstatus_to_exitcode(os.waitpid(each, 0)[1]) for each in children]
        print(json.dumps(statuses), file=answers, flush=True)
    os._exit(0)  # unloading torch takes a second


if __name__ == "__main__":
    _serve()
