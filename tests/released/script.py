"""A script that asks every command for JSON. The release ran it, and today's code runs it."""

from tests.lab.cluster import scripted_arguments

STEPS = 9
PERF = "/opt/lab/image/rccl-tests/all_reduce_perf.py"
CHECK = ["rccl-check", "--image=lab/rccl:1", f"--binary={PERF}"]
SUBMIT = [
    "submit",
    *scripted_arguments(STEPS),
    "--check-image=lab/rccl:1",
    f"--check-binary={PERF}",
]
# These only read what is stored.
READERS = {
    "status": ["status", "finished"],
    "status of a stopped run": ["status", "stopped"],
    "logs": ["logs", "finished"],
    "metrics": ["metrics", "finished"],
    "report": ["report", "finished"],
    "history": ["rccl-check", "--history"],
}
FILES = {
    "oom.log": "torch.OutOfMemoryError: HIP out of memory. Tried to allocate 2.00 GiB\n",
    "bad.dstack.yml": "type: fleet\nname: not.a.name\nssh_config: {user: root, hosts: [a, b]}\n",
}


def until_a_run_is_training(ask, train_to_step_4):
    """`ask(label, *argv, expect)` runs a command. Afterwards there is a run in each state."""
    ask("fleet up", "fleet", "up", "gpu-1", "gpu-2")
    ask("fleet status", "fleet", "status")
    ask("doctor", "doctor")
    ask("lint", "lint", "bad.dstack.yml", expect=1)
    ask("diagnose", "diagnose", "oom.log")
    ask("dry run", *SUBMIT, "--dry-run")
    ask("refusal", "submit", "no-such-recipe", expect=2)
    ask("closed gate", *SUBMIT, "--min-busbw=9999", "--name=refused", expect=1)
    ask("rccl-check", *CHECK)
    ask("submit", *SUBMIT, "--name=finished")
    train_to_step_4("stopped", lambda: ask("detach", *SUBMIT, "--name=stopped", "--detach"))
    ask("stop", "stop", "stopped")
    train_to_step_4("running", lambda: ask("detach", *SUBMIT, "--name=running", "--detach"))
    for label, argv in READERS.items():
        ask(label, *argv)
    ask("status of a running run", "status", "running")
    ask("runs", "runs")


def to_the_end(ask):
    ask("ui", "ui", "running")
    ask("ray status", "ray", "status")
    ask("ray down with a run", "ray", "down", expect=2)
    ask("stop", "stop", "running")
    ask("resume", "resume", "stopped", "--detach")
    ask("ray down", "ray", "down", "--force")
    ask("ray up", "ray", "up", "--image=lab/scripted:1")
    ask("fleet down", "fleet", "down")
