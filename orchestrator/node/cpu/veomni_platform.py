"""Lets unmodified VeOmni train on CPU, over gloo."""

from __future__ import annotations

import os

import torch

# The part of `torch.cuda` that VeOmni calls and `torch.cpu` lacks, with what each returns.
_ANSWERS = {
    "empty_cache": None,
    "get_device_name": "CPU",
    "max_memory_allocated": 0,
    "max_memory_reserved": 0,
    "memory_allocated": 0,
    "memory_stats": {"num_alloc_retries": 0},
}


def use_cpu() -> None:
    """Call it before VeOmni is imported, which is when that looks for a GPU."""
    torch.cuda.is_available = lambda: False
    for name, answer in _ANSWERS.items():
        setattr(torch.cpu, name, lambda *_, answer=answer: answer)
    # VeOmni knows no back end for a CPU, and takes a group that is there.
    if "WORLD_SIZE" in os.environ:
        torch.distributed.init_process_group("gloo")
    else:
        store = torch.distributed.HashStore()
        torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
