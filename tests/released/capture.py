"""Runs the release on the test cluster, and keeps what it printed and stored. Needs root."""

import json
import shutil
import sys
from pathlib import Path

from tests.conftest import CHECKOUT
from tests.lab.sysfs import write
from tests.released import CAPTURED, ROOT, script
from tests.released.on_the_lab import lab_and_release

# The rest is dstack's own database and log, locks, and copies of the release's node code.
KEPT = (
    *("fleets/*.json", "checks/*/*", "dstack/server.json", "runs/*/tasks/*.yml"),
    *("runs/*/run.json", "runs/*/train.log", "runs/*/prepare.log", "runs/*/messages.jsonl"),
)


def main():
    shutil.rmtree(CAPTURED, ignore_errors=True)
    with lab_and_release() as (lab, release):
        answers = {}
        home = lab.home / ".local/share/clusterctl"

        def keep(name, text):
            token = json.loads((home / "dstack/server.json").read_text())["token"]
            text = text.replace(token, "token").replace(str(lab.folder), ROOT)
            for folder in (sys.prefix, sys.base_prefix, CHECKOUT):
                text = text.replace(str(folder), "/usr")
            (CAPTURED / name).parent.mkdir(parents=True, exist_ok=True)
            (CAPTURED / name).write_text(text)

        def ask(label, *argv, expect=0):
            answers[label] = release.clusterctl(*argv, "--json", expect=expect).json
            if "files" in answers[label]:
                answers[label]["files"] = {}
            print(label, flush=True)

        def train_to_step_4(name, submit):
            for host in lab.machines:
                write(lab.host_folder(host) / "truth/pause", 5)
            submit()
            lab.wait_until(name, step=4, checkpoint_step=3)

        lab.make_scripted_inputs()
        for name, text in script.FILES.items():
            (lab.work / name).write_text(text)
        script.until_a_run_is_training(ask, train_to_step_4)
        for path in (path for pattern in KEPT for path in home.glob(pattern)):
            keep(Path("state", path.relative_to(home)), path.read_text())
        script.to_the_end(ask)
        keep("answers.json", json.dumps(answers, indent=1) + "\n")
        keep("interface.json", release.python(Path(__file__).with_name("interface.py")).out)


if __name__ == "__main__":
    main()
