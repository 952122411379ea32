"""vLLM's failures, in the words and the log format of its release 0.20.2."""

from orchestrator.diagnosis.causes import diagnose, diagnose_text
from orchestrator.diagnosis.fatal_lines import leaves_job_hanging
from tests.diagnosis.test_causes import STEPS, traceback

SERVER = "\x1b[36m(vLLMHttpServer pid=18, ip=10.0.0.12)\x1b[0m "
ENGINE = f"{SERVER}(EngineCore pid=22) ERROR 05-04 03:41:43 [core.py:1136] "
WORKER = f"{SERVER}(Worker_TP0 pid=23) ERROR 05-04 03:41:43 [multiproc_executor.py:962] "
AT_START = "RuntimeError: Engine core initialization failed. See root cause above."
LATER = (
    "vllm.v1.engine.exceptions.EngineDeadError: EngineCore encountered an issue. "
    "See stack trace (above) for the root cause."
)
OF_WORKER = (
    "Exception: WorkerProc initialization failed due to an exception in a background process. "
    "See stack trace for root cause."
)


def test_the_evidence_is_the_engines_own_exception():
    own = traceback("KeyError: 'x'", WORKER).splitlines(keepends=True)
    own.insert(2, WORKER.replace("0 pid=23", "1 pid=24") + "ValueError: of another worker\n")
    for closing in (AT_START, LATER):
        parts = ["".join(own) + WORKER + "more\n", traceback(OF_WORKER, ENGINE)]
        parts += ["filler\n" * 10_000, traceback("OSError: caught") + traceback(closing, "")]
        blocks = [part.encode() for part in parts]
        for (found,) in (diagnose(blocks), diagnose([b"".join(blocks)])):
            assert found.evidence == traceback("KeyError: 'x'", "").strip()
            assert (found.line, found.host) == (1, "10.0.0.12")


def test_the_closing_error_is_the_evidence_when_the_engine_left_none():
    for before in (traceback("OSError: caught"), traceback("KeyError: 1", ENGINE) + STEPS):
        (found,) = diagnose_text(before + traceback(AT_START, ""))
        assert found.evidence.endswith(AT_START)


def test_only_the_engines_own_last_words_leave_a_job_hanging():
    fatal = [
        (WORKER, "WorkerProc hit an exception."),
        (WORKER, "WorkerProc failed to start."),
        (ENGINE, "Worker proc VllmWorker-0 died unexpectedly, shutting down executor."),
        (ENGINE, "EngineCore encountered a fatal error."),
        (ENGINE, "EngineCore failed to start. [repeated 3x across cluster]"),
        (ENGINE, "Invocation of collective_rpc method failed"),
    ]
    assert all(leaves_job_hanging(prefix + message) for prefix, message in fatal)
    harmless = [f"[response] {message}" for _, message in fatal]
    harmless += [f"ValueError: the judge said {ENGINE}{message}" for _, message in fatal]
    harmless += [*traceback(LATER).splitlines(), ENGINE + "Invocation of add_lora method failed"]
    assert not any(map(leaves_job_hanging, [*harmless, "", "ERROR " * 10_000]))
