from orchestrator.frameworks import framework
from orchestrator.runs.progress import Notes


def notes(trainer, text):
    return list(filter(None, map(Notes(framework(trainer)), text.splitlines())))


def test_the_rows_that_verl_drops_are_counted_for_each_set():
    sizes = [
        *("dataset len: 7473", "filter dataset len: 7470"),
        *("dataset len: 1319", "filter dataset len: 1319"),
        *("dataset len: 900", "selected 100 random samples out of 900", "filter dataset len: 99"),
    ]
    found = notes("verl", "\n".join(f"(TaskRunner pid=7) {line} " for line in sizes))
    assert [each.partition(" rows")[0] for each in found] == [
        "verl drops 3 of 7,473",
        "verl drops 1 of 100",
    ]


def test_what_our_own_program_says_on_the_first_node_is_passed_on():
    text = "clusterctl: an epoch is 5 steps\n(node1 pid=4) clusterctl: the same\nother"
    assert notes("veomni", text) == ["an epoch is 5 steps"]
