"""How soon a fault is acted on, beside plain dstack on the same stock server. Needs root."""

import json
import signal
import time
from datetime import datetime

from benchmarks.table import print_ratio, print_seconds, table
from tests.end_to_end.conftest import open_lab
from tests.lab.cluster import machines, scripted_arguments, wait_for

PLAIN_TASK = """\
type: task
name: plain
nodes: 2
fleets: [plain]
image: lab/plain:1
user: root
resources: {cpu: "x86:2..", gpu: "MI325X:1", disk: "1GB.."}
retry: {on_events: [interruption]}
commands: [sleep 3600]
"""


def plain_is_up(lab):
    time.sleep(1)
    request = [
        "curl",
        "--silent",
        "--json",
        '{"run_name": "plain"}',
        "--oauth2-bearer",
        lab.dstack_token,
    ]
    run = json.loads(lab.run(*request, "http://127.0.0.1:3000/api/project/main/runs/get").stdout)
    return all(job["job_submissions"][-1]["status"] == "running" for job in run["jobs"])


def time_of(event):
    return datetime.fromisoformat(event["time"].replace("Z", "+00:00")).timestamp()


def seconds_until(lab, kind, since):
    def first():
        events = (each for each in lab.record("bench")["events"] if each["kind"] == kind)
        return next((at - since for at in map(time_of, events) if at > since), None)

    return wait_for(first, kind, 600)


def main():
    with open_lab(machines(5, gpus=1)) as lab:
        lab.make_scripted_inputs()
        lab.start_dstack_server(stock=True)
        lab.clusterctl("fleet", "up", "gpu-1", "gpu-2", "gpu-3")
        lab.clusterctl("fleet", "up", "gpu-4", "gpu-5", "--name=plain")
        (lab.work / "plain.dstack.yml").write_text(PLAIN_TASK)
        lab.run("dstack", "apply", "--yes", "--detach", "-f", "plain.dstack.yml", check=True)
        job = scripted_arguments(9999, check_image=True)
        words = [*job, "--fleet=amd-fleet", "--nodes=2", "--name=bench"]
        lab.clusterctl("submit", *words, "--detach")
        wait_for(lambda: lab.record("bench")["mirrored_step"] and plain_is_up(lab), "both jobs")

        killed = time.time()
        lab.signal("ray::Worker", signal.SIGKILL, "gpu-2")
        resubmitted = seconds_until(lab, "sent", killed)
        seconds_until(lab, "resumed", killed)
        # A second fault with no new checkpoint in between would also have the fabric measured.
        lab.wait_until("bench", failures=0)
        with lab.cut_off("gpu-2", "gpu-5"):
            cut = time.time()
            wait_for(lambda: not plain_is_up(lab), "dstack to notice", 600)
            dstack = time.time() - cut
            noticed, training = (seconds_until(lab, kind, cut) for kind in ("fault", "resumed"))
        messages = lab.home / ".local/share/clusterctl/runs/bench/messages.jsonl"
        said = [json.loads(line) for line in messages.read_text().splitlines()]
    for each in said:
        if each["time"] > cut:
            print(f"{each['time'] - cut:5.0f} s  {each['message'][:90]}")
    with table():
        print_seconds("A lost host is noticed", noticed, 30)
        print_ratio("The same, beside plain dstack", noticed, dstack, 0.2)
        print_ratio("Training goes on, with a spare", training, dstack, 0.6)
        print_seconds("A crashed trainer is submitted again", resubmitted, 15)


if __name__ == "__main__":
    main()
