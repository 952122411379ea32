"""Limits in tokens: on a prompt, and on a micro-batch that verl fills by tokens, not by rows."""

from collections.abc import Iterator

from orchestrator.errors import Problem
from orchestrator.frameworks.verl import batches, engines
from orchestrator.frameworks.verl.batches import (
    ACTOR,
    CRITIC_MICRO_BATCH,
    REFERENCE,
    ROLLOUT,
    Settings,
)
from orchestrator.frameworks.verl.releases import is_0_9

FILTER = "data.filter_overlong_prompts"
PROMPT, RESPONSE = "data.max_prompt_length", "data.max_response_length"
ENGINE_CONTEXT = f"{ROLLOUT}.max_model_len"
ACTOR_TOKENS = f"{ACTOR}.ppo_max_token_len_per_gpu"
CRITIC_TOKENS = "critic.ppo_max_token_len_per_gpu"
# No YAML file of verl has this key, so it needs "++". verl 0.9 reads it for training too.
CRITIC_SCORING_TOKENS = "critic.ppo_infer_max_token_len_per_gpu"
DEFAULTS = {
    PROMPT: 512,
    RESPONSE: 512,
    ACTOR_TOKENS: 16384,
    CRITIC_TOKENS: 32768,
    CRITIC_SCORING_TOKENS: 32768,
}


def tokens(settings: Settings, key: str) -> int | None:
    """None for a reference to another key, which only verl resolves."""
    value = settings.get(key, DEFAULTS.get(key))
    return value if type(value) is int and value > 0 else None


def longest_row(settings: Settings) -> int | None:
    prompt, response = tokens(settings, PROMPT), tokens(settings, RESPONSE)
    return prompt and response and prompt + response


def critic_limits(settings: Settings, release: str | None) -> dict[str, int]:
    """The limits in tokens that hold the critic to its micro-batch size, which verl ignores."""
    row, rows = longest_row(settings), settings.get(CRITIC_MICRO_BATCH)
    if not batches.uses_critic(settings) or row is None:
        return {}
    limits = {}
    if type(rows) is int and rows > 0 and not batches.is_dynamic(settings, "critic"):
        limits[CRITIC_TOKENS] = rows * row
    training = settings.get(CRITIC_TOKENS, limits.get(CRITIC_TOKENS))
    if is_0_9(release) and type(training) is int:
        limits[CRITIC_SCORING_TOKENS] = training
    elif release and row > DEFAULTS[CRITIC_SCORING_TOKENS]:
        limits[CRITIC_SCORING_TOKENS] = row
    return {key: limit for key, limit in limits.items() if key not in settings}


def warnings(settings: Settings, release: str | None) -> Iterator[str]:
    # verl 0.9 cuts such a prompt instead.
    if release and not is_0_9(release) and not settings.get(FILTER, True):
        yield (
            f"with {FILTER}={settings[FILTER]}, "
            f"one prompt longer than {PROMPT} crashes the step that meets it"
        )
    context, prompt = tokens(settings, ENGINE_CONTEXT), tokens(settings, PROMPT)
    if context and prompt and context <= prompt:
        yield (
            f"{ENGINE_CONTEXT}={context} leaves no room to answer a prompt of {PROMPT}={prompt}, "
            "and one that long crashes the step that meets it"
        )


def problems(settings: Settings, release: str | None) -> Iterator[Problem]:
    """verl asserts that a row fits only when it meets a long one, which may be hours in."""
    row = longest_row(settings)
    scorers = [ROLLOUT, REFERENCE] if batches.uses_reference(settings) else [ROLLOUT]
    limits = [(ACTOR, ACTOR_TOKENS)]
    limits += [(ACTOR, f"{scorer}.log_prob_max_token_len_per_gpu") for scorer in scorers]
    limits += [("critic", CRITIC_TOKENS)] if batches.uses_critic(settings) else []
    for part, key in limits:
        limit, split = tokens(settings, key), settings.get(engines.sequence_key(settings, part), 1)
        if not (row and limit and batches.fills_by_tokens(settings, part, release)):
            continue
        if type(split) is int and limit * split < row:
            yield Problem(
                f"a prompt and its response can have {row} tokens, more than {key}={limit}",
                f"{key}={row}",
            )
