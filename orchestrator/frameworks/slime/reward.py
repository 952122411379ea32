"""Which rows the chosen reward can score, and the choices that would score every answer alike."""

from collections.abc import Iterator

from orchestrator.errors import Problem, choices_hint
from orchestrator.frameworks.common.flags import Settings

_TYPE = "--rm-type"
# Each compares the label with the last \boxed{} of a response.
_READS_A_BOX = ("math", "deepscaler", "gemma_math")
# Each takes the answer out of its box, and then looks for what was around it.
_NEVER_RIGHT = tuple(f"boxed_{name}" for name in (*_READS_A_BOX, "dapo"))
# slime's, and then those that only Miles has. A fork or a row's metadata may name another.
_KNOWN = (
    *("math", "deepscaler", "dapo", "f1", "gpqa", "ifbench", "random", "remote_rm"),
    *("gemma_math", "deterministic_random"),
)


def _built_in(settings: Settings) -> str:
    """Empty where the user's own function scores."""
    return "" if "--custom-rm-path" in settings else "".join(settings.get(_TYPE, [])[:1])


def row_format(settings: Settings) -> str:
    name = _built_in(settings)
    return "boxed-answer" if name in _READS_A_BOX or name.startswith("boxed_") else "prompt-label"


def problems(settings: Settings) -> Iterator[Problem]:
    name = _built_in(settings)
    if name in _NEVER_RIGHT:
        yield Problem(f"{_TYPE} {name} scores every answer as wrong", f"{_TYPE} math")
    if name == "dapo" and "--reward-key" not in settings:
        yield Problem(f"{_TYPE} dapo gives several numbers", "add --reward-key score")


def warnings(settings: Settings) -> list[str]:
    needs = {"deepscaler": "</think>", "dapo": "a line 'Answer: ...'"}
    name = _built_in(settings)
    if name and name.removeprefix("boxed_") not in _KNOWN:
        return [
            f"{_TYPE} {name} is not one of upstream's rewards, so the first rollout would fail; "
            f"{choices_hint(name, _KNOWN)}"
        ]
    if name not in needs:
        return []
    return [
        f"{_TYPE} {name} scores a response without {needs[name]} as wrong, so a model that never "
        f"writes it learns nothing. {_TYPE} math needs only the \\boxed{{}} answer"
    ]
