"""Finds out, in a container, with which libraries libibverbs lists the host's rails."""

from __future__ import annotations

import os
import subprocess
import sys
from dataclasses import dataclass

from .container import say, stop
from .host.fabric import HOST_MOUNT, Fabric, is_makers_build

_TRIAL_SECONDS = 30
_LOADED = "loaded"
# In a process of its own: a library that does not fit stops or crashes whatever loads it.
_LIST_DEVICES = f"""
import ctypes
print("{_LOADED}", flush=True)
try:  # in RCCL's order
    verbs = ctypes.CDLL("libibverbs.so")
except OSError:
    verbs = ctypes.CDLL("libibverbs.so.1")
verbs.ibv_get_device_list.restype = ctypes.POINTER(ctypes.c_void_p)
verbs.ibv_get_device_name.restype = ctypes.c_char_p
count = ctypes.c_int()
devices = verbs.ibv_get_device_list(ctypes.byref(count))
for number in range(count.value):
    print(verbs.ibv_get_device_name(ctypes.c_void_p(devices[number])).decode())
"""
_ABI_REFUSAL = "does not support the kernel ABI"


@dataclass
class Trial:
    preload: str
    loads: bool
    devices: list[str]
    complaint: str


def list_devices(preload: str) -> Trial:
    try:
        done = subprocess.run(
            [sys.executable, "-S", "-c", _LIST_DEVICES],
            env={**os.environ, "LD_PRELOAD": preload, "LD_BIND_NOW": "1"},
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TRIAL_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return Trial(
            preload,
            loads=True,
            devices=[],
            complaint=f"libibverbs did not answer in {_TRIAL_SECONDS} s",
        )
    words, complaints = done.stdout.split(), done.stderr.strip().splitlines()
    loads = words[:1] == [_LOADED] and "cannot be preloaded" not in done.stderr
    telling = [line for line in complaints if _ABI_REFUSAL in line or "preloaded" in line]
    complaint = (telling or complaints[-1:] or ["libibverbs gives no reason"])[0]
    return Trial(preload, loads and done.returncode >= 0, words[1:], complaint)


def choose_preload(fabric: Fabric, verbs_library: str, needs_rdma: bool) -> str:
    """What to put in LD_PRELOAD, which may be nothing. Stops a job that is sure to use TCP."""
    rails, provider = {nic.name for nic in fabric.live_rails}, fabric.provider
    preloads = []
    if provider:
        preloads.append(HOST_MOUNT + provider.real_path)
    if provider and verbs_library:
        # A provider works only with libibverbs of its own private ABI, as in rdmav59.
        preloads.append(f"{HOST_MOUNT}{verbs_library} {preloads[0]}")
    trials = []
    for preload in (*preloads, ""):
        trial = list_devices(preload)
        if trial.loads and rails <= set(trial.devices) and (rails or not needs_rdma):
            if provider and not preload and rails:
                say(f"the host's {provider.path} does not work here, but the image's own does")
            return preload
        trials.append(trial)

    best = max(trials, key=lambda trial: (trial.loads, len(rails & set(trial.devices))))
    if not rails or not needs_rdma:
        return best.preload
    first, missing = trials[0], ", ".join(sorted(rails - set(best.devices)))
    problem = f"libibverbs does not list {missing}"
    if provider and not first.loads:
        problem += f", and the host's {provider.path} does not load in this image"
    problem += f": {first.complaint}"
    fix = (
        "Use an image of the host's distribution release, or one with a provider for the host's "
        "driver; NCCL_IB_DISABLE=1 runs over TCP."
    )
    is_refused = any(_ABI_REFUSAL in trial.complaint for trial in trials)
    is_unloadable = provider is not None and is_makers_build(provider) and not best.preload
    # Without a provider, the host checks have the better advice, and the fabric check names the
    # host. For any other cause, RCCL's own log has the last word.
    if provider and (is_refused or is_unloadable):
        raise stop(f"{problem}. {fix}")
    say(f"warning: {problem}. RCCL may fall back to TCP. {fix}")
    return best.preload
