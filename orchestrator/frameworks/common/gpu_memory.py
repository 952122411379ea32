"""The memory of each GPU as a process sees it, from AMD's table of GPU specifications."""

GIB = 2**30
# An MI250 is two GPUs. The MI300A is left out, since its memory is also the host's.
_GIB_BY_NAME = {
    "MI100": 32,
    "MI210": 64,
    "MI250": 64,
    "MI300X": 192,
    "MI325X": 256,
    "MI350X": 288,
    "MI355X": 288,
}


def gpu_bytes(name: str | None) -> int | None:
    return _GIB_BY_NAME[name] * GIB if name in _GIB_BY_NAME else None
