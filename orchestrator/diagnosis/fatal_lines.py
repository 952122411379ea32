"""Messages after which a job is dead, though it may never exit."""

import re

from orchestrator.util.text import strip_colours

# verl waits for ever on a worker that failed while taking the weights, and restarts no engine.
_MESSAGES = (
    r"WorkerProc hit an exception\.",
    r"WorkerProc failed(?: to start)?\.",
    r"Worker proc \S{1,100} died unexpectedly, shutting down executor\.",
    r"EngineCore failed to start\.",
    r"EngineCore encountered a fatal error\.",
    r"Invocation of collective_rpc method failed",
)
# Only as a line of vLLM's own logger: a model's answer or a caught exception may quote the words.
_LINE = re.compile(
    r"(?:\([^()]{0,80}pid=[^()]{0,60}\) |\[\w{1,40}\]: ?){0,4}"
    rf"ERROR \d\d-\d\d [\d:]{{8}} \[[\w/.]{{1,200}}:\d+\] (?:{'|'.join(_MESSAGES)})"
)


def leaves_job_hanging(line: str) -> bool:
    """vLLM may also say that a worker died while a finished job is shutting down."""
    return "ERROR" in line and _LINE.match(strip_colours(line)) is not None
