import contextlib
import csv
import io
import json
import random
import re
from pathlib import Path

import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.node.prepare import cache
from orchestrator.node.prepare.formats import INSTRUCTION, Conversion
from orchestrator.node.prepare.readers import DataError
from tests.conftest import shared

TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0\r")).map(str.strip).filter(bool)
ENCODINGS = st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])


def read(name, row_format="gsm8k"):
    return list(cache.read_splits("path", str(name), Conversion(row_format, {}))["train"])


def test_all_of_gsm8k_is_read():
    splits = cache.read_splits("path", str(shared("data/gsm8k")), Conversion("gsm8k", {}))
    train, test = list(splits["train"]), list(splits["test"])
    assert (len(train), len(test)) == (7473, 1319)
    assert train[0]["reward_model"]["ground_truth"] == "72"


@given(TEXT, st.integers(), ENCODINGS)
def test_a_row_keeps_its_question_and_final_answer(question, number, encoding):
    row = {"question": question, "answer": f"first #### 0, then\n#### {number:,}"}
    Path("rows.jsonl").write_bytes(
        f"\r\n{json.dumps(row, ensure_ascii=False)}\r\n".encode(encoding)
    )
    (found,) = read("rows.jsonl")
    assert found["prompt"][0]["content"] == f"{question} {INSTRUCTION}"
    assert found["reward_model"]["ground_truth"] == str(number)


@given(st.lists(st.tuples(TEXT, TEXT), min_size=1, max_size=4), st.sampled_from(",;\t"), ENCODINGS)
def test_csv_as_spreadsheets_save_it(pairs, delimiter, encoding):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([(" Prompt", "ANSWER ", ""), *pairs, ("", "")])
    Path("rows.csv").write_bytes(text.getvalue().encode(encoding))
    found = [
        (row["prompt"][0]["content"], row["label"]) for row in read("rows.csv", "prompt-label")
    ]
    assert found == pairs


def test_a_bare_answer_is_written_as_a_model_would():
    Path("rows.csv").write_text('question,answer\na,12.0\nb,"1,234"\nc,-0.50\nd,100\n')
    found = [row["reward_model"]["ground_truth"] for row in read("rows.csv")]
    assert found == ["12", "1234", "-0.50", "100"]


def test_every_kind_of_file_gives_the_same_messages():
    turns = [{"role": "user", "content": "Why?"}, {"role": "assistant", "content": "7"}]
    Path("a.jsonl").write_text(json.dumps({"question": "Why?", "answer": 7}))
    Path("b.json").write_text(json.dumps([{"messages": turns}], indent=1))
    Path("c.csv").write_text("sep=;\ninstruction;input;output\nWhy?;;7\n")
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([{"messages": turns}]), "d.parquet")
    for name in ("a.jsonl", "b.json", "c.csv", "d.parquet"):
        assert read(name, "messages") == [{"messages": turns}]


def test_an_own_reward_gets_the_prompt_as_it_is_and_every_column():
    Path("rows.csv").write_text("prompt,answer,level\nCapital of France?,Paris,easy\n")
    (row,) = read("rows.csv", "own-reward")
    assert (row["prompt"][0]["content"], row["reward_model"]["ground_truth"]) == (
        "Capital of France?",
        "Paris",
    )
    assert row["extra_info"]["level"] == "easy"


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.jsonl", b"\n{", "line 2: not JSON"),
        ("a.jsonl", b'{"q": "a"}', "no column 'question'.*the columns are q"),
        ("a.jsonl", b"3", "line 1: the row is not an object"),
        ("a.jsonl", b"", "no rows"),
        ("a.csv", b"question,answer\n", "no rows"),
        ("a.csv", b'question,answer\n"a\nb",1\nc,\n', "line 4: 'answer' is empty"),
        ("a.csv", b"question,answer\na, b,1\n", "line 2: 3 cells under 2"),
        ("a.csv", b'question,answer\n"a,1\nb,2\n', "line 2: the quotes"),
        ("a.csv", b"question,answer\ncaf\xe9,1\n", "line 2: not UTF-8"),
        ("a.csv", b"question;answer\nhalf;0,5\n", "line 2: the answer is no plain number"),
        ("a.csv", b"question,answer,Answer\n", "two columns have the same name"),
        ("a.parquet", b"PAR1", "not a whole parquet file"),
        ("a.xlsx", b"", "is not a .parquet"),
    ],
)
def test_a_bad_row_is_named(name, data, cause):
    Path(name).write_bytes(data)
    with pytest.raises(DataError, match=cause):
        read(name)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.jsonl", '# made in May\n{"question": "# of legs?", "answer": "4"}\n  // the end\n'),
        (
            "a.csv",
            "# made in May, by hand\nquestion,answer\n# easy ones\n# of legs?,4\n# the end\n",
        ),
        ("a.csv", 'question,answer\n# a 5" nail\n"# of legs?" , "4" \n'),
        ("a.json", '[\n# one\n{"question": "# of legs?", "answer": "4"}\n]\n# the end'),
        ("a.tsv", "question\tanswer\tx, y, z, w\n# of legs?\t4\t\n"),
        ("a.csv", 'question,note,answer\n# of legs?,"two\nlines",4\n'),
        ("a.csv", "#,question,answer\n1,# of legs?,4\n"),
    ],
)
def test_comments_and_stray_spaces_change_nothing(name, text):
    Path(name).write_text(text)
    assert [row["prompt"][0]["content"] for row in read(name)] == [f"# of legs? {INSTRUCTION}"]


@pytest.mark.parametrize(
    "text",
    [
        "question,answer\n# of apples in 1,000 boxes?,5\n",
        "question,answer,note\n# of legs?,4\n",
    ],
)
def test_a_line_that_is_neither_a_whole_row_nor_surely_a_comment_is_refused(text):
    Path("a.csv").write_text(text + "one?,1\n")
    with pytest.raises(DataError, match="line 2 starts with #"):
        read("a.csv")


def test_a_line_that_may_be_a_comment_is_read_with_a_warning(cli):
    Path("a.csv").write_text("prompt,answer\n# easy, these\n" + "a,b\n" * 9)
    result = cli("submit", "lora-qwen35-mi100", "--data=a.csv", "--dry-run")
    assert "a.csv, line 2 starts with # and fills every column" in result.err


@pytest.mark.parametrize(
    ("line", "message"),
    [('{"a": 1, "a": 2}', "the key 'a' appears twice"), ('{"a":' + "[" * 10**5, "it is nested")],
    ids=["repeat", "depth"],
)
def test_json_that_would_be_misread(line, message):
    Path("a.jsonl").write_text(f"\n{line}")
    with pytest.raises(DataError, match=f"line 2: {message}"):
        read("a.jsonl")


def final_answer(text):
    (row,) = Conversion("gsm8k", {})([("line 1", {"question": "?", "answer": text})])
    return row["reward_model"]["ground_truth"]


def test_a_final_answer_is_taken_whole_or_refused():
    wrong = ["1/2", "1e3", "1 250", "2,5", "1.250,5", "1\u202f250", "3:45", "2-3", "2 + x", "5k"]
    for text in (*wrong, "1\u00bd", "3 million", "1 or 2", "1.2.3", ".5", "2\\pi", "\u22123", "$5"):
        with pytest.raises(DataError, match="line 1: the answer is no plain number") as refusal:
            final_answer(f"#### 7\n#### {text}")
        assert repr(text) in str(refusal.value)
    for text in ("1,250", "1250.", "1250 eggs a day.", "1250%", "1250.0\nThat took 3 steps."):
        assert final_answer(f"#### 7, no: #### {text}") == "1250"


def test_no_digit_of_a_final_answer_is_dropped():
    chance = random.Random(0)
    for _ in range(500):
        text = "1" + "".join(chance.choices("1234567 ,./e-", k=chance.randrange(6)))
        with contextlib.suppress(DataError):
            assert re.sub(r"\D", "", final_answer(f"#### {text}")) == re.sub(r"\D", "", text)


def test_a_spreadsheets_total_is_no_row(caplog):
    for last in ("Total,7,", 'Grand total:,"1,207.50",', ",7,SUM"):
        Path("a.csv").write_text(f"question,answer,note\nsum,3,\nTotal of 2 and 2?,4,\n{last}\n")
        assert [row["label"] for row in read("a.csv", "prompt-label")] == ["3", "4"]
    assert "line 4 is a spreadsheet's total" in caplog.text
    Path("a.csv").write_text("question,answer\nhalf,halb\ntotal,gesamt\n")
    assert len(read("a.csv", "prompt-label")) == 2


def test_a_number_too_long_for_python_is_named():
    Path("a.jsonl").write_text('{"question": "?", "answer": ' + "9" * 5000 + "}")
    with pytest.raises(DataError, match="line 1: a number has too many digits"):
        read("a.jsonl")
