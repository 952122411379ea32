"""The flags, recipes and Python names of whichever clusterctl is imported, a release too."""

import dataclasses
import json

import typer.main

from orchestrator import launch
from orchestrator.cli.main import app

try:
    from orchestrator.models.recipe import recipe_files, schema_text
except ModuleNotFoundError:  # where the release has them
    from orchestrator.recipe import recipe_files, schema_text


def flags(command, path=()):
    found = {}
    for each in command.params:
        is_option = each.param_type_name == "option"
        kind = "switch" if is_option and each.is_flag else "value"
        kind = "values" if each.multiple or each.nargs == -1 else kind
        arguments = sum(not name.startswith("-") for name in found)
        found |= dict.fromkeys(each.opts if is_option else [f"argument {arguments + 1}"], kind)
    commands = {" ".join(path): found}
    for name, inner in getattr(command, "commands", {}).items():
        commands |= flags(inner, (*path, name))
    return commands


def interface():
    records = {
        name: [field.name for field in dataclasses.fields(value)]
        for name, value in vars(launch).items()
        if dataclasses.is_dataclass(value)
    }
    return {
        "flags": flags(typer.main.get_command(app)),
        "recipe_keys": sorted(json.loads(schema_text())["properties"]),
        "recipes": {name: path.read_text() for name, path in recipe_files().items()},
        "orchestrator.launch": records,
    }


if __name__ == "__main__":
    print(json.dumps(interface(), indent=1))
