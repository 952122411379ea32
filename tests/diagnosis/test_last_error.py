"""Which error of a log is shown, and whether a run is given up for it."""

import json
import random
import shlex
from itertools import pairwise

import pytest

from orchestrator.diagnosis.causes import diagnose, diagnose_text
from tests.builders import new_run
from tests.conftest import shared
from tests.diagnosis.test_causes import OOM, STEPS, TIMEOUT, categories, traceback
from tests.diagnosis.test_outlived import DIED, NOTICE, ONE_STEP

CAUSED = "\nThe above exception was the direct cause of the following exception:\n\n"
HANDLED = "\nDuring handling of the above exception, another exception occurred:\n\n"
NO_MODULE = "ModuleNotFoundError: No module named 'flash_attn'"
OWN = "ZeroDivisionError: float division by zero"
EXIT = "Job entrypoint command failed with exit code 1\n"
FINAL = "Final validation metrics: None\n"
NOISE = "shutting down\n" * 10
SGLANG = "(SGLangEngine pid=9) "
SCHEDULER = traceback(OWN, SGLANG).replace(
    "Traceback", "[2026-01-05 00:20:00 TP0] Scheduler hit an exception: Traceback"
)
GONE = "httpx.HTTPStatusError: Server error '503 Service Unavailable' for url 'http://a/generate'"


def plain(message):
    return traceback(message, "")


@pytest.mark.parametrize(
    "text",
    [
        plain(OWN) + CAUSED + plain("RuntimeError: a") + CAUSED + plain("RuntimeError: b"),
        plain(OWN) + HANDLED + plain("Exception: it failed: float division by zero"),
        plain("KeyError: 'cached'") + HANDLED + plain(OWN),
        plain("RuntimeError: Caught it in DataLoader worker process 0.") + "Original " + plain(OWN),
        plain(OWN) + plain("EOFError") + plain("BrokenPipeError: [Errno 32] Broken pipe"),
        plain(OWN) + plain("KeyboardInterrupt"),
        plain(OWN) + traceback("")[:-1].rpartition("\n")[0] + " [repeated 7x across cluster]\n",
        SCHEDULER + plain("Exception: Server process terminated unexpectedly."),
        SCHEDULER + plain(GONE),
        plain(OWN) + traceback(NO_MODULE, "WARNING 05-04 03:41:43 [rocm.py:39] "),
        f'  File "reward.py", line 3\n    x / y\n{OWN}\n' + NOISE + TIMEOUT,
        STEPS + f"{OWN}\n" + NOISE,
    ],
    ids=range(12),
)
def test_the_innermost_exception_is_shown(text):
    found = diagnose_text(text)[0]
    assert (found.category, found.evidence.splitlines()[-1]) == ("unknown", OWN)


@pytest.mark.parametrize("end", ["Error (Executor error)", "Termination reason: EXECUTOR_ERROR"])
def test_a_job_that_dstack_failed_gets_its_last_error(end):
    said = "Error: prepareVolumes error: failed to create mount point"
    assert [each.evidence for each in diagnose_text(f"{end}\n")] == [end]
    assert [each.evidence for each in diagnose_text(f"{end}\n{said}\n{NOISE}")] == [said]


def test_a_wrapper_that_says_more_than_its_cause_is_shown():
    outer = "AssertionError: Train dataloader is empty!"
    (found,) = diagnose_text(plain("StopIteration") + CAUSED + plain(outer))
    assert (found.category, found.evidence.splitlines()[-1]) == ("data-empty", outer)


def test_a_ranks_own_error_after_its_peers_reports_comes_first():
    assert categories(TIMEOUT + plain(NO_MODULE)) == ["missing-package", "collective-timeout"]


@pytest.mark.parametrize(
    ("text", "retryable"),
    [
        (plain(NO_MODULE) + EXIT, False),
        ("bash: torchrun: command not found\n" + EXIT, False),
        # In each of these it may have been caught, and something else may have ended the job.
        (plain(NO_MODULE) + DIED, True),
        (plain(NO_MODULE) + EXIT.replace("1", "-11"), True),
        (plain(NO_MODULE) + ONE_STEP + EXIT, True),
        (STEPS + plain(NO_MODULE) + EXIT, True),
        ("bash: lsof: command not found\n" + NOISE + EXIT, True),
    ],
    ids=range(7),
)
def test_a_run_is_given_up_only_for_the_error_that_ended_it(text, retryable):
    assert diagnose_text(text)[0].retryable is retryable


@pytest.mark.parametrize(
    ("text", "evidence"),
    [
        ("main.go:12: error: the flux is gone\n", "main.go:12: error: the flux is gone"),
        ("ERROR the flux is gone\n" + NOISE + EXIT, "ERROR the flux is gone"),
        ("ERROR outlived\n" + ONE_STEP + EXIT, EXIT.strip()),
        (FINAL + NOTICE + EXIT, EXIT.strip()),
    ],
    ids=range(4),
)
def test_a_failure_with_no_exception_gets_its_last_error(text, evidence):
    found = [(each.category, each.rank, each.evidence) for each in diagnose_text(text)]
    # The supervisor gives a new run up for the rank "unknown", and this is too little for that.
    assert found == [("unknown", "consequence", evidence)]


@pytest.mark.parametrize(
    "text",
    [
        OOM + FINAL,
        STEPS + FINAL + traceback("RuntimeError: DataLoader worker (pid 8) is killed by signal"),
        STEPS + FINAL + "*** SIGSEGV received at time=1 ***\n" + NOTICE + TIMEOUT,
        plain(OWN) + "Job 'a' succeeded\n" + NOTICE + "ERROR: late\n",
        OOM + "{'train_runtime': '12.1', 'epoch': '1'}\n",
        OOM + "".join(f"{{'loss': '0.{n}', 'epoch': '0.{n}'}}\n" for n in (1, 2)),
        OOM + "".join(f" iteration {n}/ 624 | consumed samples: 256 |\n" for n in (1, 2)),
        f"[response] It raises\n{OWN}\n" + ONE_STEP,
        "a.py:3: UserWarning: HIP out of memory, so the slow path is taken\n",
        "ERROR the flux is gone\n" + NOISE,
    ],
    ids=range(10),
)
def test_a_finished_or_healthy_run_has_no_failure(text):
    assert categories(text) == []


def test_what_compiled_code_said_as_it_aborted_comes_before_the_reports_of_its_death():
    assert categories("  what():  std::bad_alloc\n" + NOISE + DIED) == ["host-oom", "worker-died"]
    assert categories(f"  what():  {TIMEOUT}{DIED}") == ["collective-timeout", "worker-died"]


def test_a_failed_run_with_no_error_in_its_log_gives_its_reason(cli):
    with new_run("first", state="failed").editing() as record:
        record.status.reason = "the trainer ended at step 3 of 9"
    assert "the run failed: the trainer ended at step 3 of 9" in cli("diagnose", "first").out


def test_a_failure_after_the_end_of_training_is_shown():
    assert categories(FINAL + plain(NO_MODULE)) == ["missing-package"]


@pytest.mark.slow
def test_where_blocks_end_changes_nothing():
    chance = random.Random(0)
    long = plain(OWN).replace("x / y", "x / y\n" + f"    {'pad' * 150}\n" * 90)
    pieces = [long + CAUSED + plain("RuntimeError: a"), plain("EOFError"), SCHEDULER, plain(GONE)]
    pieces += [f"{NO_MODULE}\n", EXIT, "ERROR x\n", "filler\n" * 3000]
    for _ in range(20):
        data = "".join(chance.choices(pieces, k=6)).encode()
        edges = sorted({0, len(data) - 1, len(data)})
        assert diagnose(data[a:b] for a, b in pairwise(edges)) == diagnose([data])


# The category, whether a retry may help, and words that the fix or the evidence must have.
REPORTED = {
    "aiter-stale-lock": ("jit-lock", True, "Remove the lock"),
    "dstack-log-quota": ("dstack-log-quota", False, "NCCL_DEBUG=WARN"),
    "dstack-no-sshd": ("image-without-sshd", False, "Add openssh-server"),
    "dstack-pull-rate-limit": ("image-pull-rate-limit", False, "docker login"),
    "dstack-pull-timeout": ("image-pull-timeout", True, "docker pull"),
    "dstack-pull-unauthorized": ("image-pull-unauthorized", False, "docker login"),
    "duplicate-gpu": ("duplicate-gpu", False, "VISIBLE_DEVICES"),
    "engine-wrapper-capture": ("graph-capture-race", True, "ROCm 7.2.1"),
    "engine-wrapper-device-function": ("no-kernels-for-gpu", False, "invalid device function"),
    "expandable-segments": ("expandable-segments", False, "Unset expandable_segments"),
    "finished-worker-died": None,
    "graph-capture-race": ("graph-capture-race", True, "enforce_eager"),
    # The supervisor resumes after these two if the attempt has trained.
    "host-oom-leak": ("host-oom", False, "clusterctl resume"),
    "host-oom-worker-growth": ("host-oom", False, "clusterctl resume"),
    "hub-429": ("hub-unavailable", True, "HF_TOKEN"),
    "invalid-device-function": ("no-kernels-for-gpu", False, "PYTORCH_ROCM_ARCH"),
    "megatron-nan": ("non-finite", True, "found NaN in local grad norm"),
    "memory-saver-create": ("memory-saver-oom", False, "share of GPU memory"),
    "open-files": ("open-files", True, "ulimit -Hn"),
    "outlived-autotune-oom": ("worker-died", True, "dmesg"),
    "prompt-too-long": ("prompt-too-long", False, "data.filter_overlong_prompts=True"),
    "shim-no-docker": ("shim-no-docker", False, "systemctl"),
    "slime-router-503": ("rollout-server-gone", True, "Look above"),
    "triton-cache-race": ("compile-cache-race", True, "TRITON_CACHE_DIR"),
    "unknown-data-source": ("unknown-data-source", False, "a data_source that verl knows"),
    "wake-up-oom": ("wake-up-oom", False, "gpu_memory_utilization"),
}


def test_every_reported_case(cli):
    folder = shared("cases")
    index = json.loads((folder / "index.json").read_text())
    commands = [shlex.split(case["command"]) for case in index]
    logs = [folder / words[2] for words in commands if words[1] == "diagnose"]
    assert sorted(log.stem for log in logs) == sorted(REPORTED)
    for log in logs:
        found = cli("diagnose", log, "--json").json["findings"]
        if expected := REPORTED[log.stem]:
            root = found[0]
            assert (root["category"], root["retryable"]) == expected[:2], log.name
            assert expected[2] in root["fix"] + root["evidence"], log.name
        else:
            assert found == [], log.name
