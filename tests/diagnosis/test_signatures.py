"""Every signature, on its program's own wording."""

import re
from pathlib import Path

import pytest
import yaml

from orchestrator.diagnosis import signatures as module
from orchestrator.diagnosis.causes import diagnose_text
from orchestrator.diagnosis.signatures import PhraseFinder, signatures
from orchestrator.diagnosis.window import squeeze
from tests.diagnosis.damage import DAMAGE
from tests.diagnosis.test_causes import STEPS, categories

ENTRIES = yaml.load(Path(__file__).with_name("messages.yml").read_text(), yaml.CSafeLoader)
HARMLESS = [text for _, text in ENTRIES.pop("harmless")]
MESSAGES = [(category, *each[1:]) for category, entries in ENTRIES.items() for each in entries]
FINDER = PhraseFinder(phrase for each in signatures() for phrase in each.phrases)
BUSY = "".join(f"Loading checkpoint shards: {n}/5\n" for n in range(1, 6))


def frames(frame="train.py:main"):
    path, function = frame.split(":")
    return f'  File "/opt/{path}", line 7, in {function}\n    work()\n'


def log(message, *frame):
    """An exception gets a traceback, and any other message is a line of its own."""
    if frame or re.match(r"(\w+Error|Exception|\w+\.[\w.]+(?<!\.sh)(?<!\.py))(: |$)", message):
        return f"Traceback (most recent call last):\n{frames(*frame)}{message}\n"
    return f"{message}\n"


def phrases_in(message):
    return {phrase for phrase, _, _ in FINDER.find(squeeze(message.encode()))}


def wrong(change, messages=MESSAGES):
    found = ((each, categories(change(BUSY + log(*each[1:])))[:1]) for each in messages)
    return [(got, *each[:2]) for each, got in found if got != [each[0]]]


def test_each_message_gets_its_category():
    assert wrong(str) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "prefix",
    [
        "\x1b[36m(WorkerDict pid=4321, ip=10.0.0.12)\x1b[0m ",
        "[rank3]: ",
        # Neither of these is in log_prefixes.py.
        "trainer-1  | ",
        "ERROR 03-06 01:17:36 multiproc_worker_utils.py:240] ",
    ],
    ids=["Ray", "torch", "Compose", "old vLLM"],
)
def test_an_exception_gets_it_under_any_prefix(prefix):
    raised = [each for each in MESSAGES if re.match(r"[\w.]+Error: [^\n]*$", each[1])]
    assert len(raised) > 150
    assert (
        wrong(lambda text: "".join(prefix + s for s in text.splitlines(keepends=True)), raised)
        == []
    )


@pytest.mark.slow
def test_an_excerpt_without_the_heading_gets_it():
    assert wrong(lambda text: text.replace("Traceback (most recent call last):\n", "")) == []


@pytest.mark.slow
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_phrase_is_found_in_a_damaged_log(damage):
    with_phrases = [each[:2] for each in MESSAGES if phrases_in(each[1])]
    assert len(with_phrases) > 150
    found = [categories(DAMAGE[damage](f"{STEPS}{text}\n"))[:1] for _, text in with_phrases]
    assert found == [[category] for category, _ in with_phrases]


def test_each_pattern_has_a_message():
    without = []
    for signature in signatures():
        own = [each[1:] for each in MESSAGES if each[0] == signature.category]
        found = set().union(*(phrases_in(text) for text, *_ in own))
        # test_damaged_checkpoints.py has the real readers say these.
        if signature.category != "checkpoint-corrupt":
            without += [phrase for phrase in signature.phrases if phrase not in found]
            for pattern in (*signature.last_error, *signature.last_words):
                if not any(re.search(pattern, text) for text, *_ in own):
                    without.append(pattern)
        if signature.raised_in and not any(
            signature.fits_error(text, frames(*frame)) for text, *frame in own
        ):
            without.append(signature.raised_in)
    assert without == []


def test_what_healthy_jobs_print_is_no_finding():
    # With no step after it, which would void any message.
    assert {text: found for text in HARMLESS if (found := categories(f"{text}\n{BUSY}"))} == {}


@pytest.mark.slow
def test_only_a_phrase_ends_a_run_that_has_trained():
    for _, *each in MESSAGES:
        if not phrases_in(each[0]):
            assert [found.retryable for found in diagnose_text(STEPS + log(*each))] == [True], each


def test_each_phrase_has_one_entry_and_starts_with_text():
    phrases = [phrase for each in signatures() for phrase in each.phrases]
    assert len(set(phrases)) == len(phrases)
    assert min(len(re.split("[*#]", phrase)[0]) for phrase in phrases) >= 8


def test_every_file_is_loaded():
    files = (Path(module.__file__).parent / "known").iterdir()
    in_files = sum(len(re.findall("^- ", file.read_text(), re.MULTILINE)) for file in files)
    assert in_files == len(signatures())
