"""What launchers and log collectors put before each line. Every reader of logs uses this list."""

import re

# A time, a job and rank, and a host and process, each optional, and then the stream.
_MPIRUN_TAG = (
    r"(?:\[?[FMSTW][a-z]{2} [A-Z][a-z]{2} [ \d]\d [\d:]{8} \d{4}\]?)?"
    r"(?:\[[\w.@,:-]{1,100}\]){0,2}<std\w{3}>:"
)
_PREFIXES = (
    # Ray, and vLLM's engine processes
    r"\((?:[^()\n]{0,80}pid=|raylet)[^()\n]{0,60}\)",
    # vLLM's logger, which repeats this on each line of a traceback
    r"ERROR \d\d-\d\d [\d:]{8} \[[\w/.]{1,200}:\d{1,6}\]",
    # mpirun --tag-output, --timestamp-output, and MPICH's -l
    _MPIRUN_TAG,
    r"\[\d{1,6}\](?= )",
    # torch's [rank0]: and torchrun's [default0]:, where the role may have any name
    r"\[[A-Za-z_]{1,30}\d{1,6}\]:",
    # srun --label, and pdsh with addresses
    r"\d{1,6}(?:\.\d{1,3}){0,3}:(?= )",
    # kubectl logs --prefix
    r"\[pod/[\w.-]{1,253}/[\w.-]{1,63}\]",
    # kubectl and docker with --timestamps, a node's container log files, and CI systems
    r"\[?\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d{1,9})?(?:Z|[+-]\d\d:?\d\d)?\]?"
    r"(?: std\w{3} [FP])?",
    # A quotation in a mail or a ticket
    r">(?= )",
)
# In any order, and with any indentation. The look-ahead keeps plain lines cheap.
_PATTERN = rf"\n(?:[ \t]{{0,64}}(?=[(\[\d>EFMSTW])(?:{'|'.join(_PREFIXES)}) ?){{1,8}}"
_IN_BYTES = re.compile(_PATTERN.encode())
_IN_TEXT = re.compile(_PATTERN, re.ASCII)
_TAG_IN_TEXT = re.compile(_MPIRUN_TAG, re.ASCII)


def strip_prefixes_from_bytes(lines: bytes) -> bytes:
    return _IN_BYTES.sub(b"\n", b"\n" + lines)[1:]


def strip_prefixes(lines: str) -> str:
    """mpirun tags each write, so a line that was written in two parts has a tag inside it too."""
    stripped = _IN_TEXT.sub("\n", "\n" + lines)[1:]
    return _TAG_IN_TEXT.sub(" ", stripped) if "<std" in stripped else stripped
