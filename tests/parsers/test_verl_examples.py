"""verl's own example scripts, pasted into a submit, for each checkout in TRAINER_PARSERS.

make test-parsers CHECKOUTS=/path/to/verl-0.7.1:/path/to/verl-0.9    (pytest -s shows the figures)
"""

import copy
import functools
from pathlib import Path

import pytest
import yaml
from hydra.errors import HydraException
from omegaconf import OmegaConf

import clusterctl
from tests.parsers import test_verl_configs
from tests.parsers.verl_examples import can_isolate, expand_all
from tests.parsers.verl_keys import compose, keys_of

CHECKOUTS = [each for each in test_verl_configs.CHECKOUTS if Path(each, "examples").is_dir()]
pytestmark = [
    pytest.mark.slow,
    pytest.mark.thorough,
    pytest.mark.skipif(not CHECKOUTS, reason="run make test-parsers CHECKOUTS=a verl checkout"),
]
INPUTS = ("data.train_files", "data.val_files", "actor_rollout_ref.model.path")


@pytest.fixture(autouse=True)
def yaml_parsed_once(monkeypatch):
    """Hydra parses the same files for each command, which is a third of its time."""
    parse = functools.cache(lambda text, loader=None, real=yaml.load: real(text, loader))
    loaders = {}

    def load(stream, Loader):
        # OmegaConf makes its loader's class anew at each call.
        loader = loaders.setdefault(Loader.__qualname__, Loader)
        return copy.deepcopy(parse(stream if isinstance(stream, str) else stream.read(), loader))

    monkeypatch.setattr(yaml, "load", load)


def composed_upstream(checkout, words):
    try:
        return compose(checkout, words)
    except (HydraException, SystemExit):
        return None


def why_it_fails_upstream(checkout, config):
    """What stops a script that composes, whatever the machine."""
    trainer, actor = config.trainer, config.actor_rollout_ref.actor
    is_sized = type(trainer.nnodes) is type(trainer.n_gpus_per_node) is int
    if not (is_sized and all(OmegaConf.select(config, key) for key in INPUTS)):
        return "it leaves its size, model or data empty"
    function = config.reward.custom_reward_function.path
    if function and not function.startswith("/") and not Path(checkout, function).exists():
        return "its reward function is not in the checkout"
    gpus = trainer.nnodes * trainer.n_gpus_per_node
    if of := actor.get("megatron"):
        tensor = of.expert_tensor_parallel_size or of.tensor_model_parallel_size
        if gpus % (tensor * of.expert_model_parallel_size * of.pipeline_model_parallel_size):
            return "Megatron's initialize_model_parallel raises"
    elif "fsdp" in actor.strategy and not actor.use_dynamic_bsz:
        rows = actor.ppo_mini_batch_size * config.actor_rollout_ref.rollout.n
        each = rows * actor.ulysses_sequence_parallel_size // gpus
        if each % (actor.ppo_micro_batch_size_per_gpu or 1):
            return "verl asserts that a micro-batch divides a GPU's rows"
    return None


def plan(checkout, words, upstream):
    """As its author would: on hosts of the script's size, with an image of its release."""
    version = Path(checkout, "verl/version/version").read_text().strip()
    base = "ppo-gsm8k" if upstream.algorithm.adv_estimator == "gae" else "grpo-gsm8k"
    Path("own.yml").write_text(
        f"extends: {base}\nimage: team/verl:1\nframework_version: '{version}'\n"
    )
    has_pool = OmegaConf.select(upstream, "distillation.enabled") or (
        upstream.reward.reward_model.enable_resource_pool
    )
    gpus = max(upstream.trainer.n_gpus_per_node or 8, 8 if has_pool else 1)
    nodes = None if any(word.startswith("trainer.nnodes=") for word in words) else 1
    flags = {"nodes": nodes, "gpu": f"MI325X:{gpus}", "env": {"WANDB_MODE": "offline"}}
    return clusterctl.plan("./own.yml", words, **flags)


def changed_in_silence(words, upstream, ours, planned):
    """The script's settings that reach verl with another value, of which the plan says nothing."""
    said = " ".join([*planned.notes, *planned.prepare[: planned.prepare.index("--")]])
    keys = {word.partition("=")[0].lstrip("+") for word in words} & keys_of(upstream)
    return [
        key
        for key in sorted(keys)
        if (value := OmegaConf.select(upstream, key)) != OmegaConf.select(ours, key)
        # A hub model becomes the folder that the nodes download it to.
        and key not in said
        and f"--hub-model {value} " not in said
    ]


def test_a_script_that_pipes_into_tee_is_expanded(tmp_path):
    if not can_isolate():
        pytest.skip("the scripts run only under unshare, which is not allowed here")
    (tmp_path / "examples").mkdir()
    # More than a pipe holds, so that the write outlasts the reader on any machine.
    script = "{ printf %2000000s; python3 -m verl.trainer.main_ppo a=1; } | tee log\n"
    (tmp_path / "examples/run.sh").write_text(script)
    assert expand_all(tmp_path, tmp_path / "root") == {"examples/run.sh": ["a=1"]}


@pytest.mark.parametrize("checkout", CHECKOUTS)
def test_the_examples_paste_in(checkout, tmp_path):
    if not can_isolate():
        pytest.skip("the scripts run only under unshare, which is not allowed here")
    scripts = expand_all(Path(checkout).resolve(), tmp_path / "root")
    expanded = {script: words for script, words in scripts.items() if words}
    invalid, refused, changed, accepted = {}, {}, {}, 0
    for script, words in expanded.items():
        if any(word.startswith("hydra.searchpath=[pkg://") for word in words):
            invalid[script] = "it composes only with a package that is not verl's"
            continue
        upstream = composed_upstream(checkout, words)
        if why := why_it_fails_upstream(checkout, upstream) if upstream else "Hydra refuses it":
            invalid[script] = why
        try:
            planned = plan(checkout, words, upstream or compose(checkout))
        except clusterctl.BadInput as refusal:
            if not why:
                refused[script] = "; ".join(each.message for each in refusal.problems)
            continue
        ours = compose(checkout, planned.command[3:])
        accepted += 1
        if upstream and (keys := changed_in_silence(words, upstream, ours, planned)):
            changed[script] = keys
    valid = len(expanded) - len(invalid)
    print(
        f"\n{checkout}: {len(scripts)} scripts, {len(expanded)} reach main_ppo, {valid} are valid, "
        f"{valid - len(refused)} of those are accepted, all {accepted} accepted ones compose",
        *(f"  invalid: {script}: {why}" for script, why in invalid.items()),
        *(f"  refused: {script}: {why}" for script, why in refused.items()),
        sep="\n",
    )
    assert changed == {}
    assert valid >= 0.8 * len(scripts) > 0
    assert len(refused) <= 0.05 * valid
