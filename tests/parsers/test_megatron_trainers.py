"""slime and Miles at the recipes' commits, with the libraries of their images.

make test-parsers CHECKOUTS=slime:miles:NVIDIA/Megatron-LM:radixark/Megatron-LM, each a git clone
"""

import json
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from orchestrator.frameworks.common import flags as f
from orchestrator.models.recipe import load_recipe
from orchestrator.node.prepare import cache, megatron_flags
from orchestrator.node.prepare.formats import Conversion
from orchestrator.node.prepare.megatron import Command
from tests.conftest import shared
from tests.frameworks.megatron_models import CONFIGS
from tests.lab.sysfs import write
from tests.parsers import imports
from tests.parsers.images import FOLDERS, IMAGES, exported, flags_of, release, results, run

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not FOLDERS, reason="run make test-parsers")]
each_image = pytest.mark.parametrize("image", IMAGES.values(), ids=list(IMAGES))
_ONE_EACH = {image.trainer: image for image in IMAGES.values()}
each_trainer = pytest.mark.parametrize("image", _ONE_EACH.values(), ids=list(_ONE_EACH))
TOOLS = ("tools/convert_hf_to_torch_dist.py", "tools/convert_torch_dist_to_hf.py")


def planned(cli, image, *words):
    result = cli("submit", image.recipe, "--dry-run", "--json", f"--gpu={image.gpu}:8", *words)
    assert result.status == 0, result.err
    return result.json


def unresolved(image, source):
    """The FSDP back end is left out, since clusterctl refuses it."""
    roots = {name: release(name, getattr(image, name)) for name in ("sglang", "ray")}
    files = [*source.glob(f"{image.trainer}*/**/*.py"), *(source / n for n in ("train.py", *TOOLS))]
    used = (file for file in files if "fsdp_utils" not in file.parts)
    return {name for file in used for name in imports.unresolved(file, roots)}


def test_these_are_the_recipes_images():
    shipped = [load_recipe(f"{trainer}-qwen3-4b") for trainer in _ONE_EACH]
    found = {each.image_for(target) for each in shipped for target in ("gfx942", "gfx950")}
    assert found - {None} == set(IMAGES)
    for name, image in IMAGES.items():
        assert load_recipe(image.recipe).image_for(image.gpu_target) == name


def test_slimes_dockerfile_names_these_releases():
    image = _ONE_EACH["slime"]
    dockerfile = (image.source / "docker/Dockerfile.rocm").read_text()
    assert re.findall(r'^RUN pip install "ray\[.*\]==(.*)"', dockerfile, re.M) == [image.ray]
    assert f"git checkout {image.megatron_commit}" in dockerfile
    assert 'ARG SGL_BRANCH="8ecf6b9d' in dockerfile


@each_image
def test_every_import_of_sglang_and_ray_resolves(image):
    missing = unresolved(image, image.source)
    if image.trainer == "miles":
        # Its images have a branch of SGLang, of which the miles-rl wheel holds a copy.
        missing = {name for name in missing if not imports.has(*name.rsplit(".", 1), FOLDERS[-1])}
    assert missing == set()


def test_the_slime_of_the_first_release_is_found_not_to_fit():
    source = exported("THUDM/slime", "eed083a4f0a296e9fe72dc4c63b3f702b31d06c9")
    image = _ONE_EACH["slime"]
    assert "sglang.srt.constants.GPU_MEMORY_TYPE_CUDA_GRAPH" in unresolved(image, source)
    done = run([source, *image.python_path[1:]], "slime", "try", "--", source / "train.py")
    assert done.returncode == 1
    assert "cannot import name 'GPU_MEMORY_TYPE_CUDA_GRAPH'" in done.stdout


@each_image
def test_the_nodes_trial_passes_the_recipe_and_refuses_a_wrong_choice(cli, image):
    trial = [image.trainer, "try", *(image.source / tool for tool in TOOLS), "--"]
    trial += [image.source / "train.py", *Command.parse(planned(cli, image)["command"]).words]
    done = run(image.python_path, *trial)
    assert done.returncode == 0, done.stdout[-2000:]
    done = run(image.python_path, *trial, "--advantage-estimator=gpro")
    assert done.returncode == 1
    assert "refuses its command: argument --advantage-estimator: invalid choice" in done.stdout


@each_image
def test_the_parser_takes_the_command_for_each_size_and_model(cli, image):
    def words(model, nodes, *further):
        write(Path(model, "config.json"), json.dumps(CONFIGS[model]))
        command = Command.parse(
            planned(cli, image, f"--nodes={nodes}", f"--model=./{model}")["command"]
        )
        # The parser opens these two.
        here = ["--hf-checkpoint", str(Path(model).resolve()), "--ref-load", str(Path.cwd())]
        return 8 * nodes, [*command.added_words(CONFIGS[model]), *command.words, *here, *further]

    commands = [words("qwen3-4B", nodes) for nodes in (1, 3, 4)]
    commands += [words(model, 2) for model in CONFIGS]
    commands += [words("qwen3-4B", 1, "--num-layers", "35")]
    *batches, wrong = results(image.python_path, image.trainer, "parse", commands)
    assert batches == [256, 264, 256, *[256] * len(CONFIGS)]
    assert "num_layers 35" in wrong


@each_image
def test_the_list_of_flags_has_the_parsers(image):
    listed = f.known_flags(image.trainer)
    assert set(flags_of(image)) - set(listed) == set()


def script_flags(file):
    shown = f'source {shlex.quote(str(file))}; printf "%s\\n" "${{MODEL_ARGS[@]}}"'
    done = subprocess.run(["bash", "-c", shown], capture_output=True, text=True, check=True)
    return f.merge(f.parse_flags(done.stdout.splitlines()))


@each_trainer
@pytest.mark.parametrize("model", CONFIGS)
def test_the_derived_flags_are_those_of_the_trainers_own_script(image, model):
    def meaning(flags):
        """With Megatron's defaults, and one spelling for the same thing."""
        head_size = int(flags["--hidden-size"][0]) // int(flags["--num-attention-heads"][0])
        whole = {
            "--kv-channels": [str(head_size)],
            "--rotary-percent": ["1.0"],
            "--moe-router-score-function": ["softmax"],
            **flags,
        }
        if whole.pop("--position-embedding-type", None) == ["rope"]:
            whole["--use-rotary-position-embeddings"] = []
        if factor := whole.pop("--rotary-scaling-factor", None):
            whole["--rope-scaling-factor"] = factor
        return {
            name: [float(each) if each[0].isdigit() else each for each in values]
            for name, values in whole.items()
            if megatron_flags.is_architecture(name)
        }

    theirs = script_flags(image.source / f"scripts/models/{model}.sh")
    assert meaning(megatron_flags.derive(CONFIGS[model])) == meaning(theirs)
    megatron_flags.check(CONFIGS[model], theirs)


@each_trainer
def test_the_converter_gets_the_architecture_of_any_pasted_model(image):
    scripts = (image.source / "scripts/models").glob("*.sh")
    texts = (re.sub(r"#.*", "", file.read_text()) for file in scripts)
    names = {name for text in texts for name in re.findall(r"(?<!\S)--[\w-]+", text)}
    assert len(names) > 50
    # These say how to train or to compute, or the converter sets them itself.
    assert {name for name in names if not megatron_flags.is_architecture(name)} <= {
        *("--attention-dropout", "--hidden-dropout", "--attention-softmax-in-fp32"),
        *("--max-position-embeddings", "--seq-length", "--moe-aux-loss-coeff"),
        *("--moe-permute-fusion", "--moe-token-dispatcher-type", "--moe-token-drop-policy"),
    }


def _dapo(label):
    question = "What is it? End with a line of the form Answer: \\boxed{$Answer}"
    return {"prompt": [{"role": "user", "content": question}], "label": label}


def _verl(label):
    truth = {"style": "rule", "ground_truth": label}
    return {"data_source": "math_dapo", "prompt": _dapo(label)["prompt"], "reward_model": truth}


def _gsm8k(label):
    return {"question": "How many?", "answer": f"First 2 + 2 = <<2+2=4>>4.\n#### {label}"}


def _math(label):
    return {"problem": "Find $x$.", "solution": f"As $x^{{2}} > 0$, it is $\\boxed{{{label}}}$."}


# A set's layout, and for each row its answer, a model's way to write that, and a wrong one.
SETS = {
    # All numbers, which pandas would turn into such; and 0 as a number counts as no label.
    _dapo: [("34", "34", "35"), ("0", "0", "1"), ("-3", "-3", "3"), ("070", "70", "7")],
    _verl: [("113", "113", "11")],
    _gsm8k: [("72", "72", "4"), ("1,250", "1250", "250"), ("0", "0", "4")],
    _math: [
        ("\\frac{1}{2}", "\\dfrac{1}{2}", "2"),
        ("3\\sqrt{2}", "3 \\sqrt{2}", "2\\sqrt{3}"),
        ("(1, -2)", "(1,-2)", "(-2, 1)"),
    ],
}


def responses(right, wrong):
    """Right and wrong without thinking, the same with it, and a response that was cut off."""
    plain = [f"Adding up, the answer is $\\boxed{{{each}}}$." for each in (right, wrong)]
    drafts = [f"<think>\nIs it \\boxed{{{each}}}? No.\n</think>\n\n" for each in (wrong, right)]
    return [*plain, *map(str.__add__, drafts, plain), f"<think>\nIt may be {right}, but"]


def scoring(cli, image, file, answers):
    """What scores the set as the recipe has it converted, and its rows."""
    plan = planned(cli, image, "--nodes=1", f"--data={file}", "--", "--rollout-batch-size=1")
    row_format = plan["prepare"][plan["prepare"].index("--data") + 1]
    rows = list(cache.read_splits("path", str(file), Conversion(row_format, {}))["train"])
    cache.write_rows(rows, converted := Path(f"converted-{file.name}").resolve())
    (rm_type,) = Command.parse(plan["command"]).flags["--rm-type"]
    return (rm_type, str(converted), [responses(*each) for each in answers]), rows


@each_trainer
def test_the_reward_tells_right_from_wrong(cli, image):
    entries = []
    for layout, answers in SETS.items():
        file = Path(f"{layout.__name__}.jsonl").resolve()
        cache.write_rows([layout(label) for label, *_ in answers], file)
        entry, rows = scoring(cli, image, file, [each[1:] for each in answers])
        assert all(row["prompt"][-1]["content"].count("\\boxed") == 1 for row in rows)
        entries.append(entry)
    others = [(name, *entries[0][1:]) for name in ("deepscaler", "boxed_math", "boxed_deepscaler")]
    *scores, deepscaler, boxed_math, boxed_deepscaler = results(
        image.python_path, image.trainer, "score", [*entries, *others]
    )
    assert scores == [[[1, 0, 1, 0, 0]] * len(answers) for answers in SETS.values()]
    # Why the first gets a warning and the others a refusal.
    assert deepscaler[0] == [0, 0, 1, 0, 0]
    assert boxed_math[0] == boxed_deepscaler[0] == [0] * 5


@each_trainer
def test_the_reward_is_right_on_all_of_gsm8ks_test_set(cli, image):
    file = shared("data/gsm8k/test.jsonl")
    finals = [json.loads(line)["answer"].split("#### ")[1] for line in file.open()]
    numbers = [int(each.replace(",", "")) for each in finals]
    entry, _ = scoring(cli, image, file, [(number, number + 1) for number in numbers])
    (scores,) = results(image.python_path, image.trainer, "score", [entry])
    assert scores == [[1, 0, 1, 0, 0]] * 1319
