import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from orchestrator.errors import BadInput
from orchestrator.store import fleets
from orchestrator.store.generated import write_generated
from orchestrator.store.runs import write_log_at
from tests.builders import fleet_of, new_run


def test_a_generated_file_is_replaced_until_a_person_edits_it():
    write_generated({"tasks/a.yml": "a: 1\n"}, force=False)
    write_generated({"tasks/a.yml": "a: 2\n"}, force=False)
    file = Path("tasks/a.yml")
    file.write_text(file.read_text().replace("a: 2", "a: 3"))
    with pytest.raises(BadInput):
        write_generated({"tasks/b.yml": "b\n", "tasks/a.yml": "a: 4\n"}, force=False)
    assert (file.read_text()[:4], Path("tasks/b.yml").exists()) == ("a: 3", False)
    write_generated({"tasks/a.yml": "a: 4\n"}, force=True)
    assert file.read_text().startswith("a: 4")


def test_a_fleet_reads_back_whole():
    fleets.save_fleet(fleet := fleet_of(2))
    assert fleets.require_fleet(None) == fleet


@pytest.mark.parametrize(("text", "cause"), [('{"version": 99}', "newer"), ("{", "damaged")])
def test_an_unreadable_record_is_named_and_kept(cli, text, cause):
    record = new_run("a").folder / "run.json"
    record.write_text(text)
    result = cli("status")
    assert (result.status, record.read_text()) == (2, text)
    assert cause in result.err


def test_state_is_private_and_versioned():
    folder = new_run("a").folder
    assert [path.stat().st_mode & 0o77 for path in (folder, folder / "run.json")] == [0, 0]
    assert json.loads((folder / "run.json").read_text())["version"] == 1


def test_writers_at_once_lose_nothing():
    run = new_run("a", state="running")

    def count(_):
        with run.editing() as record:
            record.status.failures += 1

    with ThreadPoolExecutor() as pool:
        list(pool.map(count, range(8)))
    assert run.read().status.failures == 8


def test_a_replayed_log_repeats_no_line(cli):
    run = new_run("a", state="succeeded")
    for offset, data in [(0, b"one\n"), (4, b"two\n"), (0, b"one\n"), (8, b"three\n")]:
        write_log_at(run.log_file, offset, data)
    assert cli("logs").out == "one\ntwo\nthree\n"


def test_a_run_whose_fleet_is_gone_is_adopted_and_fails(cli):
    new_run("a", state="running", fleet="gone", notified=False)
    status = cli("status", "--follow", "--json")
    assert (status.status, status.json["reason"]) == (1, "its fleet, gone, was taken down")
    assert "did you mean a?" in cli("stop", "a1").err
