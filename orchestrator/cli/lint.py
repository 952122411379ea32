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
    from orchestrator.commands import lint as command

    # Every file is read before any is changed.
    results = [command.lint(path, fix=False) for path in files]
    results = [command.lint(path, fix=True) for path in files] if fix else results
    found, fixed = [each for own, _ in results for each in own], sum(count for _, count in results)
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
