"""One rank of the image check: it checks and times an all-reduce, and times its own GPU."""

from __future__ import annotations

import json
import os
import signal
import sys
import time
from pathlib import Path
from typing import Any, Callable

WRONG_STATUS = 3
# A CPU runs the same steps at sizes that cost nothing.
_ALL_REDUCE_BYTES = {"nccl": 2**30, "gloo": 2**20}
_MATRIX_SIDE = {"nccl": 8192, "gloo": 64}
_PRODUCTS_A_ROUND = 50
_ROUNDS = 5
# A slow network gets fewer rounds.
_ALL_REDUCE_SECONDS = 5


def _seconds_of(work: Callable[[], object], device: Any) -> float:
    import torch

    if device.type == "cpu":
        started = time.perf_counter()
        work()
        return time.perf_counter() - started
    # By the GPU's own clock, which a busy CPU does not disturb.
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    work()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1000


def matrix_product_tflops(side: int, device: Any) -> float:
    """The best of several rounds: a disturbance can only slow one down."""
    import torch

    # Power, and so the clock, depends on the data, so every GPU gets the same.
    torch.manual_seed(0)
    left, right, product = torch.randn(3, side, side, dtype=torch.bfloat16, device=device)

    def multiply() -> None:
        for _ in range(_PRODUCTS_A_ROUND):
            torch.mm(left, right, out=product)

    multiply()  # loads the kernel and wakes the GPU
    seconds = min(_seconds_of(multiply, device) for _ in range(_ROUNDS))
    return 2 * side**3 * _PRODUCTS_A_ROUND / seconds / 1e12


def _checked_all_reduce(size_bytes: int, device: Any) -> Any | None:
    """The buffer, if the sum in it is right."""
    import torch
    import torch.distributed as distributed

    rank, ranks = distributed.get_rank(), distributed.get_world_size()
    # Small whole numbers: their sum is exact in float32, in any order, on up to 32,768 ranks.
    pattern = (torch.arange(size_bytes // 4, dtype=torch.int32, device=device) % 97).float()
    values = pattern * (rank % 5 + 1)
    distributed.all_reduce(values)
    pattern *= sum(other % 5 + 1 for other in range(ranks))
    return values if torch.equal(values, pattern) else None


def _all_reduce_busbw(values: Any) -> float:
    """In GB/s, as rccl-tests counts it, from the best round."""
    import torch
    import torch.distributed as distributed

    ranks = distributed.get_world_size()
    if ranks == 1:  # nothing moves, and the GPU's clock may not tick
        return 0.0
    values.zero_()
    rounds: list[float] = []
    while len(rounds) < _ROUNDS and sum(rounds) < _ALL_REDUCE_SECONDS:
        own = _seconds_of(lambda: distributed.all_reduce(values), values.device)
        # All take the slowest rank's time, so that they agree on when to stop.
        slowest = torch.tensor(own, device=values.device)
        distributed.all_reduce(slowest, distributed.ReduceOp.MAX)
        rounds.append(float(slowest))
    return float(values.nbytes / min(rounds) / 1e9 * 2 * (ranks - 1) / ranks)


def main(backend: str, seconds: int, timings_file: Path) -> int:
    signal.alarm(seconds)  # ends even a process that is stuck inside the library
    import torch
    import torch.distributed as distributed

    device = torch.device("cpu")
    if backend == "nccl":
        seen, wanted = torch.cuda.device_count(), int(os.environ["LOCAL_WORLD_SIZE"])
        if seen < wanted:
            raise SystemExit(f"torch sees only {seen} of the {wanted} GPUs")
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    distributed.init_process_group(backend)
    # Before and after the all-reduce, so that one busy moment cannot mark a GPU as slow.
    tflops = matrix_product_tflops(_MATRIX_SIDE[backend], device)
    values = _checked_all_reduce(_ALL_REDUCE_BYTES[backend], device)
    if values is None:
        return WRONG_STATUS
    busbw = _all_reduce_busbw(values)
    tflops = max(tflops, matrix_product_tflops(_MATRIX_SIDE[backend], device))
    timings_file.write_text(json.dumps({"busbw": busbw, "tflops": tflops}))
    distributed.destroy_process_group()
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3])))
