"""Variables that break a job on AMD GPUs, slow it, or do nothing."""

import functools
import re
from collections.abc import Iterator
from typing import Literal

from orchestrator.lint.task import TaskView, Variable
from orchestrator.lint.violation import Remove, Replace, Violation
from orchestrator.node.variables import looks_secret

_DISCOVERY = "leave it to the clusterctl plugin, or take each host's value from `clusterctl doctor`"
_HIP, _NOSET = "HIP_VISIBLE_DEVICES", "RAY_EXPERIMENTAL_NOSET_HIP_VISIBLE_DEVICES"
_REFERENCE = re.compile(r"(?<!\$)\$\{?[A-Za-z_]")
# Name: the rule, the pattern of a bad value, what is wrong, and whether removing it is safe.
_UNWISE = {
    "NCCL_NET": ("forces-tcp", "(?i)socket", "forces TCP, also on hosts with RDMA", False),
    "NCCL_IB_DISABLE": ("forces-tcp", "1", "forces TCP, also on hosts with RDMA", False),
    "NCCL_PROTO": ("fixed-protocol", ".+", "takes RCCL's choice of protocol away", False),
    "NCCL_IB_GID_INDEX": (
        "fixed-gid-index",
        r"\d+",
        "is 3 on most Broadcom NICs and 1 on Pollara, and RCCL can choose",
        False,
    ),
    "NCCL_CHECKS_DISABLE": ("no-effect", ".*", "does nothing in RCCL", True),
    "PYTORCH_NO_HIP_MEMORY_CACHING": (
        "memory-caching",
        "0",
        "may turn caching off, since some releases ask only whether it is set",
        True,
    ),
}


def check(task: TaskView) -> Iterator[Violation]:
    """Group by group, since each has its own GPUs and commands."""
    for group in task.each_group():
        for variable in group.variables:
            if not group.is_overruled(variable):
                yield from _check_what_breaks(group, variable)
                yield from _check_what_is_unwise(group, variable)
        yield from _check_ray(group)


def _check_ray(task: TaskView) -> Iterator[Violation]:
    has_vllm = task.runs_verl or "vllm" in task.image + task.script
    if task.is_amd and task.runs_ray and has_vllm and task.value(_NOSET) is None:
        place, match = next(task.find("ray start"))
        message = "Ray shows each worker one GPU, while vLLM counts the host's"
        yield Violation(
            "noset-hip", "warning", place, message, f"set {_NOSET}=1", match[0], None, match.start()
        )


def _violation(
    variable: Variable,
    rule: str,
    message: str,
    fix: str,
    is_error: bool = False,
    edit: Remove | Replace | None = None,
) -> Violation:
    severity: Literal["error", "warning"] = "error" if is_error else "warning"
    replacement = edit if isinstance(edit, Replace) else None
    if word := variable.word:
        return Violation(
            rule, severity, variable.place, message, fix, word.text, replacement, word.offset
        )
    near = replacement.old if replacement else variable.name
    return Violation(rule, severity, variable.place, message, fix, near, edit)


def _check_what_breaks(task: TaskView, variable: Variable) -> Iterator[Violation]:
    name, value = variable.name, variable.value
    violation = functools.partial(_violation, variable)
    if variable.in_env and _REFERENCE.search(value):
        picks_gpus = name.endswith("_VISIBLE_DEVICES")
        # Only then does the choice of GPUs outlast its removal.
        repeats_hip = value.strip("${}") == _HIP != name and task.value(_HIP)
        yield violation(
            "env-not-expanded",
            f"dstack does not expand variables under `env`, so {name} is the text {value}",
            "write the value out, or export it in `commands`",
            is_error=picks_gpus,
            edit=Remove() if picks_gpus and repeats_hip else None,
        )
    is_refused = {
        "ROCR_VISIBLE_DEVICES": task.runs_verl or task.runs_ray,
        "CUDA_VISIBLE_DEVICES": task.runs_verl and task.value(_NOSET) != "1",
    }
    if task.is_amd and is_refused.get(name):
        message = f"verl and Ray refuse to start on ROCm with {name} set"
        yield violation("visible-devices", message, f"remove it; set {_HIP} at most", bool(value))
    if name == "NCCL_IB_HCA" and "..." in value:
        yield violation(
            "placeholder",
            f"NCCL_IB_HCA={value} is a placeholder, not a list of NICs",
            _DISCOVERY,
            is_error=True,
        )
    elif name == "NCCL_IB_HCA" and re.search(r"^[^=^$].*\d(,|$)", value):
        message = "NCCL_IB_HCA matches by prefix, so bnxt_re1 also takes bnxt_re10"
        yield violation("hca-prefix", message, "start the list with a second =")
    if name == "HSA_OVERRIDE_GFX_VERSION" and task.is_amd:
        # No GPU that is sold is gfx940, and gfx1100 is a Radeon.
        is_wrong = value == "9.4.0" or (value == "11.0.0" and task.is_instinct)
        message = f"{name} makes ROCm take the GPU for another model"
        yield violation(
            "gfx-override", message, "remove it", is_wrong, Remove() if is_wrong else None
        )


def _check_what_is_unwise(task: TaskView, variable: Variable) -> Iterator[Violation]:
    name, value = variable.name, variable.value
    violation = functools.partial(_violation, variable)
    if name == "NCCL_DEBUG" and value.upper() == "TRACE":
        message = "NCCL_DEBUG=TRACE can pass dstack's log quota, which fails the job"
        yield violation(
            "log-quota", message, "use WARN to train and INFO to check", edit=Replace(value, "WARN")
        )
    if looks_secret(name) and value and not value.startswith(("$", "/")):
        message = f"{name} looks like a secret, and its value stands in the file"
        yield violation("secret-in-file", message, f"{name}=${{{{ secrets.NAME }}}}")
    if name == "PYTHONBUFFERED":
        yield violation(
            "no-effect",
            "Python has no PYTHONBUFFERED",
            "write PYTHONUNBUFFERED",
            edit=Replace(name, "PYTHONUNBUFFERED"),
        )
    if name == "CUDA_DEVICE_MAX_CONNECTIONS" and value == "1" and task.runs_verl:
        yield violation(
            "max-connections",
            f"verl advises against {name}=1 with FSDP2",
            "keep it only for Megatron",
        )
    if name == "LD_PRELOAD" and re.search(r"-rdmav\d+\.so", value):
        message = "the provider's file name changes with the host's rdma-core release"
        yield violation("fixed-provider", message, _DISCOVERY)
    if variable.in_env and value.startswith("../"):
        message = f"{name} is relative, so it depends on the image's working folder"
        yield violation("relative-path", message, "give an absolute path")
    if name in _UNWISE and re.fullmatch(_UNWISE[name][1], value):
        rule, _, wrong, removable = _UNWISE[name]
        yield violation(
            rule, f"{name}={value} {wrong}", "remove it", edit=Remove() if removable else None
        )
