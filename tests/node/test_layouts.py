"""The layouts of public data sets, and what each trainer gets from them."""

import json
import shlex
import sys
from pathlib import Path

import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf

from orchestrator.node.prepare import answers, cache, main, reward_trial
from orchestrator.node.prepare.formats import BOX_INSTRUCTION, Conversion
from orchestrator.node.prepare.readers import DataError, find_splits
from tests.conftest import shared

QUESTION, REPLY = {"role": "user", "content": "Why?"}, {"role": "assistant", "content": "7"}
SYSTEM = {"role": "system", "content": "Be brief."}
CALL = {"type": "function", "function": {"name": "weather", "arguments": {"town": "Ulm"}}}
VERLS = {"data_source": "math_dapo", "prompt": [QUESTION], "reward_model": {"ground_truth": "7"}}
SMALL_BATCH = ("data.train_batch_size=16", "actor_rollout_ref.actor.ppo_mini_batch_size=16")


def convert(row, row_format="messages", **columns):
    (found,) = Conversion(row_format, columns)([("line 1", row)])
    return found


def write(name, rows):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))


def dry_run(cli, *words, recipe="grpo-gsm8k"):
    sizes = ("--nodes=1", "--gpu=MI325X:1", *SMALL_BATCH) if "grpo" in recipe else ()
    return cli("submit", recipe, "--dry-run", *sizes, *words)


@pytest.mark.parametrize(
    "row",
    [
        {"system_prompt": "Be brief.", "question": "Why?", "response": "7"},
        {"system": "Be brief.", "messages": [QUESTION, REPLY]},
        {"system": "Another.", "messages": [SYSTEM, QUESTION, REPLY]},
        {"prompt": [SYSTEM, QUESTION], "completion": [REPLY]},
        {
            "conversations": [
                {"from": "system", "value": "Be brief."},
                {"from": "human", "value": "Why?"},
                {"from": "gpt", "value": "7"},
            ]
        },
    ],
)
def test_each_layout_of_a_conversation_serves_every_trainer(row):
    assert convert(row) == convert(row, "text-messages") == {"messages": [SYSTEM, QUESTION, REPLY]}
    assert convert(row, "prompt-label") == {"prompt": [SYSTEM, QUESTION], "label": "7"}
    for_verl = convert(row, "own-reward")
    assert for_verl["prompt"] == [SYSTEM, QUESTION]
    assert for_verl["reward_model"]["ground_truth"] == "7"


@pytest.mark.parametrize(
    ("extra", "whole"),
    [
        ({"Body": "A jar."}, "A jar.\n\nWhy?"),
        ({"context": "A jar."}, "A jar.\n\nWhy?"),
        ({"input": "A jar."}, "Why?\n\nA jar."),
        ({"choices": ["x", "y"]}, "Why?\n\nA. x\nB. y"),
        ({"choices": {"text": ["x"]}}, 'Why?\n\n{"text": ["x"]}'),
    ],
)
def test_half_a_question_is_refused_with_both_ways_on(extra, whole):
    row = {"question": "Why?", "answer": "7", **extra}
    with pytest.raises(DataError, match="looks like part of the question") as refusal:
        convert(row)
    use, leave = (shlex.split(each)[0] for each in str(refusal.value).split("--columns ")[1:])
    for flag, content in ((use.rstrip(","), whole), (leave, "Why?")):
        found = convert(row, prompt=flag.removeprefix("prompt="))
        assert found["messages"][0]["content"] == content


@pytest.mark.parametrize(
    "row_format", ["messages", "text-messages", "prompt-label", "boxed-answer"]
)
@pytest.mark.parametrize("label", [True, False, "True", "FALSE"])
def test_the_verdict_on_a_completion_is_not_taken_for_the_answer(row_format, label):
    row = {"prompt": "Why?", "completion": "7", "Label": label}
    with pytest.raises(DataError, match=r"answer=completion.*answer=label"):
        convert(row, row_format)
    plain = convert({"prompt": "Why?", "answer": "7"}, row_format)
    assert convert(row, row_format, answer="completion") == plain
    assert convert(row | {"answer": "7"}, row_format) == plain
    verdict = convert({"prompt": "Why?", "label": label}, row_format)
    assert convert(row, row_format, answer="label") == verdict
    assert len(list(Conversion(row_format, None)([("line 1", row)]))) == 1


def test_a_reward_of_ones_own_gets_both_a_completion_and_its_verdict():
    row = {"prompt": "Why?", "completion": "7", "label": True}
    found = convert(row, "own-reward")
    assert found["reward_model"]["ground_truth"] == "true"
    assert found["extra_info"]["completion"] == "7"


def test_an_empty_context_is_no_part_of_the_question():
    row = {"instruction": "Why?", "context": "", "input": None, "response": "7"}
    assert convert(row) == convert(row, prompt=r"{context}\n{instruction}")


@given(st.text(min_size=1).filter(str.strip))
def test_a_cell_is_never_read_as_a_template(text):
    row = {"Q": text, "inner": {"list": ["x", "y"]}, "A": "1"}
    found = convert(row, prompt=r"<{q}>\n{inner.list:0} \boxed{} {{a}}", answer="A")
    assert found["messages"][0]["content"] == f"<{text}>\n0. x\n1. y \\boxed{{}} {{a}}"


@pytest.mark.parametrize(
    ("row", "columns", "cause"),
    [
        (
            {"q": "a", "answer": "1"},
            {"prompt": "{qq}"},
            "no column 'qq'; the columns are q, answer",
        ),
        ({"q": "a", "answer": "1"}, {"prompt": "{q:A}"}, "'q' is no list"),
        ({"q": ["a"], "answer": "1"}, {"prompt": "{q:i}"}, "from 0 or 1"),
        ({"messages": [QUESTION]}, {}, "nothing to learn"),
        ({"conversations": [{"from": "bing", "value": "a"}]}, {}, "a turn from 'bing'"),
        (VERLS, {}, "no response to learn"),
    ],
)
def test_what_cannot_be_learned_from_is_named(row, columns, cause):
    with pytest.raises(DataError, match=cause):
        convert(row, **columns)


def test_turns_keep_their_keys_or_the_trainer_that_would_drop_them_refuses():
    turn = {"role": "assistant", "content": "", "tool_calls": [CALL], "reasoning_content": "Hm."}
    row = {"messages": [QUESTION, turn], "tools": [{"name": "weather"}]}
    assert convert(row) == row
    assert convert({"messages": [QUESTION, turn | {"content": None}]})["messages"][1] == turn
    with pytest.raises(DataError, match="would leave out 'tool_calls'"):
        convert({"messages": row["messages"]}, "text-messages")


def test_the_rows_of_a_run_that_an_earlier_release_started_stay_as_they_were():
    rows = [
        {
            "system": "Be brief.",
            "context": "A jar.",
            "question": "Why?",
            "answer": 7,
            "solution": "s",
        },
        {"messages": [QUESTION, REPLY | {"reasoning_content": "Hm."}], "tools": ["t"]},
    ]
    found = Conversion("messages", None)(enumerate(rows))
    assert list(found) == [{"messages": [QUESTION, REPLY]}] * 2


def test_verls_own_rows_serve_slime_and_with_a_response_supervised_training():
    assert convert(VERLS, "gsm8k") == VERLS
    assert convert(VERLS, "prompt-label") == {"prompt": [QUESTION], "label": "7"}
    row = VERLS | {"extra_info": {"answer": "7"}}
    assert convert(row, answer="extra_info.answer") == {"messages": [QUESTION, REPLY]}


@pytest.mark.parametrize(("number", "text"), [(72, "72"), (72.0, "72"), (-0.5, "-0.5")])
def test_verls_rewards_compare_texts_so_a_number_in_its_own_rows_becomes_one(number, text):
    row = VERLS | {"reward_model": {"style": "rule", "ground_truth": number}}
    assert convert(row, "gsm8k")["reward_model"] == {"style": "rule", "ground_truth": text}
    assert convert(row, "own-reward") == row


@pytest.mark.parametrize(
    ("answer", "label"),
    [
        (r"First $\boxed{3}$, or rather $\boxed{\frac{1}{2}}$.", r"\frac{1}{2}"),
        (r"It is $\boxed{\{1, 2\}}$", r"\{1, 2\}"),
        (r"So $\boxed 9$.", "9"),
        ("Half of 2,500.\n#### 1,250 eggs", "1250"),
        ("#### 1/2", "1/2"),
        ("2,5", "2,5"),
    ],
)
def test_a_label_is_the_final_answer_as_it_was_written(answer, label):
    found = convert({"problem": "Why?", "solution": answer}, "boxed-answer")
    assert found == {"prompt": [QUESTION | {"content": f"Why? {BOX_INSTRUCTION}"}], "label": label}


@given(
    st.recursive(
        st.sampled_from(["x", r"\{", "1,5"]),
        lambda inner: st.lists(inner).map(lambda parts: "{" + "".join(parts) + "}"),
    )
)
def test_a_box_is_taken_whole_or_not_at_all(inside):
    assert answers.boxed(rf"So \boxed{{{inside}}}, as {{said}}.") == inside
    assert answers.boxed(rf"So \boxed{{{inside}") is None


def test_a_worked_solution_without_a_marked_result_is_no_label():
    with pytest.raises(DataError, match="no response could equal it"):
        convert({"problem": "Why?", "solution": "Because. " * 50}, "boxed-answer")


def test_a_solution_is_learned_in_place_of_its_bare_result():
    assert convert({"problem": "Why?", "answer": "1", "solution": "7"})["messages"][1] == REPLY


@pytest.mark.parametrize("name", ["completion", "response", "output"])
def test_a_response_is_learned_and_not_the_solution_beside_it(name):
    assert convert({"problem": "Why?", name: "7", "solution": "Another."})["messages"][1] == REPLY


@pytest.mark.parametrize("row_format", ["gsm8k", "boxed-answer"])
@pytest.mark.parametrize("heading", ["1. Add the two", "Step 2: add", "**3) Add**", "1.2. Sums"])
def test_a_numbered_heading_is_no_final_answer(row_format, heading):
    row = {"problem": "Why?", "solution": f"#### {heading}\n{'Because. ' * 50}So it is 42."}
    with pytest.raises(DataError, match="boxed"):
        convert(row, row_format)


@pytest.mark.parametrize("mark", ["1. Add the two", "2 Cases", "1"])
def test_a_box_after_the_last_mark_is_the_final_answer(mark):
    row = {"problem": "Why?", "solution": f"#### {mark}\nSo it is \\boxed{{42}}."}
    assert convert(row, "gsm8k")["reward_model"]["ground_truth"] == "42"


@pytest.mark.parametrize("label", ["72", "1/2", r"\frac{1}{2}"])
def test_a_sentence_may_follow_the_final_answer(label):
    row = {"problem": "Why?", "solution": f"So.\n#### {label}\nThe answer is: {label}"}
    assert convert(row, "boxed-answer")["label"] == label


@pytest.mark.parametrize("label", [["42"], '["42"]', "['42']", {"value": 42}])
def test_a_list_of_texts_or_an_object_is_no_label_for_a_box(label):
    with pytest.raises(DataError, match="no response could equal it"):
        convert({"problem": "Why?", "answer": label}, "boxed-answer")
    assert convert({"problem": "Why?", "answer": [0, 1]}, "boxed-answer")["label"] == "[0, 1]"


def test_a_conversation_that_is_named_as_the_prompt_does_not_give_its_answer_away():
    row = {"dialog": [QUESTION, REPLY], "label": "8"}
    assert convert(row, "prompt-label", prompt="dialog") == {"prompt": [QUESTION], "label": "8"}
    assert convert(row, "prompt-label", prompt="dialog", answer="label")["prompt"] == [QUESTION]
    assert convert(row, prompt="dialog") == {"messages": [QUESTION, REPLY]}


def test_a_reward_function_gets_a_list_or_object_whole_although_a_part_of_it_is_mapped():
    row = {"q": "Why?", "choices": ["x", "y"], "gold": {"letter": "A"}}
    found = convert(row, "own-reward", prompt="{q} {choices:A}", answer="gold.letter")
    assert found["extra_info"] == {**row, "index": 0}


def prepare(monkeypatch, *words):
    monkeypatch.setattr(sys, "argv", ["prepare", *words])
    with pytest.raises(SystemExit, match="0"):
        main.main()


@pytest.mark.parametrize("key", ["loss_mask", "weight"])
def test_lora_refuses_a_reply_that_is_marked_as_not_to_be_learned(key):
    with pytest.raises(DataError, match=f"'{key}' of 0"):
        convert({"messages": [QUESTION, REPLY | {key: 0}, QUESTION, REPLY]})
    usual = [QUESTION | {key: 0}, REPLY | {key: 1}]
    assert convert({"messages": usual}) == {"messages": usual}


@pytest.mark.parametrize("key", ["loss_mask", "weight"])
def test_one_turns_loss_mask_leaves_veomni_the_other_turns_to_learn(monkeypatch, key):
    skipped = REPLY | {key: 0}
    write("a.jsonl", [{"messages": [QUESTION, *each]} for each in ([REPLY], [skipped, REPLY])])
    prepare(
        monkeypatch, "--columns={}", "--data", "text-messages", "path", "a.jsonl", "o/a.parquet"
    )
    rows = pyarrow.parquet.read_table("o/a.parquet")["messages"].to_pylist()
    assert [[turn["loss_mask"] for turn in row] for row in rows] == [[0, 1], [0, 0, 1]]


def test_slime_evaluates_on_the_test_split_of_a_set_that_it_also_trains_on(cli, monkeypatch):
    write("set/train.jsonl", [{"question": "Why?", "answer": 1}] * 32)
    write("set/test.jsonl", [{"question": "Why?", "answer": 2}])
    Path("own.yml").write_text("extends: slime-qwen3-4b\ndata: ./set\neval_data: ./set")
    command = dry_run(cli, "--json", recipe="./own.yml").json["prepare"]
    files = [
        Path(command[at + 4]).parent.name for at, word in enumerate(command) if word == "--data"
    ]
    words = [("--data", "boxed-answer", "path", "set", f"{each}/a.jsonl") for each in files]
    prepare(monkeypatch, "--columns={}", *words[0], *words[1])
    assert json.loads(Path(files[1], "a.jsonl").read_text().splitlines()[0])["label"] == "2"


def test_parquet_keeps_a_column_that_the_first_row_lacks():
    cache.write_rows([{"a": 1}, {"a": 2, "b": "x"}], Path("a.parquet"))
    assert pyarrow.parquet.read_table("a.parquet").to_pylist()[1] == {"a": 2, "b": "x"}
    with pytest.raises(DataError, match="'a' must hold one type"):
        cache.write_rows([{"a": 1}, {"a": "x"}], Path("a.parquet"))


@pytest.mark.parametrize(
    ("names", "train", "test"),
    [
        (
            "data/train-0.parquet data/train-1.parquet data/test-0.parquet dataset_infos.json",
            [0, 1],
            [2],
        ),
        ("default/train/0000.parquet default/test/0000.parquet .cache/train.json", [0], [1]),
        ("dapo.jsonl README.md", [0], []),
        ("Train.CSV old/train.csv", [0], []),
        ("train.parquet train.csv", [0], []),
    ],
)
def test_a_folder_as_the_hub_lays_it_out(names, train, test):
    files = [Path("set", name) for name in names.split()]
    for file in files:
        write(file, [])
    found = find_splits(Path("set"))
    assert (found["train"], found.get("test", [])) == (
        [files[n] for n in train],
        [files[n] for n in test],
    )


def test_a_folder_of_several_sets_names_them():
    for name in ("main", "socratic"):
        write(f"set/{name}/train-0.jsonl", [])
    with pytest.raises(DataError, match="several sets, in main, socratic"):
        find_splits(Path("set"))


def test_the_dry_run_shows_the_first_row_and_all_that_is_left_out(cli):
    write("set/train.jsonl", [{"Q": f"{n}+1?", "level": "easy", "A": n + 1} for n in range(20)])
    write("set/validation.jsonl", [])
    words = ("--data=set", "--columns=prompt=Q", "--columns=answer=A")
    plan = dry_run(cli, *words, "--json").json
    assert (plan["data"]["rows"], plan["data"]["unused_columns"]) == (20, ["level"])
    assert plan["data"]["first_row"]["reward_model"]["ground_truth"] == "1"
    assert json.loads(plan["prepare"][plan["prepare"].index("--columns") + 1]) == {
        "prompt": "Q",
        "answer": "A",
    }
    result = dry_run(cli, *words)
    assert '"content": "0+1? ' in result.out
    for note in (
        "last 2 of the 20 rows are held out",
        "not read: validation.jsonl",
        "columns level",
    ):
        assert note in result.err


def test_other_columns_give_another_folder_in_the_cache(cli):
    write("a.jsonl", [{"question": "a", "other": "b", "answer": 1}] * 20)
    commands = [
        dry_run(cli, "--data=a.jsonl", "--json", *words).json["command"]
        for words in ([], ["--columns=prompt=other"])
    ]
    assert len({word for each in commands for word in each if "train_files" in word}) == 2


def test_a_recipes_columns_reach_its_eval_data_only_if_that_has_them(cli):
    write("a.jsonl", [{"Q": "a", "answer": 1}] * 20)
    write("b.jsonl", [{"question": "a", "answer": 1}])
    Path("grpo.yml").write_text(
        "extends: grpo-gsm8k\ndata: a.jsonl\neval_data: b.jsonl\ncolumns: {prompt: Q}"
    )
    assert dry_run(cli, "--json", recipe="./grpo.yml").json["data"]["rows"] == 20


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--columns=Q", "takes PART=COLUMN"),
        ("--columns=promt=Q", "did you mean prompt?"),
        ("--columns=prompt=", "prompt is empty"),
        ("--columns=prompt=Q data.train_files=/a data.val_files=/b", "would have no effect"),
    ],
)
def test_columns_that_cannot_work_are_refused(cli, words, message):
    result = dry_run(cli, *words.split())
    assert (result.status, message in result.err) == (2, True), result.err


def test_a_source_without_a_reward_is_refused_unless_something_else_scores_it(cli):
    write("a.jsonl", [VERLS] * 19 + [VERLS | {"data_source": "mine"}])
    assert "no reward function for the data_source mine" in dry_run(cli, "--data=a.jsonl").err
    for other in ("reward.reward_model.enable=True", "reward.custom_reward_function.path=/r.py"):
        assert dry_run(cli, "--data=a.jsonl", other).status == 0


def test_the_nodes_ask_their_own_verl_about_a_source_that_is_not_known_here():
    Path("fork/verl/utils").mkdir(parents=True)
    Path("fork/verl/__init__.py").touch()
    Path("fork/verl/utils/reward_score.py").write_text(
        "def default_compute_score(source, *_):\n"
        "    raise KeyError if source == 'of-the-fork' else NotImplementedError\n"
    )
    rows = [VERLS | {"data_source": name} for name in ("math_dapo", "of-the-fork", "mine")]
    cache.write_rows(rows, Path("a.parquet"))
    config = OmegaConf.create({"reward": {"reward_manager": {"name": "naive"}}})
    found = reward_trial.problem_with_reward(config, "a.parquet", ["fork"], "")
    assert "no reward function for the data_source mine;" in found


@pytest.mark.slow
def test_verls_own_rewards_score_the_converted_rows():
    from verl.utils.reward_score import default_compute_score

    for answer, right, wrong in (
        (r"So it is $\boxed{\frac{1}{2}}$.", r"\boxed{\frac{1}{2}}", r"\boxed{1}"),
        ("So.\n#### 1,250", "#### 1250", "#### 1"),
    ):
        row = convert({"problem": "Why?", "solution": answer}, "gsm8k")
        truth = row["reward_model"]["ground_truth"]
        scores = [default_compute_score(row["data_source"], each, truth) for each in (right, wrong)]
        assert scores == [1, 0]


@pytest.mark.parametrize(
    ("file", "status", "said"),
    [
        ("body-question.jsonl", 2, "'body' looks like part of the question"),
        ("context.jsonl", 2, "'context' looks like part of the question"),
        ("named.jsonl", 2, "no reward function for the data_source"),
        ("hub-data", 0, ""),
    ],
)
def test_the_shared_cases(cli, monkeypatch, file, status, said):
    cases = json.loads(shared("cases/index.json").read_text())
    (case,) = (each for each in cases if f"data/{file}" in each["command"])
    monkeypatch.chdir(shared("cases"))
    result = cli(*shlex.split(case["command"])[1:])
    assert (result.status, said in result.err) == (status, True)
