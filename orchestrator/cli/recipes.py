"""`recipes`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli import options
from orchestrator.cli.output import print_json, print_table
from orchestrator.errors import BadInput
from orchestrator.util.text import read_text

app = typer.Typer()
_SCHEMA_FILE = "recipe.schema.json"
_HEADING = """\
# yaml-language-server: $schema={schema}
# A copy of the recipe {name}. Run it with: clusterctl submit {path}
#
# `model` and `data` take a hub name or a path; a relative path starts at this file's folder.
# To bring a reward function or a script, list it, and use the same name in the overrides:
#   files: [reward.py]
# To keep only your changes in this file, start it with:
#   extends: {name}

"""


@app.callback(invoke_without_command=True)
def recipes(context: typer.Context, json: options.Json = False) -> None:
    """List the recipes that ship."""
    if context.invoked_subcommand:
        return
    from orchestrator.models.recipe import load_recipe, recipe_files

    found = [load_recipe(name) for name in recipe_files()]
    if json:
        print_json({"recipes": [recipe.model_dump() for recipe in found]})
    else:
        print_table(("RECIPE", "WHAT IT TRAINS"), [(each.name, each.description) for each in found])


@app.command()
def show(name: options.RecipeName, json: options.Json = False) -> None:
    """Print a recipe."""
    from orchestrator.models.recipe import load_recipe, recipe_file

    if json:
        print_json(load_recipe(name).model_dump())
    else:
        print(read_text(recipe_file(name)), end="")


@app.command()
def copy(
    name: options.RecipeName,
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="Default: my-NAME.yml.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Write a commented copy of a recipe, to make your own."""
    from orchestrator.models.recipe import recipe_file, schema_text

    source = recipe_file(name)
    path = file or Path(f"my-{source.stem}.yml")
    path = path / f"my-{source.stem}.yml" if path.is_dir() else path
    if path.exists():
        raise BadInput(f"{path} exists", f"name another file: clusterctl recipes copy {name} FILE")
    shown = str(path) if path.is_absolute() else f"./{path}"
    # Without a name of its own, the copy goes by its file's.
    text = re.sub(r"^name: .*\n", "", read_text(source), flags=re.MULTILINE)
    path.write_text(_HEADING.format(schema=_SCHEMA_FILE, name=name, path=shown) + text)
    path.with_name(_SCHEMA_FILE).write_text(schema_text())
    if json:
        print_json({"file": str(path)})
    else:
        print(
            f"wrote {path}, and {_SCHEMA_FILE} for your editor\n"
            f"next: clusterctl submit {shown} --dry-run"
        )


@app.command()
def schema() -> None:
    """Print the JSON Schema of a recipe."""
    from orchestrator.models.recipe import schema_text

    print(schema_text(), end="")
