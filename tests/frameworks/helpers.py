from orchestrator.frameworks import framework
from orchestrator.frameworks.common.flags import merge, parse_flags
from orchestrator.frameworks.common.metrics import read_steps


def plan(cli, recipe, *words):
    result = cli("submit", recipe, "--dry-run", "--json", *words)
    assert result.status == 0, result.err
    task = next(
        text
        for path, text in result.json["files"].items()
        if path.endswith(("ray.dstack.yml", "job.dstack.yml"))
    )
    return merge(parse_flags(word for word in ["--program", *result.json["command"]])), task


def steps(trainer, text):
    return read_steps(text.splitlines(), [framework(trainer)])
