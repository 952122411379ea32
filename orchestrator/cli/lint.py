"""`lint`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from orchestrator.cli import options
from orchestrator.cli.output import paint, print_json


def lint(
    files: Annotated[list[Path], Argument(metavar="FILE...", help="dstack fleet or task files.")],
    fix: Annotated[bool, Option("--fix", help="Fix what is safe to fix.")] = False,
    json: options.Json = False,
) -> None:
    """Find mistakes in hand-written dstack files, offline."""
    from orchestrator.api import lint as api

    result = api.lint(files, fix=fix)
    found, fixed = result.findings, result.fixed
    errors = sum(each.severity == "error" for each in found)
    if json:
        print_json({"findings": list(map(asdict, found)), "mended": fixed})
    else:
        for each in found:
            label = paint(f"{each.severity}:", "red" if each.severity == "error" else "yellow")
            print(
                f"{each.file}:{each.line}: {label} {each.message} [{each.rule}]\n  fix: {each.fix}"
            )
        fixable = sum(each.fixable for each in found)
        more = f"; fixed: {fixed}" if fix else f"; --fix corrects {fixable}" if fixable else ""
        print(f"errors: {errors}; warnings: {len(found) - errors}{more}")
    raise typer.Exit(int(errors > 0))
