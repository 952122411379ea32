"""Makes an epoch last until every row has been trained, and says what becomes of the rows.

VeOmni's epoch is `data.train_size` tokens whatever the data holds: it loops over less, and never
gets to the rest of more. How many steps the rows fill depends on how they pack, so each rank puts
the lengths of its own through VeOmni's packer.
"""

from __future__ import annotations

import copy
import itertools
import math
import os
from typing import Any, Iterable, Iterator, NamedTuple

import torch
from torch.utils.data import DataLoader, DistributedSampler
from veomni.data.dataset import get_length_fn_by_count_mode
from veomni.data.dynamic_batching import DynamicBatchSizeDataLoader, TextBatchingStrategy
from veomni.distributed.parallel_state import get_parallel_state
from veomni.utils.device import get_device_type
from veomni.utils.dist_utils import all_reduce

from ..container import say

_MAX_WORKERS = 8


class _Length(NamedTuple):
    """Of a row. It stands for the row's `input_ids`, of which the packer reads only the shape."""

    # In this rank's order.
    place: int
    tokens: int
    # Those that count towards a micro-batch's size.
    counted: int
    has_labels: bool

    @property
    def shape(self) -> tuple[int]:
        return (self.tokens,)


class _Rows:
    """This rank's rows in the first epoch's order. Each is tokenized once, when it is needed."""

    def __init__(self, trainer: Any) -> None:
        args, state = trainer.args, get_parallel_state()
        counted, labelled = map(
            get_length_fn_by_count_mode, (args.train.dyn_bsz_count_mode, "effective")
        )

        def measure(rows: list[Any]) -> list[tuple[int, int, bool]]:
            return [(len(r["input_ids"]), int(counted(r)), bool(labelled(r))) for (r,) in rows]

        dataset = trainer.train_dataset
        order = DistributedSampler(dataset, state.dp_size, state.dp_rank, seed=args.train.seed)
        # The sampler makes the shares equal by repeating rows at their ends.
        self.distinct = len(range(state.dp_rank, len(dataset), state.dp_size))
        cores = (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
        batches = DataLoader(
            dataset,
            batch_size=64,
            sampler=order,
            num_workers=min(cores, _MAX_WORKERS, len(order) // 1000),
            collate_fn=measure,
            # It would otherwise draw from the generator that the training uses.
            generator=torch.Generator(),
        )
        lengths = enumerate(itertools.chain.from_iterable(batches))
        (self._start,) = itertools.tee((_Length(place, *each) for place, each in lengths), 1)

    def __iter__(self) -> Iterator[dict[str, _Length]]:
        return ({"input_ids": length} for length in copy.copy(self._start))


def _packed_steps(args: Any, rows: _Rows, steps: int, warm_up: int) -> Iterator[list[_Length]]:
    """The rows of each step, as VeOmni's `build_native_dataloader` would pack them."""
    train = args.train
    budget = train.micro_batch_size * args.data.max_seq_len
    cap = math.ceil(budget * train.dyn_bsz_physical_overflow_ratio)
    strategy = TextBatchingStrategy(
        token_micro_bsz=budget,
        buffer_size=args.data.dyn_bsz_buffer_size,
        bsz_warmup_steps=warm_up,
        bsz_warmup_init_mbtoken=train.bsz_warmup_init_mbtoken,
        get_length_fn=lambda row: row["input_ids"].counted,
        physical_token_cap=cap if train.dyn_bsz_count_mode == "effective" else None,
        get_physical_length_fn=lambda row: row["input_ids"].tokens,
    )
    loader = DynamicBatchSizeDataLoader(
        rows, strategy, num_micro_batch=train.gradient_accumulation_steps, length=steps
    )
    for micro_batches in loader:
        yield [row["input_ids"] for each in micro_batches for row in each]


def _first_pass(
    args: Any, rows: _Rows, limit: int | None, warm_up: int
) -> tuple[int, set[_Length]]:
    """The steps that this rank takes to train each of its rows, up to `limit`, and those rows."""
    steps = 0
    trained: set[_Length] = set()
    for step in _packed_steps(args, rows, limit or -1, warm_up):
        steps += 1
        trained.update(row for row in step if row.place < rows.distinct)
        if len(trained) == rows.distinct:
            break
    return steps, trained


def _set_steps(args: Any, steps: int) -> None:
    """Inverts VeOmni's `compute_train_steps`."""
    tokens = steps * args.train.global_batch_size * args.data.max_seq_len
    args.data.train_size = math.floor(tokens / (1 + args.train.bsz_warmup_ratio / 2))
    args.compute_train_steps()


def _size_packed_epoch(args: Any, rows: _Rows, *, is_sized: bool) -> set[_Length]:
    """Returns this rank's rows that the first epoch trains."""

    def warm_up_of(steps: int) -> int:
        return int(steps * args.train.bsz_warmup_ratio)

    if is_sized:
        return _first_pass(args, rows, args.train_steps, warm_up_of(args.train_steps))[1]
    # The batches grow over a share of the steps, and smaller batches take more steps.
    steps = 0
    while True:
        own, trained = _first_pass(args, rows, args.train.max_steps, warm_up_of(steps))
        needed = max(steps, int(all_reduce(own, op="max")))
        if warm_up_of(needed) == warm_up_of(steps):
            _set_steps(args, needed)
            return trained
        steps = needed


def _total(own: Iterable[object]) -> int:
    # VeOmni would make a float32 of a number, which is exact only up to 2**24.
    count = torch.tensor(sum(map(bool, own)), device=get_device_type())
    return int(all_reduce(count, op="sum", group=get_parallel_state().dp_group))


def fit_epoch(trainer: Any, *, is_sized: bool) -> None:
    """`is_sized` says that the user has set `data.train_size`, which then stays."""
    args = trainer.args
    if args.data.datasets_type != "mapping" or (
        args.train.dyn_bsz and args.train.dyn_bsz_runtime != "main"
    ):
        return  # their rows come in another order, and `submit` has said what an epoch is
    trained: set[_Length] = set()
    count, longest = len(trainer.train_dataset), args.data.max_seq_len
    if args.train.dyn_bsz:
        trained = _size_packed_epoch(args, _Rows(trainer), is_sized=is_sized)
        used, trainer.train_steps = _total(trained), args.train_steps
    else:
        used = min(args.train_steps * args.train.global_batch_size, count)
    share = "all" if used == count else f"only {used:,} of the"
    lines = [f"an epoch is {args.train_steps:,} steps, and trains {share} {count:,} rows"]
    if cut := _total(row.tokens >= longest for row in trained):
        lines.append(
            f"{cut:,} rows fill --data.max_seq_len {longest}; longer ones lose their start"
        )
    if idle := _total(not row.has_labels for row in trained):
        lines.append(f"{idle:,} rows have no token to learn")
    for line in lines if args.train.global_rank == 0 else ():
        say(line)
