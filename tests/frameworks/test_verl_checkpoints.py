"""The checkpoints of verl's other engines, laid out as its checkpoint managers write them."""

import pytest

import clusterctl
from orchestrator.frameworks import framework
from orchestrator.node.host.checkpoint_files import Listing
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


@pytest.mark.parametrize(
    ("words", "files"),
    [
        ("model_engine=veomni", VEOMNI),
        (f"model_engine=megatron {ACTOR}.megatron.use_dist_checkpointing=True", FLAT[:5]),
    ],
)
def test_shards_that_cannot_be_merged_are_warned_of_before_training(words, files):
    fix = f"{ACTOR}.checkpoint.save_contents=[model,optimizer,extra,hf_model]"
    assert fix in said(plan(words))
    with pytest.raises(clusterctl.BadInput):
        merger(words, files)
    assert "cannot merge" not in said(plan(f"{words} {fix}"))
    saved = [*files, *(f"actor/huggingface/{name}" for name in MODEL)]
    assert len(merger(f"{words} {fix}", saved).files) == len(MODEL)
