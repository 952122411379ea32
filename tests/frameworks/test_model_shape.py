import importlib.util
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.memory_cases import MODELS
from orchestrator.errors import BadInput
from orchestrator.frameworks.common.model_shape import from_config, shape_of
from orchestrator.models.framework import Source

QWEN = MODELS["Qwen2.5-7B"]


def folder_with(content, name="model"):
    Path(name).mkdir()
    Path(name, "config.json").write_bytes(content)
    return Source("path", name, "1", Path(name))


def put_in_cache(cache, name, config):
    """As huggingface_hub lays it out: a snapshot links to a blob."""
    repository = Path(cache, f"models--{name.replace('/', '--')}")
    (repository / "snapshots/abc").mkdir(parents=True)
    (repository / "blob").write_text(json.dumps(config))
    (repository / "snapshots/abc/config.json").symlink_to("../../blob")


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("transformers"), reason="transformers is missing")
@pytest.mark.parametrize(
    "family",
    [
        *("llama", "qwen2", "qwen3", "mistral", "gemma2", "phi3", "gpt_neox", "starcoder2"),
        *("mixtral", "qwen2_moe", "qwen3_moe", "deepseek_v3", "gpt_oss"),
        *("glm4_moe", "ernie4_5_moe", "qwen3_next"),
    ],
)
def test_the_parameters_are_those_that_transformers_builds(family):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    config = AutoConfig.for_model(family)
    with torch.device("meta"):
        built = AutoModelForCausalLM.from_config(config).num_parameters()
    saved = json.loads(config.to_json_string())
    assert from_config(saved).parameters == pytest.approx(built, rel=0.02)


@pytest.mark.parametrize(
    ("name", "billions"), [("Qwen2.5-0.5B", 0.49), ("Qwen2.5-7B", 7.61), ("Qwen3-30B-A3B", 30.5)]
)
def test_the_parameters_are_the_published_ones(name, billions):
    assert from_config(MODELS[name]).parameters / 1e9 == pytest.approx(billions, rel=0.01)


def test_experts_in_every_second_layer_count_there_alone():
    maverick = {
        **{"num_hidden_layers": 48, "hidden_size": 5120, "vocab_size": 202048},
        **{"num_attention_heads": 40, "num_key_value_heads": 8, "head_dim": 128},
        **{"intermediate_size": 8192, "intermediate_size_mlp": 16384},
        **{"num_local_experts": 128, "interleave_moe_layer_step": 2},
    }
    assert from_config({"text_config": maverick}).parameters == pytest.approx(400e9, rel=0.02)


@pytest.mark.parametrize(
    "layers",
    [
        {"hybrid_override_pattern": "MEM*E"},
        {"layers_block_type": ["mamba", "hybrid"]},
        {"expert_layer_period": 2},
        {"block_configs": [{"attention": {"no_op": True}}]},
    ],
)
def test_a_config_whose_layers_are_not_alike_leaves_the_name(layers):
    config = json.dumps(MODELS["Qwen3-30B-A3B"] | layers).encode()
    assert shape_of(folder_with(config, "hybrid-12B")).parameters == 12 * 10**9


@pytest.mark.parametrize(
    ("name", "billions"),
    [
        ("Qwen2.5-14B-Instruct-1M", 14),
        ("Qwen3-235B-A22B", 235),
        ("internlm2_5-7b-chat", 7),
        ("Qwen2.5_7B", 7),
        ("Llama-3_3-Nemotron-Super-49B-v1", 49),
        ("SmolLM2-135M", 0.135),
        ("Mixtral-8x7B", None),
        ("Llama-4-Scout-17B-16E-Instruct", None),
        ("Llama-405B-distill-8B", None),
        ("fineweb-100B-llama-350M", None),
        ("stablelm-2-1_6b", None),
        ("LWM-Text-Chat-1M", None),
    ],
)
def test_a_name_gives_a_size_only_where_it_is_clear(name, billions):
    shape = shape_of(Source("hub", f"team/{name}", "1"))
    assert (shape and shape.parameters / 1e9) == billions


def test_a_name_also_tells_of_a_large_vocabulary_or_context():
    assert shape_of(Source("hub", "google/gemma-3-12b-it", "1")).vocabulary == 262144
    assert shape_of(Source("hub", "Qwen/Qwen2.5-14B-Instruct-1M", "1")).context == 10**6


def test_a_model_that_also_sees_has_its_sizes_in_a_section():
    assert from_config({"model_type": "vl", "text_config": QWEN}) == from_config(QWEN)


@pytest.mark.parametrize(
    ("variable", "below"),
    [
        ("HF_HUB_CACHE", ""),
        ("HF_HOME", "hub"),
        ("XDG_CACHE_HOME", "huggingface/hub"),
        ("HOME", ".cache/huggingface/hub"),
    ],
)
def test_a_cached_config_outranks_the_name(monkeypatch, variable, below):
    model = Source("hub", "team/tuned-3B", "1")
    monkeypatch.setenv(variable, str(Path.cwd()))
    assert shape_of(model).is_guess
    put_in_cache(below, model.location, QWEN)
    assert shape_of(model) == from_config(QWEN)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_reads_the_same_however_it_was_saved(encoding):
    text = json.dumps(QWEN, indent=2).replace("\n", "\r\n")
    assert shape_of(folder_with(text.encode(encoding))) == from_config(QWEN)


@pytest.mark.parametrize("content", [b"", b'{"hidden_size": 1,}', b"[1]", b"[" * 10**5])
def test_a_broken_config_is_named(content):
    with pytest.raises(BadInput, match=r"model/config\.json is not"):
        shape_of(folder_with(content))


def test_a_config_without_the_usual_keys_leaves_the_name():
    assert shape_of(folder_with(b'{"n_embd": 768}')) is None
    assert shape_of(folder_with(b'{"n_embd": 768}', "old-6B")).parameters == 6 * 10**9


ODD_VALUES = st.sampled_from([None, True, -1, 0, 1, 7, 1.5, 10**30, "8", [8], {}])
KEYS = st.sampled_from([*MODELS["Qwen3-30B-A3B"], "text_config", "first_k_dense_replace"])


@given(st.sampled_from(list(MODELS)), st.dictionaries(KEYS, ODD_VALUES, max_size=3))
def test_any_config_gives_a_sound_shape_or_none(name, damage):
    shape = from_config(MODELS[name] | damage)
    assert shape is None or min(shape.per_layer, shape.embedding, shape.kv_width) > 0
