"""A run's transitions, and its file."""

from hypothesis import given
from hypothesis import strategies as st

from orchestrator.models.run_status import Attempt, RunStatus
from orchestrator.store.run_format import RunFile
from tests.builders import new_run

ATTEMPT = Attempt(job_id="a", command=[], hosts=[], log_offset=0)
TRANSITIONS = {
    "add_attempt": lambda status: status.add_attempt(ATTEMPT.model_copy()),
    "set_running": lambda status: status.set_running(ATTEMPT.model_copy()),
    "set_recovering": lambda status: status.set_recovering("crash", got_further=False),
    "request_stop": RunStatus.request_stop,
    "succeed": lambda status: status.finish("succeeded"),
    "fail": lambda status: status.finish("failed", "why"),
}


@given(st.lists(st.sampled_from(sorted(TRANSITIONS))))
def test_an_ended_run_stays_as_it_ended(names):
    status = RunStatus(history=[ATTEMPT.model_copy()])
    for name in names:
        before = status.model_copy(deep=True)
        TRANSITIONS[name](status)
        assert status == before or not before.is_over
        assert status.is_over == (status.ended is not None)


def test_a_clean_up_that_ends_after_a_resume_leaves_its_duties_open():
    status = RunStatus(state="failed", released=False)
    status.reopen(3)
    status.mark_notified()
    status.mark_released()
    assert (status.state, status.notified, status.released) == ("recovering", False, False)


def test_no_two_parts_of_a_record_share_a_key_in_its_file():
    record = new_run("a").read()
    parts = (record.spec, record.status, record.progress, record.cluster)
    stored = RunFile.of(record).model_dump()
    own = {"version", "name", "created", "policy", "queue", "job"}
    assert len(stored.keys() - own) + len(stored["job"]) == sum(len(dict(part)) for part in parts)
