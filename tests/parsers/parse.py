"""Runs a trainer's real code without a GPU on each entry of a JSON list, and prints the results.

usage: parse.py veomni|miles|slime [parse|flags|score] <ENTRIES
       parse.py miles|slime try TOOL... -- SCRIPT FLAG...
"""

import argparse
import asyncio
import contextlib
import importlib
import importlib.machinery
import json
import os
import sys
import traceback
from unittest.mock import MagicMock

# Before the stand-ins, which these would take for the real thing.
import torch._inductor.compile_fx
import transformers.utils  # noqa: F401

# These need a GPU or are only imported; no parser uses them. imports.py checks the names in them.
NOT_NEEDED = (
    *("IPython", "mooncake", "sentencepiece", "torch_memory_saver", "torchvision"),
    *("triton", "xgrammar"),
    *("sglang.kernels", "sglang.srt.configs.utils", "sglang.srt.distributed"),
    *("sglang.srt.layers", "sglang.srt.model_loader", "sglang.srt.models"),
)


class StandIns:
    def find_spec(self, name, path, target=None):
        if any(f"{name}.".startswith(f"{each}.") for each in NOT_NEEDED):
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec):
        # pydantic needs a real type for xgrammar's.
        return MagicMock(__path__=[], __spec__=spec, __version__="3.4.0", StructuralTag=dict)

    def exec_module(self, module):
        pass


def parse_veomni(world_size):
    from veomni.arguments import VeOmniArguments, parse_args

    os.environ.update(WORLD_SIZE=str(world_size), RANK="0", LOCAL_RANK="0")
    return parse_args(VeOmniArguments).train.global_batch_size


def parse_megatron_trainer(name):
    arguments = importlib.import_module(f"{name}.utils.arguments")
    import megatron.training.arguments

    # These would ask GPU 0.
    megatron.training.arguments.get_device_arch_version = lambda: 9
    torch.cuda.get_device_capability = lambda *_: (9, 4)
    return arguments.parse_args().global_batch_size


def parse(trainer, world_size, words):
    sys.argv = ["train.py", *words]
    return parse_veomni(world_size) if trainer == "veomni" else parse_megatron_trainer(trainer)


def flags(trainer, words):
    """Each flag of the parsers that the command passes through, with its kind as in flags.txt."""
    found, parse_known_args = {}, argparse.ArgumentParser.parse_known_args

    def noting(parser, *arguments, **options):
        for action in parser._actions:
            kind = {0: "!", "?": "?", "*": "?"}.get(action.nargs)
            kind = kind or {int: "i", float: "f"}.get(action.type, "")
            found.update({name: kind for name in action.option_strings if name[:2] == "--"})
        return parse_known_args(parser, *arguments, **options)

    argparse.ArgumentParser.parse_known_args = noting
    parse(trainer, 0, words)
    del found["--help"]
    return found


def score(trainer, rm_type, file, responses):
    """The reward of each row's responses, by the label that the trainer's own reader gives."""
    rows = importlib.import_module(f"{trainer}.utils.data").read_file(file)
    reward = importlib.import_module(f"{trainer}.rollout.rm_hub").async_rm
    sample = importlib.import_module(f"{trainer}.utils.types").Sample
    args = argparse.Namespace(custom_rm_path=None, rm_type=rm_type)
    return [
        [asyncio.run(reward(args, sample(response=text, label=row["label"]))) for text in texts]
        for row, texts in zip(rows, responses, strict=True)
    ]


def main(trainer, action="parse", *words):
    os.environ["CUDA_DEVICE_MAX_CONNECTIONS"] = "1"
    if trainer != "veomni":
        sys.meta_path.insert(0, StandIns())
        # SGLang 0.5.0 asks for it, and torch has since renamed it.
        torch._C._cpu._is_amx_tile_supported = lambda: False
    if action == "try":
        from orchestrator.node.prepare import megatron_trial

        sys.argv = ["trial", *words]
        megatron_trial.main()
    results = []
    for entry in json.load(sys.stdin):
        try:
            with contextlib.redirect_stdout(sys.stderr):
                results.append(ACTIONS[action](trainer, *entry))
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            results.append(f"refused: {error!r}")
    print(json.dumps(results))


ACTIONS = {"parse": parse, "flags": flags, "score": score}
main(*sys.argv[1:])
