"""The checkpoints of verl's other engines, laid out as its checkpoint managers write them."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import clusterctl
from orchestrator.frameworks import framework
from orchestrator.node.host.checkpoint_files import Listing
from tests.frameworks import tiny_models
from tests.frameworks.test_verl import needs_verl
from tests.frameworks.test_verl_scripts import ACTOR, plan, said

DCP = ("__0_0.distcp", "__1_0.distcp", ".metadata", "common.pt", "metadata.json")
MODEL = ("config.json", "tokenizer_config.json", "model.safetensors")
ADAPTER = ("adapter/adapter_config.json", "adapter/adapter_model.safetensors")
# Until 0.8, and from 0.9.
FLAT = [
    *(f"actor/dist_ckpt/{name}" for name in DCP),
    *(f"actor/huggingface/{name}" for name in MODEL),
    "actor/transformer_config.json",
]
IN_PARTS = [
    *(f"actor/{part}/dist_ckpt/{name}" for part in ("optimizer", "extra") for name in DCP),
    *(f"actor/model/huggingface/{name}" for name in MODEL),
    "actor/ckpt_contents.json",
]
VEOMNI = ["actor/fsdp_config.json", "actor/model_world_size_1_rank_0.pt"]


def flaw(files, cut=(), tracked="3"):
    folder = {name: name not in cut for name in [*files, "data.pt"]}
    listing = Listing({"global_step_3": folder}, {"latest_checkpointed_iteration.txt": tracked})
    (found,) = framework("verl").find_checkpoints([listing])
    return found.flaw


def merger(words, files):
    return framework("verl").merger(plan(words, name="a").launch, "s", [f"s/{f}" for f in files])


@pytest.mark.parametrize("files", [FLAT, IN_PARTS, [f"step-3/{name}" for name in DCP[:3]]])
def test_a_checkpoint_without_ranks_is_complete_only_with_all_that_is_written_last(files):
    assert flaw(files) is None
    assert "not recorded" in flaw(files, tracked="2")
    for name in files:
        if name.endswith((".metadata", "ckpt_contents.json")):
            assert name in flaw([other for other in files if other != name])
        if name.endswith((".metadata", ".safetensors")):
            assert name in flaw(files, cut=[name])


def test_a_critic_that_is_still_being_written_is_waited_for():
    assert "critic/dist_ckpt/.metadata" in flaw([*FLAT, "critic/dist_ckpt/__0_0.distcp"])


@pytest.mark.parametrize("files", [FLAT, IN_PARTS])
def test_megatrons_model_is_exported_as_it_was_saved(files):
    found = merger("model_engine=megatron", files)
    assert (found.command, found.is_adapter) == ([], False)
    assert [name.rpartition("/")[2] for name in found.files] == list(MODEL)


def test_megatrons_adapter_is_exported_with_its_base():
    files = [f"actor/model/huggingface/{name}" for name in (*MODEL[:2], *ADAPTER)]
    found = merger("model_engine=megatron actor_rollout_ref.model.lora.rank=8", files)
    assert found.is_adapter and found.base_folder.endswith("/a/Qwen--Qwen2.5-7B-Instruct")


def test_megatrons_shards_are_warned_of_before_training():
    words, files = f"model_engine=megatron {ACTOR}.megatron.use_dist_checkpointing=True", FLAT[:5]
    fix = f"{ACTOR}.checkpoint.save_contents=[model,optimizer,extra,hf_model]"
    assert fix in said(plan(words))
    with pytest.raises(clusterctl.BadInput):
        merger(words, files)
    assert "cannot merge" not in said(plan(f"{words} {fix}"))
    saved = [*files, *(f"actor/huggingface/{name}" for name in MODEL)]
    assert len(merger(f"{words} {fix}", saved).files) == len(MODEL)


def test_so_are_veomnis_split_experts():
    words = f"model_engine=veomni {ACTOR}.veomni.expert_parallel_size=2"
    assert "can make a model of" in said(plan(words))
    with pytest.raises(clusterctl.BadInput, match="can make a model of"):
        merger(words, VEOMNI)


def save_shards(model, actor, sizes):
    """As FSDP2 does on VeOmni's mesh. This process plays each rank in turn."""
    import torch
    from torch import distributed
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard
    from torch.testing._internal.distributed.fake_pg import FakeStore
    from transformers import AutoModelForCausalLM

    for rank in range(4):
        distributed.init_process_group("fake", rank=rank, world_size=4, store=FakeStore())
        try:
            mesh = init_device_mesh("cpu", tuple(sizes.values()), mesh_dim_names=tuple(sizes))
            sharded = fully_shard(AutoModelForCausalLM.from_pretrained(model), mesh=mesh)
            torch.save(sharded.state_dict(), actor / f"model_world_size_4_rank_{rank}.pt")
        finally:
            distributed.destroy_process_group()
    (actor / "fsdp_config.json").write_text(json.dumps({"FSDP_version": 2, "world_size": 4}))


@pytest.mark.slow
@pytest.mark.thorough
@needs_verl
@pytest.mark.parametrize("sizes", [{"dp_shard": 4}, {"dp_replicate": 2, "dp_shard_sp": 2}])
def test_veomnis_shards_merge_to_the_model(sizes):
    from safetensors.torch import load_file

    actor = Path("run/s/actor")
    tiny_models.qwen3(actor / "huggingface")
    save_shards(actor / "huggingface", actor, sizes)
    weights = (actor / "huggingface/model.safetensors").rename("weights.safetensors")

    def merge(engine):
        command = merger(f"model_engine={engine}", VEOMNI).command
        return subprocess.run([sys.executable, *command[1:]], capture_output=True, text=True)

    assert "Unsupported mesh_dim_names" in merge("dp").stderr
    done = merge("veomni")
    assert done.returncode == 0, done.stderr
    found = load_file("merged/model.safetensors")
    for name, wanted in load_file(weights).items():
        assert found[name].equal(wanted.bfloat16()), name
