"""What the nodes do for slime and Miles: the trial, and the model's flags."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.frameworks.common.flags import flag_problems
from orchestrator.node.prepare import hub, main, megatron_flags
from orchestrator.node.prepare.megatron import LAUNCHER
from orchestrator.node.prepare.megatron_flags import ArchitectureError, check, derive
from tests.conftest import CHECKOUT
from tests.frameworks.megatron_models import CONFIGS
from tests.lab.sysfs import write

QWEN = CONFIGS["qwen3-8B"]


@pytest.mark.parametrize("model", CONFIGS)
def test_both_trainers_have_the_derived_flags(model):
    flags = derive(CONFIGS[model])
    assert [*flag_problems(flags, "slime"), *flag_problems(flags, "miles")] == []
    check(CONFIGS[model], flags)


def test_transformers_5_spells_the_same_model_otherwise():
    old = CONFIGS["llama3.1-8B-Instruct"]
    new = {key: value for key, value in old.items() if not key.startswith("rope_")}
    new["rope_parameters"] = {**old["rope_scaling"], "rope_theta": old["rope_theta"]}
    assert derive(new) == derive(old)
    assert derive(new)["--rotary-base"] == ["500000"]


def test_dense_layers_among_the_experts():
    config = {**CONFIGS["qwen3-30B-A3B"], "num_hidden_layers": 6, "norm_topk_prob": False}
    flags = derive({**config, "decoder_sparse_step": 2, "mlp_only_layers": [3]})
    assert flags["--moe-layer-freq"] == ["[0,1,0,0,0,1]"]
    assert "--moe-router-pre-softmax" in flags


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rope_scaling": {"type": "yarn", "factor": 4}}, "rope_type yarn"),
        ({"attention_bias": True}, "attention_bias True"),
        ({"use_sliding_window": True}, "use_sliding_window True"),
        ({"hidden_act": "gelu"}, "hidden_act gelu"),
        ({"model_type": "qwen3_vl", "text_config": QWEN}, "model_type qwen3_vl"),
        ({"hidden_size": "4096"}, "no usable hidden_size"),
    ],
)
def test_what_the_flags_would_leave_out_is_refused(change, message):
    with pytest.raises(ArchitectureError, match=message):
        derive({**QWEN, **change})


_VALUES = st.none() | st.booleans() | st.integers(-1, 200) | st.floats() | st.text(max_size=3)
_KEYS = [*CONFIGS["qwen3-30B-A3B"], "rope_scaling", "text_config", "mlp_only_layers"]


@given(st.sampled_from(list(CONFIGS)), st.dictionaries(st.sampled_from(_KEYS), _VALUES, max_size=2))
def test_any_config_gives_flags_that_fit_it_or_a_refusal(model, change):
    config = {**CONFIGS[model], **change}
    try:
        flags = megatron_flags.missing(config, {})
    except ArchitectureError:
        return
    assert list(flag_problems(flags, "slime")) == []
    check(config, flags)


@pytest.fixture
def node(monkeypatch):
    """Runs the preparation of a hub model. Gives what it downloaded, and whether it failed."""
    shutil.copytree(CHECKOUT / "tests/lab/image/slime", home := Path.cwd() / "source")
    downloads = []

    def prepare(*words, config=QWEN):
        def download(part):
            def fill(name, folder):
                downloads.append(part)
                write(folder / "config.json", json.dumps(config))

            return fill

        monkeypatch.setattr(hub, "download_config", download("config"))
        monkeypatch.setattr(hub, "download_model", download("weights"))
        model = ["--model", "hub", "team/model", str(Path.cwd() / "model")]
        monkeypatch.setattr(sys, "argv", ["prepare", *model, f"--python-path={home}", *words])
        with pytest.raises(SystemExit) as stopped:
            main.main()
        return downloads, bool(stopped.value.code)

    return prepare


def trainer(*further):
    folder = Path.cwd()
    words = [f"--{name}={folder}/model" for name in ("hf-checkpoint", "save", "load", "ref-load")]
    words += ["--num-rollout=2", "--save-interval=1", "--prompt-data=a", "--actor-num-nodes=1"]
    words += ["--actor-num-gpus-per-node=1", "--eval-prompt-data", "b", "c", *further]
    return "--trainer=" + shlex.join(["python3", *LAUNCHER, f"{folder}/source/train.py", *words])


@pytest.mark.slow
def test_a_sound_trainer_is_tried_and_then_gets_its_model(node):
    assert node(trainer()) == (["config", "weights"], False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("train.py", "from json import GRAPH", "train.py, line 1: ImportError: cannot import name"),
        ("slime/rollout/sglang_rollout.py", "import no_latex", "No module named 'no_latex'"),
        ("convert.py", "import no_bridge", "No module named 'no_bridge'"),
        ("train.py", "import os; os.kill(os.getpid(), 9)", "it ended with status -9"),
        ("train.py", "def parse_args(): raise TypeError('old router')", "TypeError: old router"),
    ],
)
def test_nothing_is_downloaded_for_a_trainer_that_cannot_start(node, capsys, file, text, message):
    write(Path("source/convert.py"), "")
    write(Path("source", file), text)
    converter = ["--convert-into=converted", "--", "python3", "source/convert.py"]
    assert node(trainer(), *converter) == ([], True)
    assert message in capsys.readouterr().out


@pytest.mark.slow
def test_nothing_is_downloaded_for_a_command_that_the_parser_refuses(node, capsys):
    assert node(trainer("--num-rollout=many")) == ([], True)
    assert "refuses its command: argument --num-rollout: invalid int" in capsys.readouterr().out


@pytest.mark.slow
def test_no_weights_are_downloaded_for_a_model_that_the_flags_do_not_fit(node, capsys):
    assert node(trainer("--tensor-model-parallel-size=16")) == (["config"], True)
    assert "8 query groups cannot be split 16 ways" in capsys.readouterr().out


@pytest.mark.parametrize(("layers", "fails"), [(36, False), (28, True)])
def test_the_stored_preparation_of_an_earlier_release_still_runs(node, layers, fails):
    assert node(f"--expect=--num-layers:num_hidden_layers:{layers}") == (["weights"], fails)


@pytest.mark.slow
def test_the_launcher_becomes_the_script_with_the_models_flags(tmp_path):
    write(tmp_path / "config.json", json.dumps(CONFIGS["qwen3-30B-A3B"]))
    write(script := tmp_path / "script.py", "import sys; print(*sys.argv[1:]); sys.exit(7)")
    own = ["--hf-checkpoint", str(tmp_path), "--moe-router-topk", "4", "--seed=-1"]
    launcher = [sys.executable, "-m", "orchestrator.node.prepare.megatron", script]
    done = subprocess.run([*launcher, "~--moe-grouped-gemm", *own], capture_output=True, text=True)
    words = done.stdout.splitlines()[-1].split()
    assert (done.returncode, words[:2], words[-len(own) :]) == (7, ["--num-layers", "48"], own)
    assert words.count("--moe-router-topk") == 1 and "--moe-grouped-gemm" not in done.stdout
