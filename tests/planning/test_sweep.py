import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.planning.sweep import split_values

LR, SIZE = "actor_rollout_ref.actor.optim.lr", "data.train_batch_size"
plain = st.text("ab1.-/", min_size=1, max_size=4)
value = st.recursive(
    plain | st.text("a,[) ", max_size=4).map("'{}'".format) | st.just(r"a\,b"),
    lambda inner: st.lists(inner, max_size=3).map(lambda each: f"[{','.join(each)}]"),
    max_leaves=5,
)


@given(st.lists(value, min_size=1, max_size=4), st.sampled_from([",", ", "]))
def test_values_are_split_as_they_were_joined(values, comma):
    assert split_values(comma.join(values)) == values


def test_a_dry_run_plans_every_combination_and_says_each_note_once(cli):
    words = [f"--sweep={LR}=1e-6,2e-6", f"--sweep={SIZE}=512,1024", "--name=s", "--dry-run"]
    result = cli("submit", "ppo-gsm8k", *words, "--json")
    found = [
        (each["name"], *(w for w in each["command"] if w.startswith((f"{LR}=", f"{SIZE}="))))
        for each in result.json["runs"]
    ]
    assert [set(each) for each in found] == [
        {"s-1", f"{LR}=1e-6", f"{SIZE}=512"},
        {"s-2", f"{LR}=1e-6", f"{SIZE}=1024"},
        {"s-3", f"{LR}=2e-6", f"{SIZE}=512"},
        {"s-4", f"{LR}=2e-6", f"{SIZE}=1024"},
    ]
    assert len(set(result.err.splitlines())) == len(result.err.splitlines())
    assert f"s-4  {LR}=2e-6 {SIZE}=1024" in cli("submit", "ppo-gsm8k", *words).out


def test_a_trainers_flag_is_swept(cli):
    runs = cli("submit", "slime-qwen3-4b", "--sweep=--lr=1e-6,3e-6", "--dry-run", "--json").json[
        "runs"
    ]
    assert [each["command"][each["command"].index("--lr") + 1] for each in runs] == ["1e-6", "3e-6"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([f"--sweep={LR}"], "takes KEY=A,B"),
        ([f"--sweep={LR}=1,,2"], "an empty value"),
        ([f"--sweep={LR}=1,2,1"], "has 1 twice"),
        ([f"--sweep={LR}=[1,2"], "do not match"),
        ([f"--sweep={LR}=1,2", f"++{LR}=3"], "given once more"),
        ([f"--sweep={LR}=1,2", f"--sweep={LR}=3"], "given once more"),
        ([f"--sweep=k{n}=1,2" for n in range(40)], "may have 256"),
        (["--sweep=no.such.key=1,2"], "no.such.key"),
    ],
)
def test_refusals(cli, words, cause):
    result = cli("submit", "ppo-gsm8k", *words, "--dry-run")
    assert (result.status, cause in result.err) == (2, True)
