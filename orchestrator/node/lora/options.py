"""The flags of the LoRA script. They need no torch, so `submit` checks with this same parser."""

from __future__ import annotations

import argparse


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)


def _amount(text: str) -> float:
    if not 0 < float(text) < float("inf"):
        raise argparse.ArgumentTypeError(f"'{text}' is not a number above 0")
    return float(text)


def add_options(parser: argparse.ArgumentParser) -> None:
    for flag in ("--model", "--data", "--output-dir"):
        parser.add_argument(flag, required=True)
    parser.add_argument("--model-name", help="the hub's, for adapter_config.json")
    parser.add_argument("--resume-from")
    parser.add_argument("--cpu", action="store_true", help="train in float32 over gloo")
    parser.add_argument("--learning-rate", type=_amount, default=2e-4)
    parser.add_argument("--epochs", type=_amount, default=1)
    parser.add_argument("--max-steps", type=_count, help="outranks --epochs")
    parser.add_argument("--batch-size", type=_count, default=1, help="on each GPU")
    parser.add_argument("--gradient-accumulation", type=_count, default=1)
    parser.add_argument("--max-length", type=_count, default=4096)
    parser.add_argument("--lora-rank", type=_count, default=16)
    parser.add_argument("--lora-alpha", type=_count, default=32)
    parser.add_argument("--target-modules", nargs="+", help="default: every linear layer")
    parser.add_argument("--save-steps", type=_count, default=100)
    parser.add_argument("--seed", type=int, default=42)
