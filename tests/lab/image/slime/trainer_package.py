"""What the trainer and its converter share. Importable only with their source on the path."""

import argparse
import json
from pathlib import Path

SIZES = {
    "num_layers": "num_hidden_layers",
    "hidden_size": "hidden_size",
    "ffn_hidden_size": "intermediate_size",
    "num_attention_heads": "num_attention_heads",
    "rotary_base": "rope_theta",
}


def model_parser():
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--hf-checkpoint", required=True, type=Path)
    parser.add_argument("--save", required=True, type=Path)
    parser.add_argument("--untie-embeddings-and-output-weights", action="store_true")
    for name in SIZES:
        parser.add_argument(f"--{name.replace('_', '-')}", type=int)
    return parser


def validate(args):
    """As hf_validate_args does."""
    config = json.loads((args.hf_checkpoint / "config.json").read_text())
    assert all(getattr(args, name) == config[key] for name, key in SIZES.items())
    assert args.untie_embeddings_and_output_weights != config.get("tie_word_embeddings", False)
