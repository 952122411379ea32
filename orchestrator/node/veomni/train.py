"""Runs VeOmni's text trainer, with epochs that fit the data and a full line for each step.

torchrun starts one of these for each GPU. All other arguments are VeOmni's.
"""

from __future__ import annotations

import argparse
import runpy
import sys
from pathlib import Path
from typing import Any, Callable

import torch

from ..container import say, stop
from ..cpu.veomni_platform import use_cpu


def _after(owner: type, method: str, addition: Callable[[Any], None]) -> None:
    """The script makes the trainer, so a subclass would not be used."""
    original = getattr(owner, method)

    def extended(self: Any) -> None:
        original(self)
        addition(self)

    setattr(owner, method, extended)


def _extend_trainer(*, is_sized: bool) -> None:
    from veomni.distributed.parallel_state import ParallelState
    from veomni.trainer.base import BaseTrainer

    from .epoch import fit_epoch
    from .step_lines import replace_progress_bar

    # VeOmni turns FSDP off for one GPU, and then refuses `init_device: meta`. Its other mode has no
    # mixed precision. FSDP2 itself runs on one rank as on many.
    ParallelState.fsdp_enabled = property(lambda _: True)
    _after(BaseTrainer, "_build_dataset", lambda trainer: fit_epoch(trainer, is_sized=is_sized))
    _after(BaseTrainer, "_init_callbacks", replace_progress_bar)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--script", type=Path, help="a checkout's tasks/train_text.py")
    parser.add_argument("--cpu", action="store_true", help="train over gloo")
    options, sys.argv[1:] = parser.parse_known_args()
    if options.cpu:
        use_cpu()
    elif not torch.cuda.is_available():
        raise SystemExit("torch sees only 0 of the GPUs")
    is_sized = any(word.startswith("--data.train_size") for word in sys.argv)
    try:
        _extend_trainer(is_sized=is_sized)
    except (ImportError, AttributeError) as error:
        # The user's own source may be older or newer.
        lacks_package = isinstance(error, ImportError) and "veomni" not in str(error.name)
        if lacks_package or not options.script:
            raise
        if not is_sized:
            raise stop(
                f"cannot count an epoch's steps with this VeOmni ({error}); "
                "give its tokens with --data.train_size"
            ) from error
        say(f"this VeOmni runs as it is, with its progress bar ({error})")
    if options.script:
        sys.path.insert(0, str(options.script.parent))
        runpy.run_path(str(options.script), run_name="__main__")
        return
    # The package has no scripts.
    from veomni.arguments import VeOmniArguments, parse_args
    from veomni.trainer.text_trainer import TextTrainer

    TextTrainer(parse_args(VeOmniArguments)).train()


if __name__ == "__main__":
    main()
