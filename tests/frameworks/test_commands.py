"""Each recipe's whole commands. `make examples` rewrites the files, and their diff is reviewed."""

import pytest

from orchestrator.models.recipe import recipe_files
from tests.examples import COMMANDS, commands_of


@pytest.mark.parametrize("recipe", recipe_files())
def test_the_whole_commands_of_a_recipe(recipe):
    assert commands_of(recipe) == (COMMANDS / f"{recipe}.txt").read_text()
