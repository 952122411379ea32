"""Mistakes in hand-written dstack files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.api.arguments import checked
from orchestrator.commands import lint as command


@dataclass(frozen=True)
class LintResult:
    # Those that are left, and the number that were fixed.
    findings: list[command.LintFinding]
    fixed: int


@checked
def lint(files: Sequence[Path | str], *, fix: bool = False) -> LintResult:
    # Every file is read before any is changed.
    results = [command.lint(Path(path), fix=False) for path in files]
    if fix:
        results = [command.lint(Path(path), fix=True) for path in files]
    findings = [each for own, _ in results for each in own]
    return LintResult(findings, sum(count for _, count in results))
