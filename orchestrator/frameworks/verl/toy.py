"""What changes in a local run that trains the generated model."""

from dataclasses import replace

from orchestrator.errors import BadInput
from orchestrator.frameworks.verl.models import ACTOR_MODEL, CRITIC_MODEL
from orchestrator.frameworks.verl.overrides import parse_overrides
from orchestrator.models.framework import Request

SEED = "data.seed"
_MAX_SEED = 2**32 - 1  # numpy's limit
_DATA_FILES = ("data.train_files", "data.val_files")
_NOTE = (
    'the tiny model mostly answers "7" where only "#### 7" is rewarded; '
    "as it learns that, reward and validation rise towards 1"
)


def adjust(request: Request) -> tuple[Request, list[str]]:
    """The request with the seed's own model and the recipe's `toy_overrides`, and notes on it."""
    model, recipe = request.model, request.recipe
    notes: list[str] = []
    given = _values(request)
    if model is None or model.kind != "generated" or ACTOR_MODEL in given:
        return request, notes
    has_toy_data = request.data is not None and request.data.kind == "generated"
    if recipe.toy_overrides and has_toy_data and not given.keys() & {CRITIC_MODEL, *_DATA_FILES}:
        overrides = [*recipe.local_overrides, *recipe.toy_overrides]
        request = replace(request, recipe=recipe.model_copy(update={"local_overrides": overrides}))
        notes.append(_NOTE)
    seed = _values(request).get(SEED, 0)
    if type(seed) is not int or not 0 <= seed <= _MAX_SEED:
        raise BadInput(
            f"{SEED} also seeds the generated model, so it must be a whole number "
            f"from 0 to {_MAX_SEED}",
            f"{SEED}=1",
        )
    if seed:
        request = replace(request, model=replace(model, location=f"{model.location}-seed-{seed}"))
    return request, notes


def _values(request: Request) -> dict[str, object]:
    overrides = parse_overrides([*request.recipe_overrides, *request.overrides])
    return {override.key: override.value for override in overrides if override.prefix != "~"}
