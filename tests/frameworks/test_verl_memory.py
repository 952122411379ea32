"""What a submit does about GPU memory."""

import json
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.memory import comparisons
from benchmarks.memory_cases import MODELS
from orchestrator.errors import BadInput
from orchestrator.frameworks.common.model_shape import from_config
from orchestrator.frameworks.verl import batches, memory
from orchestrator.frameworks.verl.keys import Schema
from orchestrator.frameworks.verl.overrides import parse_overrides
from orchestrator.frameworks.verl.plan import plan
from orchestrator.frameworks.verl.releases import AMD_BRANCH
from orchestrator.models.framework import Request, Source
from orchestrator.models.recipe import load_recipe
from tests.builders import new_run
from tests.frameworks.test_model_shape import put_in_cache

GIB = 2**30
GPUS = {"MI300X": 192, "MI325X": 256, "MI350X": 288, "MI355X": 288}
RECIPES = {name: load_recipe(name) for name in ("ppo-gsm8k", "grpo-gsm8k")}
QWEN = from_config(MODELS["Qwen2.5-7B"])
SHARE = "actor_rollout_ref.rollout.gpu_memory_utilization"
ACTOR_FSDP = "actor_rollout_ref.actor.fsdp_config"
MICRO = "actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu"
NO_OFFLOAD = [
    f"{section}.{what}_offload=False"
    for section in (ACTOR_FSDP, "critic.fsdp")
    for what in ("param", "optimizer")
]


def dry_run(cli, gpu, *words, recipe="ppo-gsm8k"):
    return cli("submit", recipe, "--dry-run", "--json", "--nodes", "1", "--gpu", gpu, *words)


def launch_of(gpu, nodes, per_node, overrides=(), recipe="ppo-gsm8k", model=None):
    recipe = RECIPES[recipe]
    inputs = [Source("hub", name, name) for name in (model or recipe.model, recipe.data)]
    request = Request(
        *(recipe, "run", overrides, nodes, per_node, *inputs, "/checkpoints/run", "/cache"),
        image=recipe.image,
        gpu_name=gpu,
    )
    return plan(request)


def values(words):
    return {each.key: each.value for each in parse_overrides(words)}


def estimate(gpus=8, changes=(), recipe="ppo-gsm8k", shape=QWEN, gib=192):
    chosen = values([*RECIPES[recipe].overrides, *changes])
    critic = shape if batches.uses_critic(chosen) else None
    workload = memory.Workload(shape, critic, 1, gpus, gib * GIB, AMD_BRANCH)
    return memory.estimate(chosen, workload)


def phase(found, name):
    (one,) = (each for each in found.phases if name in each.name)
    return one


def test_the_dry_run_shows_the_estimate(cli):
    result = dry_run(cli, "MI300X:8")
    found = result.json["memory"]
    assert found["gpu_bytes"] == 192 * GIB
    # vLLM's 60%, and an eighth of two models' fp32 weights and Adam state.
    assert 0.6 * 192 * GIB + 2 * 7e9 * 12 / 8 * 0.9 < found["needed_bytes"] < 0.9 * 192 * GIB
    (note,) = result.json["notes"]
    assert f"up to {found['needed_bytes'] / GIB:.0f} GiB of the MI300X's 192 GiB" in note
    assert f"note: {note}" in result.err


@pytest.mark.parametrize("is_cached", [False, True])
@pytest.mark.parametrize("gpu", ["MI300X", "MI325X", "MI355X"])
def test_ppo_gsm8k_is_sound_from_4_gpus_to_128(gpu, is_cached):
    if is_cached:
        put_in_cache(
            Path.home() / ".cache/huggingface/hub", RECIPES["ppo-gsm8k"].model, MODELS["Qwen2.5-7B"]
        )
    for nodes, per_node in [(1, 4), (3, 4), *((nodes, 8) for nodes in range(1, 17))]:
        launch = launch_of(gpu, nodes, per_node)
        sent, gpus = values(launch.command[3:]), nodes * per_node
        assert launch.warnings == []
        assert not any("offload=True" in word for word in launch.command if ".ref." not in word)
        assert batches.size_problems(sent, gpus, AMD_BRANCH) == []
        # By the model's true size, also where the plan had only its name.
        workload = memory.Workload(QWEN, QWEN, nodes, per_node, GPUS[gpu] * GIB, AMD_BRANCH)
        assert memory.estimate(sent, workload).peak.needed < 0.9 * GPUS[gpu] * GIB
        assert sent[SHARE] * GPUS[gpu] + 164 / gpus < GPUS[gpu] - 16


@pytest.mark.parametrize("gpus", [1, 2])
def test_the_recipe_is_fitted_to_a_small_fleet_with_a_note(cli, gpus):
    result = dry_run(cli, f"MI300X:{gpus}")
    (note,) = (each for each in result.json["notes"] if each.startswith("fitted"))
    assert set(note.partition(": ")[2].split()) < set(result.json["command"])
    sent = values(result.json["command"][3:])
    offloaded = sum(
        sent.get(f"{part}.optimizer_offload", 0) for part in (ACTOR_FSDP, "critic.fsdp")
    )
    state = 7e9 * (24 - 8 * offloaded) / gpus
    assert sent[SHARE] * 192 * GIB + state < 192 * GIB
    assert "warning" not in result.err


def test_a_recipe_copied_from_the_first_release_is_fitted(cli):
    cli("recipes", "copy", "ppo-gsm8k")
    (file,) = Path().glob("*.yml")
    text = file.read_text().replace("utilization=0.6", "utilization=0.9")
    text = text.replace("framework_version: 0.8.0.dev", "framework_version: '0.7'")
    off = "critic.model.enable_gradient_checkpointing="
    file.write_text(text.replace(f"{off}True", f"{off}False"))
    result = dry_run(cli, "MI300X:4", recipe=f"./{file}")
    assert values(result.json["command"][3:])[SHARE] <= 0.65
    assert "warning" not in result.err


@pytest.mark.parametrize("in_a_file", [False, True])
def test_the_users_share_stays_and_the_rest_gives_way(cli, in_a_file):
    Path("own.yml").write_text(f"extends: ppo-gsm8k\noverrides: [{SHARE}=0.8]\n")
    how = {"recipe": "./own.yml"} if in_a_file else {}
    result = dry_run(cli, "MI300X:4", *([] if in_a_file else [f"{SHARE}=0.8"]), **how)
    assert {f"{SHARE}=0.8", "critic.fsdp.optimizer_offload=True"} < set(result.json["command"])
    assert "of each host's memory" in result.err


def test_what_cannot_fit_is_refused_with_overrides_that_do(cli):
    words = [f"{SHARE}=0.9", *NO_OFFLOAD]
    result = dry_run(cli, "MI300X:4", *words)
    assert result.status == 2
    assert "the rollout needs at least 2" in result.err
    fix = result.json["error"]["hint"]
    assert re.fullmatch(rf"{SHARE}=0\.[56]\d?", fix)
    assert dry_run(cli, "MI300X:4", *words, fix).status == 0


def test_a_model_too_large_for_the_fleet_is_told_how_many_hosts_it_needs(cli):
    model = ["--model", "meta-llama/Llama-3.1-405B"]
    result = dry_run(cli, "MI300X:8", *model)
    assert result.status == 2
    fix = result.json["error"]["hint"]
    assert re.fullmatch(r"--nodes \d+", fix)
    fixed = dry_run(cli, "MI300X:8", *model, *fix.split())
    assert fixed.status == 0 and "warning" not in fixed.err


def test_a_job_with_no_room_for_adams_step_is_refused():
    # 16 bytes a parameter are 261 GiB of the 288, and the step takes 4 bytes more.
    job = {"recipe": "grpo-gsm8k", "model": "meta-llama/Llama-3.3-70B-Instruct"}
    with pytest.raises(BadInput, match="the actor's update needs at least 326 GiB"):
        launch_of("MI355X", 1, 4, **job)
    in_place = "++actor_rollout_ref.actor.optim.override_optimizer_config={fused:True}"
    assert in_place in launch_of("MI355X", 1, 4, [in_place], **job).command


def test_a_share_below_the_models_weights_is_refused(cli):
    result = dry_run(cli, "MI300X:1", f"{SHARE}=0.05")
    assert result.status == 2
    assert "vLLM's weights need 13 GiB" in result.err


def test_what_fails_only_with_long_rows_is_a_warning(cli):
    words = [f"{MICRO}=32", "actor_rollout_ref.model.enable_gradient_checkpointing=False"]
    result = dry_run(cli, "MI300X:8", *words)
    assert set(words) < set(result.json["command"])
    assert "warning: memory is tight: the actor's update may need" in result.err
    assert result.json["notes"][-1].endswith("enable_gradient_checkpointing=True")


def test_no_speed_is_given_up_where_it_would_stay_tight_anyway():
    launch = launch_of("MI355X", 16, 8, [f"{SHARE}=0.9"])
    assert launch.warnings
    assert not any(note.startswith("fitted") for note in launch.notes)


def test_a_job_that_stays_tight_still_gets_the_room_that_can_be_had():
    launch = launch_of("MI300X", 1, 8, [], "grpo-gsm8k", "meta-llama/Llama-3.3-70B-Instruct")
    assert launch.warnings
    assert launch.memory.needed_bytes < 0.94 * launch.memory.gpu_bytes


def test_a_refusal_says_that_it_rests_on_the_name_and_where_lora_would_fit(cli):
    words = ["--model", "Qwen/Qwen3-14B"]
    refused = dry_run(cli, "MI300X:1", *words, recipe="grpo-gsm8k")
    assert refused.status == 2
    assert "going by the model's name" in refused.err
    (lora,) = re.findall(r"\S+lora_rank=\d+", refused.err)
    fixed = dry_run(cli, "MI300X:1", *words, lora, recipe="grpo-gsm8k")
    assert fixed.status == 0 and "warning" not in fixed.err
    assert "LoRA" not in dry_run(cli, "MI300X:1", "--model", "Qwen/Qwen2.5-72B").err


def model_with(config):
    Path("model").mkdir()
    Path("model/config.json").write_text(json.dumps(config))
    return ["--model", "model"]


def test_a_context_that_vllm_cannot_cache_is_cut_to_the_longest_row(cli):
    # A million tokens take 54 GiB, and vLLM does not start without room for one whole context.
    model = model_with(MODELS["Qwen2.5-7B"] | {"max_position_embeddings": 1_010_000})
    result = dry_run(cli, "MI300X:1", *model, f"{SHARE}=0.3", recipe="grpo-gsm8k")
    assert "actor_rollout_ref.rollout.max_model_len=2048" in result.json["command"]
    assert "warning" not in result.err
    assert "max_model_len" not in dry_run(cli, "MI300X:8", *model).err


def test_an_engine_that_cannot_split_the_heads_is_refused_before_a_host_is_touched(cli):
    model = model_with(MODELS["Qwen2.5-7B"])
    result = dry_run(cli, "MI300X:8", *model, f"{batches.TENSOR_PARALLEL}=8")
    assert result.status == 2
    assert "28 attention heads" in result.err
    assert result.json["error"]["hint"] == f"{batches.TENSOR_PARALLEL}=4"


def test_an_image_of_unknown_release_gets_no_key_that_it_may_lack(cli):
    image = ["--image", "team/verl:1"]
    result = dry_run(cli, "MI300X:2", *image, f"{SHARE}=0.7")
    assert not any("fsdp" in word for word in result.json["command"] if word.startswith("critic"))
    fix = dry_run(cli, "MI300X:1", *image).json["error"]["hint"]
    assert fix == "critic.fsdp.optimizer_offload=True"
    assert dry_run(cli, "MI300X:1", *image, fix).status == 0


@pytest.mark.parametrize(
    ("words", "reason", "gib"),
    [
        ("--model team/tuned", "the size of team/tuned", 192),
        ("--model team/Mixtral-8x7B", "the size of team/Mixtral-8x7B", 192),
        ("critic.model.path=/models/judge", "the size of /models/judge", 192),
        ("--gpu MI308X:1", "how much the MI308X has", None),
        ("actor_rollout_ref.rollout.name=sglang", "rollout.name=sglang", 192),
        ("--model team/model-14B trainer.val_only=True", "val_only=True", 192),
        (
            "--model team/model-72B +actor_rollout_ref.model.override_config.num_hidden_layers=2",
            "num_hidden_layers=2",
            192,
        ),
        ("reward.reward_model.enable=True", "reward_model.enable=True", 192),
        (f"{SHARE}=${{oc.env:SHARE}}", "not a plain number", 192),
    ],
)
def test_what_is_unknown_is_said_and_not_refused(cli, words, reason, gib):
    result = dry_run(cli, "MI300X:1", *words.split())
    assert result.json["memory"] == {"needed_bytes": None, "gpu_bytes": gib and gib * GIB}
    assert re.search(f"memory: unknown, since .*{re.escape(reason)}", result.err)


def test_a_launch_that_was_stored_without_an_estimate_opens():
    old = new_run("old", job={"launch": {"prepare": ["a"], "command": ["b"], "notes": []}})
    launch = old.read().spec.launch
    assert (launch.memory.needed_bytes, list(launch.warnings)) == (None, [])
    launch = launch_of("MI300X", 1, 8)
    assert new_run("new", job={"launch": launch}).read().spec.launch.memory == launch.memory


def test_a_local_run_has_no_estimate(cli):
    result = cli("submit", "ppo-gsm8k", "--local", "--dry-run", "--json")
    assert result.json["memory"] == {"needed_bytes": None, "gpu_bytes": None}
    assert "memory" not in result.err


@pytest.mark.parametrize("share", ["60", "0", "-0.5", "high", "True", "nan", "null"])
def test_a_share_that_is_no_fraction_is_refused(cli, share):
    result = dry_run(cli, "MI300X:8", f"{SHARE}={share}")
    assert result.status == 2
    assert f"fix: {SHARE}=0.6" in result.err


def test_a_local_config_outranks_the_folders_name(cli):
    Path("tuned-70B").mkdir()
    Path("tuned-70B/config.json").write_text(json.dumps(MODELS["Qwen2.5-0.5B"]))
    result = dry_run(cli, "MI300X:1", "--model", "tuned-70B")
    assert result.status == 0
    assert "name" not in result.json["notes"][-1]


def test_a_wider_engine_splits_the_models_heads(cli):
    model = model_with(MODELS["Qwen2.5-7B"] | {"num_hidden_layers": 800})
    result = dry_run(cli, "MI300X:8", *model, "--nodes", "16")
    assert values(result.json["command"][3:])[batches.TENSOR_PARALLEL] == 4


def test_the_state_is_what_the_arithmetic_gives():
    actor, critic, share = 7.616e9, 7.071e9, 0.6 * 192 * GIB

    def beside_vllm(*changes, **how):
        return phase(estimate(4, changes, **how), "rollout").floor - share

    assert beside_vllm() == pytest.approx((actor + critic) * 12 / 4, rel=0.001)
    assert beside_vllm(recipe="grpo-gsm8k") == pytest.approx(actor * 12 / 4, rel=0.001)
    for section in ("critic.fsdp", "critic.model.fsdp_config"):
        offloaded = beside_vllm(f"{section}.optimizer_offload=True")
        assert offloaded == pytest.approx((actor * 12 + critic * 4) / 4, rel=0.001)
    in_pairs = beside_vllm(f"{ACTOR_FSDP}.fsdp_size=2", recipe="grpo-gsm8k")
    assert in_pairs == pytest.approx(actor * 12 / 2, rel=0.001)
    lora = beside_vllm("actor_rollout_ref.model.lora_rank=32", recipe="grpo-gsm8k")
    assert lora == pytest.approx((actor * 4 + 80.7e6 * 12) / 4, rel=0.001)


@pytest.mark.parametrize("rows", [pytest.param(rows, id=case) for case, rows in comparisons()])
def test_the_estimate_agrees_with_what_verl_took_on_a_gpu(rows):
    peak = max(row.allocated for row in rows)
    assert peak <= max(row.estimate for row in rows) < peak + 6 * GIB
    for row in rows:
        assert row.floor <= row.allocated, row.phase
        assert -3 * GIB < row.estimate - row.allocated < 6 * GIB, row.phase


def test_an_engine_that_never_sleeps_keeps_its_share_through_the_update():
    awake = estimate(changes=["actor_rollout_ref.rollout.free_cache_engine=False"])
    more = phase(awake, "actor's update").floor - phase(estimate(), "actor's update").floor
    assert more == pytest.approx(0.6 * 192 * GIB)


def test_lora_on_a_large_model_is_collected_layer_by_layer():
    lora = ["actor_rollout_ref.model.lora_rank=32"]
    launch = launch_of("MI300X", 1, 8, lora, "grpo-gsm8k", "Qwen/Qwen2.5-72B")
    assert "actor_rollout_ref.rollout.layered_summon=True" in launch.command
    assert "actor_rollout_ref.rollout.load_format='safetensors'" in launch.command


USERS_CHOICES = [
    [f"{SHARE}={share}" for share in (0.1, 0.4, 0.8, 0.95)],
    [f"{MICRO}=1", "actor_rollout_ref.actor.use_dynamic_bsz=True"],
    [f"data.max_response_length={tokens}" for tokens in (128, 8192, 15000)],
    ["actor_rollout_ref.rollout.tensor_model_parallel_size=1"],
    ["actor_rollout_ref.model.lora_rank=64"],
    ["actor_rollout_ref.model.enable_gradient_checkpointing=False"],
    ["actor_rollout_ref.rollout.free_cache_engine=False"],
    ["critic.fsdp={param_offload:False}", "critic.ppo_max_token_len_per_gpu=65536"],
    [f"{ACTOR_FSDP}.fsdp_size=1"],
    *([each] for each in NO_OFFLOAD[:2]),
]
JOBS = st.fixed_dictionaries(
    {
        "gpu": st.sampled_from(list(GPUS)),
        "nodes": st.sampled_from([1, 1, 2, 3, 16]),
        "per_node": st.sampled_from([1, 4, 8]),
        "overrides": st.tuples(*(st.none() | st.sampled_from(each) for each in USERS_CHOICES)).map(
            lambda chosen: list(filter(None, chosen))
        ),
        "recipe": st.sampled_from(list(RECIPES)),
        "model": st.sampled_from([f"team/model-{size}B" for size in (0.5, 7, 14, 32, 72)]),
    }
)


@given(JOBS)
@settings(max_examples=100)
@pytest.mark.slow
def test_a_job_is_accepted_as_given_or_gets_a_fix_that_works(job):
    try:
        launch = launch_of(**job)
    except BadInput as refusal:
        fix = refusal.hint
    else:
        assert set(job["overrides"]) < set(launch.command)
        sent = parse_overrides(launch.command[3:])
        assert not list(Schema(AMD_BRANCH).unlisted(sent))
        gpus = job["nodes"] * job["per_node"]
        assert batches.size_problems(values(launch.command[3:]), gpus, AMD_BRANCH) == []
        if not launch.warnings:
            assert launch.memory.needed_bytes <= 0.9 * launch.memory.gpu_bytes
            return
        fix = launch.warnings[0].partition("for more room: ")[2]
    nodes, overrides = re.fullmatch(r"(?:--nodes (\d+))?(.*)", fix).groups()
    job["nodes"], job["overrides"] = (
        int(nodes or job["nodes"]),
        job["overrides"] + overrides.split(),
    )
    assert launch_of(**job).warnings == []


@pytest.mark.parametrize(
    "key",
    [
        f"{ACTOR_FSDP}.fsdp_size",
        f"{ACTOR_FSDP}.model_dtype",
        "actor_rollout_ref.model.lora_rank",
        "actor_rollout_ref.model.path",
        "actor_rollout_ref.actor.ppo_max_token_len_per_gpu",
        "actor_rollout_ref.rollout.expert_parallel_size",
        "actor_rollout_ref.rollout.max_model_len",
        "critic.model.path",
        "critic.ppo_max_token_len_per_gpu",
        "data.max_response_length",
    ],
)
def test_an_odd_value_is_planned_or_refused_and_never_a_crash(key):
    for value in ("null", "0", "-1", "1.5", "1e30", "nan", "[1]", "word", "${data.seed}"):
        overrides = [f"{key}={value}", "actor_rollout_ref.actor.use_dynamic_bsz=True"]
        try:
            assert f"{key}=" in " ".join(launch_of("MI300X", 1, 2, overrides).command)
        except BadInput as refusal:
            assert refusal.hint


@given(st.sampled_from(list(MODELS)), st.sampled_from(list(RECIPES)), st.integers(2, 256))
def test_more_gpus_and_leaner_settings_never_need_more(model, recipe, gpus):
    def needs(gpus, *changes):
        found = estimate(gpus, changes, recipe, from_config(MODELS[model]))
        return [each.needed for each in found.phases]

    leaner = [each.replace("False", "True") for each in NO_OFFLOAD]
    for after in (needs(gpus + 1), *(needs(gpus, each) for each in [*leaner, f"{MICRO}=4"])):
        assert all(now <= before for now, before in zip(after, needs(gpus), strict=True))
