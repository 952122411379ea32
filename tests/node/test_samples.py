import json
import os

from hypothesis import given
from hypothesis import strategies as st

from orchestrator.node.host import samples
from tests.lab.sysfs import write


def test_a_batch_is_cut_to_its_range_of_rewards_and_the_newest_stays_whole(tmp_path):
    rows = [{"input": "q", "output": "a" * 20_000 + "end", "score": n} for n in range(100)]
    rows[5]["score"] = float("nan")
    text = "".join(json.dumps(row) + "\n" for row in rows) + '{"input": "cut sho'
    # After a rollback, the newest has not the highest step.
    for time, step in enumerate((7, 4)):
        write(file := tmp_path / samples.ROLLOUTS / f"{step}.jsonl", text)
        os.utime(file, (time, time))
    samples.trim_samples(str(tmp_path))
    folders = [str(tmp_path / samples.ROLLOUTS), str(tmp_path / samples.SAMPLES)]
    assert [list(samples.steps_with_samples([each])) for each in folders] == [[4], [7]]
    kept = samples.read_samples(folders, 7)
    assert (len(kept), kept[0].reward, kept[-1].reward) == (8, 99, None)
    assert len(kept[0].response) <= 8000 and kept[0].response.endswith("end")


@given(st.integers(1, 3000), st.integers(1, 50))
def test_the_first_and_the_recent_steps_stay_within_the_bound(count, first):
    steps = list(range(first, first + count))
    kept = set(steps) - set(samples.thinned_out(steps))
    assert kept >= {first, *steps[-100:]}
    assert min(count, 250) <= len(kept) <= 500
