"""What the words of someone's verl script become."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import hydra
import pytest
from hydra.errors import HydraException
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf

import clusterctl
from orchestrator.api import plans
from orchestrator.frameworks import framework
from orchestrator.frameworks.verl import batches
from orchestrator.frameworks.verl.overrides import literal, merged, parse_overrides, values_by_key
from orchestrator.node.prepare import verl as prepare
from orchestrator.planning.plan import planner
from orchestrator.store.fleets import save_fleet
from tests.builders import fleet_of
from tests.conftest import shared
from tests.frameworks.test_verl import RECIPES, needs_verl, recipe_settings
from tests.frameworks.test_verl_releases import recipe_with

ACTOR, REF = "actor_rollout_ref.actor", "actor_rollout_ref.ref"
OFFLOAD = f"{REF}.fsdp_config.param_offload"
ANY_IMAGE = {"image": "team/verl:1"}
TEACHER = "distillation.enabled=True distillation.nnodes=1 distillation.n_gpus_per_node"
BASED = "defaults: [ppo_trainer, _self_]\n"


def plan(words, recipe="grpo-gsm8k", **options):
    wanted = plans.submission(recipe, shlex.split(words), options)
    return planner(wanted, is_dry_run=True)(wanted)


def sent(planned):
    words = planned.launch.command[3:]
    return values_by_key(parse_overrides(word for word in words if not word.startswith("--")))


def said(planned):
    return "\n".join([*planned.launch.notes, *planned.launch.warnings])


def refusal(words, recipe="grpo-gsm8k", **options):
    with pytest.raises(clusterctl.BadInput) as caught:
        plan(words, recipe, **options)
    return "\n".join(f"{each.message}; {each.hint}" for each in caught.value.problems)


def config_file(text, name="mine"):
    Path("conf").mkdir(exist_ok=True)
    Path(f"conf/{name}.yaml").write_text(text)
    return f"--config-path={Path('conf').resolve()} --config-name={name}"


@pytest.mark.slow
@needs_verl
def test_the_shared_cases_compose(cli):
    kinds = ("other-engine", "megatron-batch", "config-name", "false-refusal")
    cases = json.loads(shared("cases/index.json").read_text())
    commands = [each["command"] for each in cases if each["kind"] in kinds]
    assert len(commands) == 7
    for command in commands:
        result = cli(*shlex.split(command)[1:])
        assert result.status == 0, result.err
        actor = prepare.compose(result.json["command"][3:]).actor_rollout_ref.actor
        assert actor.strategy == ("megatron" if "megatron" in command else "fsdp")
        assert actor.ppo_micro_batch_size is None
        cli("--version")  # takes what `compose` printed


@pytest.mark.parametrize("engine", ["megatron", "veomni"])
def test_the_recipes_settings_for_fsdp_give_way_to_another_engine(engine):
    planned = plan(f"model_engine={engine}", "ppo-gsm8k")
    assert not [key for key in sent(planned) if "fsdp" in key]
    assert OFFLOAD in said(planned) and planned.launch.memory.needed_bytes is None
    assert planned.launch.needs_shared_disk == (engine == "megatron")


@pytest.mark.parametrize(
    ("words", "why"),
    [
        (f"model_engine=megatron {OFFLOAD}=True", "a key of model_engine=dp"),
        (f"{ACTOR}.megatron.param_offload=True", "add model_engine=megatron"),
        (f"model_engine=megatron {ACTOR}.megatron.param_ofload=1", "megatron.param_offload=1?"),
        ("model_engine=megatorn", "did you mean megatron?"),
        ("model_engine=mindspeed", "Ascend"),
        ("--config-name=ppo_trainr", "did you mean ppo_trainer?"),
        ("--multirun", "of Hydra's flags"),
        ("--config-name", "has no value"),
        ("~trainer.nothing", "no key trainer.nothing to remove"),
        ("actor_rollout_ref.rollout.n=1", "no group to be compared with"),
        ("distillation.enabled=True", "distillation.nnodes=1"),
        (f"{batches.MICRO_BATCH}=2 {ACTOR}.ppo_micro_batch_size=32", "together with"),
    ],
)
def test_what_verl_would_refuse_is_refused(words, why):
    assert why in refusal(words)


@pytest.mark.parametrize(
    ("words", "nodes", "why"),
    [
        ("tensor_model=4 pipeline_model=3", 3, None),
        ("tensor_model=4 pipeline_model=3", 2, "groups of 12"),
        ("tensor_model=2 context=3", 1, "groups of 6"),
        ("tensor_model=4 expert_model=8", 2, "groups of 32"),
        ("tensor_model=4 expert_model=8 expert_tensor=1", 2, None),
        ("tensor_model=1", 3, "cannot be shared evenly by 24 GPUs"),
        ("tensor_model=4", 3, "cannot be shared evenly by 6 data-parallel ranks"),
    ],
)
def test_megatron_shares_a_batch_among_its_data_parallel_ranks(words, nodes, why):
    sizes = [f"{ACTOR}.megatron.{each.replace('=', '_parallel_size=')}" for each in words.split()]
    words = f"model_engine=megatron {batches.BATCH}=192 {batches.MINI_BATCH}=64 {' '.join(sizes)}"
    if why:
        assert why in refusal(words, nodes=nodes)
    else:
        assert sent(plan(words, nodes=nodes))[batches.MINI_BATCH] == 64


@pytest.mark.parametrize(
    "split",
    [
        f"model_engine=veomni {ACTOR}.veomni.ulysses_parallel_size=4",
        f"model_engine=megatron {ACTOR}.megatron.context_parallel_size=4",
        f"{ACTOR}.fsdp_config.ulysses_sequence_parallel_size=4",
    ],
)
def test_gpus_that_split_a_row_count_once_and_share_its_tokens(split):
    words = f"{batches.BATCH}=4 {batches.MINI_BATCH}=4 {ACTOR}.use_dynamic_bsz=True"
    words += f" {ACTOR}.ppo_max_token_len_per_gpu=512"
    assert sent(plan(f"{words} {split}", nodes=2))[batches.BATCH] == 4
    why = refusal(f"{words} {split.replace('=4', '=2')}", nodes=2)
    assert "by 8 data-parallel ranks" in why and "can have 2048 tokens" in why


@pytest.mark.slow
@given(RECIPES, st.sampled_from([1, 2, 4, 8, 24]), st.integers(1, 40), st.integers(0, 2))
def test_the_recipes_sizes_give_way_to_any_batch_that_the_gpus_can_share(name, ranks, rows, split):
    usual, gpus = recipe_settings(name), ranks * 2**split
    own = {"model_engine": "megatron", f"{ACTOR}.megatron.tensor_model_parallel_size": 2**split}
    own |= {"critic.megatron.tensor_model_parallel_size": 2**split, batches.BATCH: rows * ranks}
    fitted = usual | batches.fit_to_gpus(usual, gpus) | own
    assume(own[batches.BATCH] <= fitted[batches.MINI_BATCH])
    final = fitted | batches.give_way(fitted, gpus, "0.9", own)
    assert final.items() >= own.items()
    samples = final[batches.MINI_BATCH] * final.get(batches.SAMPLES, 1)
    assert samples % (ranks * final[batches.MICRO_BATCH]) == 0
    assert final[batches.BATCH] % final[batches.MINI_BATCH] == 0


def test_a_smaller_batch_takes_the_recipes_mini_batch_with_it():
    planned = plan(f"{batches.BATCH}=128")
    assert sent(planned)[batches.MINI_BATCH] == 128
    assert f"{batches.MINI_BATCH}=128" in said(planned).partition("and your settings:")[2]


@pytest.mark.parametrize(
    ("words", "now", "gone"),
    [
        (
            f"{ACTOR}.ppo_micro_batch_size=64",
            {batches.MICRO_BATCH: 4},
            f"{ACTOR}.ppo_micro_batch_size",
        ),
        (
            "reward_model.reward_manager=dapo",
            {"reward.reward_manager.name": "dapo"},
            "reward_model.reward_manager",
        ),
        (f"~{ACTOR}.use_kl_loss", {}, f"{ACTOR}.use_kl_loss"),
        ("~data.filter_overlong_prompts", {}, "data.filter_overlong_prompts"),
        (f"model_engine=megatron ~{OFFLOAD}", {}, OFFLOAD),
        ("trainer.use_legacy_worker_impl=disable", {}, "trainer.use_legacy_worker_impl"),
        ("trainer.device=npu", {}, "trainer.device"),
        ("trainer.del_local_ckpt_after_load=True", {}, "trainer.del_local_ckpt_after_load"),
        ("trainer.logger=tensorboard", {"trainer.logger": ["console", "tensorboard"]}, None),
        ("trainer.n_gpus_per_node=4", {"trainer.n_gpus_per_node": 8}, None),
        (
            f"{ACTOR}.checkpoint.save_contents=[hf_model]",
            {f"{ACTOR}.checkpoint.save_contents": ["model", "hf_model"]},
            None,
        ),
    ],
)
def test_a_setting_is_translated_with_a_note(words, now, gone):
    planned = plan(words)
    assert sent(planned).items() >= now.items()
    assert gone not in {word.partition("=")[0].lstrip("~+") for word in planned.launch.command}
    assert words.split()[-1].partition("=")[0] in said(planned)


@pytest.mark.parametrize(
    ("words", "warning"),
    [
        (f"algorithm.adv_estimator=grpo {batches.SAMPLES}=1", "no group"),
        ("actor_rollout_ref.rollout.multi_turn.tool_config_path=a/b.yaml", "has no a/b.yaml"),
        (f"{ACTOR}.checkpoint.save_contents=[model,extra]", "lacks optimizer,"),
    ],
)
def test_what_verl_starts_with_but_may_not_be_meant_is_warned_of(words, warning):
    assert warning in "".join(plan(words).launch.warnings)


@pytest.mark.parametrize(
    ("words", "key", "value"),
    [
        ("custom_reward_function={path:/r.py,name:f}", "custom_reward_function.path", "/r.py"),
        ("reward_model={enable:true,model:{path:/m}}", "reward_model.model_path", "/m"),
    ],
)
def test_an_older_reward_key_within_a_mapping_is_moved_too(words, key, value):
    assert sent(plan(words, recipe_with("team/verl:1", "0.9")))[f"reward.{key}"] == value


def test_an_older_reward_key_set_to_null_leaves_the_newer_one_as_verl_does():
    old, new = "custom_reward_function.path", "reward.custom_reward_function.path"
    assert sent(plan(f"{new}=/code/r.py {old}=null"))[new] == "/code/r.py"
    assert sent(plan(f"{old}=/code/r.py {old}=null"))[new] is None


def test_a_misspelt_key_in_a_file_is_warned_of():
    flags = config_file(f"{BASED}data: {{train_batch_sise: 4, of_my_own: 1, seed: 1}}\nlr: 1")
    (warning,) = plan(flags).launch.warnings
    assert "data.train_batch_sise" in warning and "data.train_batch_size?" in warning


def test_a_key_that_the_recipe_does_not_set_is_for_hydra_to_delete():
    assert "~data.val_batch_size" in plan("~data.val_batch_size").launch.command


def test_a_key_that_the_scripts_verl_lacked_is_no_longer_added():
    assert "data.shuffle=False" in plan("+data.shuffle=False").launch.command
    assert "++data.shuffle=False" in plan("+data.shuffle=False", **ANY_IMAGE).launch.command


def test_what_cannot_be_judged_here_is_passed_on():
    planned = plan(
        f"trainer.of_next_year=1 '{batches.MINI_BATCH}=${{{batches.BATCH}}}'", **ANY_IMAGE
    )
    assert "trainer.of_next_year=1" in planned.launch.command
    assert "will judge these keys before training starts: trainer.of_next_year" in said(planned)
    assert "batch sizes are not checked" in said(planned)
    assert "did you mean" in refusal("data.train_bach_size=1", **ANY_IMAGE)


def test_a_whole_script_is_told_what_the_recipe_adds():
    inputs = "actor_rollout_ref.model.path=/m data.train_files=/d/a data.val_files=/d/b"
    notes = plan(f"python3 -m verl.trainer.main_ppo {inputs} {batches.SAMPLES}=4").launch.notes
    (note,) = (each for each in notes if "the recipe adds" in each)
    assert f"{ACTOR}.use_kl_loss=True" in note and f"{batches.SAMPLES}=" not in note


@pytest.mark.slow
def test_a_scripts_size_folder_and_pruning_are_taken_unless_a_flag_says_otherwise():
    save_fleet(fleet_of(4))
    words = "trainer.nnodes=2 trainer.default_local_dir=/nfs/c/ trainer.max_actor_ckpt_to_keep=5"
    for flags, nodes, folder, kept in (
        ({}, 2, "/nfs/c/a", 5),
        ({"nodes": 4, "checkpoint_dir": "/d", "keep_checkpoints": 1}, 4, "/d/a", 1),
    ):
        planned = plan(words, name="a", **flags)
        assert planned.cluster.nodes == sent(planned)["trainer.nnodes"] == nodes
        assert planned.spec.checkpoint_dir == sent(planned)["trainer.default_local_dir"] == folder
        assert planned.submission.policy.keep_checkpoints == kept
        assert "trainer.max_actor_ckpt_to_keep" not in sent(planned)
        assert all(each in said(planned) for each in (f"{nodes} x 8 GPUs", folder, "keep=5"))
    assert "=ckpts is left out" in said(plan("trainer.default_local_dir=ckpts"))
    with pytest.raises(clusterctl.BadInput, match=r"trainer\.nnodes asks for 5 hosts"):
        planner(plans.submission("grpo-gsm8k", ["trainer.nnodes=5"], {}), is_dry_run=False)
    with pytest.raises(clusterctl.BadInput, match="share their number of GPUs"):
        clusterctl.plan_sweep("grpo-gsm8k", sweep=["trainer.nnodes=1,2"])


@pytest.mark.parametrize(
    ("words", "flag", "hosts", "trainer"),
    [
        (f"{TEACHER}=4 trainer.nnodes=1 trainer.n_gpus_per_node=4", None, 1, (1, 4)),
        (f"{TEACHER}=4 trainer.nnodes=1 trainer.n_gpus_per_node=8", None, 2, (1, 8)),
        (f"{TEACHER}=4 trainer.nnodes=1 trainer.n_gpus_per_node=8", 1, 1, (1, 4)),
        (f"{TEACHER}=8", 3, 3, (2, 8)),
    ],
)
def test_a_teacher_gets_gpus_beside_the_trainers(words, flag, hosts, trainer):
    planned = plan(f"{words} {batches.SAMPLES}=1", nodes=flag)
    shape = tuple(sent(planned)[f"trainer.{key}"] for key in ("nnodes", "n_gpus_per_node"))
    assert (planned.cluster.nodes, shape) == (hosts, trainer)
    assert planned.launch.ranks == trainer[0] * trainer[1]


@pytest.mark.parametrize(
    "words",
    [
        "reward_model.enable=True reward_model.enable_resource_pool=True reward_model.nnodes=1",
        "trainer.v1.trainer_mode=separate_async actor_rollout_ref.rollout.nnodes=1",
    ],
)
def test_so_do_a_reward_model_and_a_separate_rollout(words):
    assert sent(plan(words, nodes=3, **ANY_IMAGE))["trainer.nnodes"] == 2


def test_a_teacher_cannot_have_all_the_gpus():
    assert "none to train on; --nodes 2" in refusal(f"{TEACHER}=8", nodes=1)


@pytest.mark.parametrize("words", ["model_engine=megatron", "-cn ppo_megatron_trainer.yaml"])
def test_megatron_is_chosen_as_the_release_does(words):
    old, new = (plan(words, recipe_with("team/verl:1", each)) for each in ("0.7", "0.9"))
    assert old.launch.command[3] == "--config-name=ppo_megatron_trainer"
    assert "model_engine" not in sent(old) and sent(new)["model_engine"] == "megatron"


@pytest.mark.parametrize(
    "flags",
    [
        "--config-name=ppo_megatron_trainer",
        "-cn ppo_megatron_trainer -cp config",
        "-cd=config -cn=ppo_megatron_trainer",
    ],
)
def test_hydras_flags_need_no_dashes_before_them(cli, flags):
    result = cli("submit", "grpo-gsm8k", *flags.split(), "--dry-run", "--json")
    assert "model_engine=megatron" in result.json["command"]


def test_sizes_that_suit_only_the_scripts_gpus_are_refused_with_the_change_of_gpus():
    sizes = f"data.train_batch_size=12 {ACTOR}.ppo_mini_batch_size=12 {batches.SAMPLES}=5"
    script = f"{sizes} trainer.nnodes=1 trainer.n_gpus_per_node=4"
    assert sent(plan(script, gpu="MI325X:4"))["data.train_batch_size"] == 12
    assert refusal(script).count("n_gpus_per_node=4 becomes trainer.n_gpus_per_node=8") == 1
    assert "becomes" not in refusal(sizes, nodes=1)


def test_a_file_of_ones_own_outranks_the_recipe_and_gives_way_to_the_command_line():
    config_file(f"{BASED}data: {{train_batch_size: 512, seed: 1}}\ntrainer: {{nnodes: 1}}", "base")
    flags = config_file(
        "hydra: {searchpath: ['file://verl/trainer/config']}\ndefaults: [base, _self_]\n"
        "actor_rollout_ref: {actor: {optim: {lr: 3e-6}}, rollout: {seed: '${data.seed}'}}"
    )
    planned = plan(f"{flags} data.seed=2")
    assert not [word for word in planned.launch.command if word.startswith("--") or "hydra" in word]
    keys = (batches.BATCH, "data.seed", f"{ACTOR}.optim.lr", "actor_rollout_ref.rollout.seed")
    assert [sent(planned)[key] for key in keys] == [512, 2, 3e-6, "${data.seed}"]
    assert planned.cluster.nodes == 1
    config_file(f"{BASED}trainer: {{nnodes: 1}}", "base")
    assert plan(f"{flags} data.seed=2").spec.request != planned.spec.request


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("data: {seed: 1}", "list its folder under `files:`"),
        ("defaults: [_self_, ppo_trainer]", "do not start with"),
        ("defaults: [mine]", "among its own defaults"),
        ("defaults: ppo_trainer", "not a list"),
        ("data: [", "mine.yaml"),
        (f"{BASED}reward: {{api_key: hunter2}}", "looks like a secret"),
    ],
)
def test_a_file_that_cannot_be_used_is_refused(text, why):
    assert why in refusal(config_file(text))


def test_a_file_that_only_the_hosts_have_is_mounted_and_outranks_the_recipe():
    planned = plan("--config-path /nfs/conf --config-name mine data.seed=1")
    assert planned.launch.command[3:5] == ["--config-path=/nfs/conf", "--config-name=mine"]
    assert planned.launch.host_paths == {"/nfs/conf": False}
    assert not sent(planned).keys() & {
        batches.BATCH,
        "algorithm.adv_estimator",
        "critic.model.path",
    }
    assert "except the model Qwen/Qwen2.5-7B-Instruct" in said(planned)
    verl = framework("verl")
    longer = verl.with_steps(verl.resume_command(planned.launch.command, "/c/global_step_4"), 9)
    assert verl.given_step(longer) == 4 and longer[:5] == planned.launch.command[:5]


@pytest.mark.slow
@needs_verl
@pytest.mark.parametrize("flag", ["--config-path", "--config-dir"])
def test_the_nodes_compose_what_hydras_own_program_does(flag):
    package = prepare._installed_verl()[0]
    search = f"hydra: {{searchpath: ['file://{package}/trainer/config']}}\n"
    config_file(
        search * (flag == "--config-path") + f"{BASED}trainer: {{max_actor_ckpt_to_keep: 1}}"
    )
    Path("main.py").write_text(
        f"import hydra\nhydra.main('{package}/trainer/config', 'ppo_trainer', None)(print)()"
    )
    words = [f"{flag}={Path('conf').resolve()}", "--config-name=mine", "data.seed=7"]
    shown = subprocess.run(
        [sys.executable, "main.py", *words, "--cfg=job"], capture_output=True, text=True, check=True
    )
    config = prepare.compose(words)
    assert OmegaConf.to_yaml(config) == shown.stdout
    with pytest.raises(SystemExit):
        prepare.refuse_own_pruning(config)


_VALUES = st.sampled_from(["1", "2", "null", "[1]", "{x:3}", "{y:4}"])
_KEYS = st.sampled_from(["a", "a.x", "a.y", "b"])
_WORDS = st.builds("{}{}={}".format, st.sampled_from(["", "+", "++"]), _KEYS, _VALUES)


@pytest.mark.slow
@pytest.mark.thorough
@settings(max_examples=300)
@given(st.lists(_WORDS | _KEYS.map("~{}".format), min_size=2, max_size=4))
def test_merging_overrides_does_not_change_what_hydra_makes_of_them(words):
    Path("base.yaml").write_text("a: {x: 0}")
    with hydra.initialize_config_dir(str(Path.cwd()), version_base=None):
        try:
            wanted = hydra.compose("base", words)
        except (HydraException, ValueError):
            return
        assert hydra.compose("base", list(map(str, merged(parse_overrides(words))))) == wanted


_PLAIN = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text("a'\\ ,:$")
)


@given(st.recursive(_PLAIN, lambda inner: st.lists(inner, max_size=3), max_leaves=4))
def test_a_value_of_a_file_reads_back_from_its_override(value):
    assert parse_overrides([f"a={literal(value)}"])[0].value == value


@pytest.mark.parametrize(
    ("words", "warning"),
    [
        ("trainer.save_freq=-1", "no checkpoint to recover from or to export"),
        ("trainer.save_freq=0", "no checkpoint to recover from or to export"),
        ("actor_rollout_ref.rollout.name=trtllm", "needs NVIDIA GPUs"),
        ("actor_rollout_ref.rollout.name=sglang", "is built for vLLM"),
        ("data.train_files=/tmp/d/a.parquet", "/tmp/d/a.parquet is in the containers' own /tmp"),
        ("'data.val_files=[/mnt/a.parquet,/tmp/b.parquet]'", "/tmp/b.parquet is in the"),
    ],
)
def test_a_pasted_setting_that_would_waste_the_run_gets_a_warning(words, warning):
    assert not any(warning in each for each in plan("").launch.warnings)
    assert any(warning in each for each in plan(words).launch.warnings)


def test_ones_own_image_and_scratch_folders_get_no_warning():
    words = "actor_rollout_ref.rollout.name=sglang trainer.validation_data_dir=/tmp/dumps"
    assert plan(words, **ANY_IMAGE).launch.warnings == plan("", **ANY_IMAGE).launch.warnings


def test_a_script_finds_the_mounted_paths_among_the_notes():
    notes = plan("data.train_files=/mnt/a.parquet").launch.notes
    assert "/mnt/a.parquet is mounted from the hosts, unless the image has it" in notes
