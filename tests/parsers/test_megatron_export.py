"""`export`'s merge by the trainers' own tool, with neither SGLang nor Megatron to import."""

import os
import sys
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path

import pytest

from orchestrator.clients.ssh.remote_call import LocalShell, Remote
from orchestrator.frameworks import framework
from orchestrator.models.framework import Launch
from orchestrator.models.recipe import load_recipe
from orchestrator.node.in_image import convert
from orchestrator.node.prepare.megatron import LAUNCHER
from tests.parsers.images import FOLDERS, exported

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not FOLDERS, reason="run make test-parsers")]
LAYERS, HEADS, GROUPS, HEAD_SIZE, HIDDEN, VOCABULARY, PADDED = 2, 4, 2, 8, 16, 100, 128


def as_megatron_saves(weights):
    """Layers stacked, projections fused, each group's queries before its key and value."""
    import torch

    def stacked(*names, fuse=torch.cat):
        def layer(number):
            return fuse([weights[f"model.layers.{number}.{name}.weight"] for name in names])

        return torch.stack([layer(number) for number in range(LAYERS)])

    def by_group(parts):
        return torch.cat([each.view(GROUPS, -1, HIDDEN) for each in parts], 1).view(-1, HIDDEN)

    def padded(name):
        return torch.cat([weights[name], torch.zeros(PADDED - VOCABULARY, HIDDEN)])

    projections = (f"self_attn.{letter}_proj" for letter in "qkv")
    of_layers = {
        "self_attention.linear_qkv.weight": stacked(*projections, fuse=by_group),
        "self_attention.linear_qkv.layer_norm_weight": stacked("input_layernorm"),
        "self_attention.linear_proj.weight": stacked("self_attn.o_proj"),
        "self_attention.q_layernorm.weight": stacked("self_attn.q_norm"),
        "self_attention.k_layernorm.weight": stacked("self_attn.k_norm"),
        "mlp.linear_fc1.weight": stacked("mlp.gate_proj", "mlp.up_proj"),
        "mlp.linear_fc1.layer_norm_weight": stacked("post_attention_layernorm"),
        "mlp.linear_fc2.weight": stacked("mlp.down_proj"),
    }
    return {
        "embedding.word_embeddings.weight": padded("model.embed_tokens.weight"),
        "output_layer.weight": padded("lm_head.weight"),
        "decoder.final_layernorm.weight": weights["model.norm.weight"],
        "optimizer.state.exp_avg": torch.zeros(4),
        **{f"decoder.layers.{name}": each for name, each in of_layers.items()},
    }


@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize(
    ("trainer", "commit"),
    [
        ("slime", None),
        ("miles", None),
        # Those of the first release's runs.
        ("slime", "eed083a4f0a296e9fe72dc4c63b3f702b31d06c9"),
        ("miles", "31f1ca961a94cb860cec3b2dea34ec332bfa8f76"),
    ],
)
def test_the_export_has_the_checkpoints_weights(trainer, commit, monkeypatch):
    import tokenizers
    import torch
    import torch.distributed.checkpoint as dcp
    import transformers

    checkout = load_recipe(f"{trainer}-qwen3-4b").source
    source = exported(checkout.repository, commit or checkout.commit)
    sizes = {"num_attention_heads": HEADS, "hidden_size": HIDDEN, "vocab_size": VOCABULARY}
    config = transformers.Qwen3Config(
        num_hidden_layers=LAYERS,
        num_key_value_heads=GROUPS,
        head_dim=HEAD_SIZE,
        intermediate_size=24,
        **sizes,
    )
    transformers.Qwen3ForCausalLM(config).save_pretrained(base := Path("base").resolve())
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0}, "a"))
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(base)
    trained = transformers.Qwen3ForCausalLM(config).state_dict()
    folder = Path(convert.INPUT, "iter_0000019")
    dcp.save(as_megatron_saves(trained), checkpoint_id=folder, no_dist=True)
    args = Namespace(num_layers=LAYERS, num_query_groups=GROUPS, kv_channels=HEAD_SIZE, **sizes)
    args.q_lora_rank = None
    torch.save({"args": args}, folder / "common.pt")

    command = ["python3", *LAUNCHER, f"{source}/train.py", "--hf-checkpoint", str(base)]
    merger = framework(trainer).merger(Launch([], command), folder.name, [])
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    remote = Remote(LocalShell(), python=[sys.executable])
    assert remote.call(convert.convert, str(Path.cwd()), asdict(merger), [str(source)]) is None
    result = transformers.AutoModelForCausalLM.from_pretrained(convert.RESULT).state_dict()
    assert all(torch.equal(result[name], each) for name, each in trained.items())
