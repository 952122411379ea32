"""`lint`."""

import re
from dataclasses import dataclass
from pathlib import Path

from orchestrator.errors import BadInput
from orchestrator.lint import rules
from orchestrator.lint.document import Document
from orchestrator.lint.violation import Violation
from orchestrator.store.generated import was_edited
from orchestrator.util.files import replace_file
from orchestrator.util.text import decode, encode_like, read_settings_bytes
from orchestrator.util.yaml_files import YamlError, parse_yaml


@dataclass(frozen=True)
class LintFinding:
    file: str
    line: int
    rule: str
    severity: str
    message: str
    fix: str
    fixable: bool


def lint(path: Path, fix: bool) -> tuple[list[LintFinding], int]:
    """What is left, and how many findings were fixed."""
    data = read_settings_bytes(path)
    text = decode(data)
    found, violations = _findings(path, text)
    if not (fix and any(each.fixable for each in found)):
        return found, 0
    if "\ufffd" in text:
        raise BadInput(
            f"{path} is not UTF-8, so fixing it would lose characters", "save it as UTF-8"
        )
    fixed = Document(text).fixed(violations)
    left, _ = _findings(path, fixed)
    if _count(left, "yaml", "dstack") > _count(found, "yaml", "dstack"):
        raise BadInput(f"fixing {path} would break it, so it is unchanged", "fix it by hand")
    target = path.resolve()
    mode = target.stat().st_mode
    replace_file(target, encode_like(fixed, data), mode)
    target.chmod(mode)
    return left, len(found) - len(left)


def _count(found: list[LintFinding], *names: str) -> int:
    return sum(each.rule in names for each in found)


def _whole_file(path: Path, line: int, rule: str, message: str, fix: str) -> LintFinding:
    return LintFinding(str(path), line, rule, "error", message, fix, fixable=False)


def _findings(path: Path, text: str) -> tuple[list[LintFinding], list[Violation]]:
    from orchestrator.clients.dstack.internal import refusals

    try:
        config = parse_yaml(text, "")
    except YamlError as error:
        return [_whole_file(path, error.line or 1, "yaml", error.problem, error.hint)], []
    if not isinstance(config, dict) or "type" not in config:
        message, fix = "this is not a dstack file", "it needs `type: task` or `type: fleet`"
        return [_whole_file(path, 1, "dstack", message, fix)], []
    violations = rules.check(config, addresses_checked=path.is_file() and not was_edited(path))
    for steps, message in refusals(config):
        keys = ".".join(str(step) for step in steps[1:] if re.fullmatch(r"\w+", str(step)))
        violations.append(
            Violation(
                "dstack",
                "error",
                steps,
                f"{keys or 'the file'}: {message}",
                "see dstack's reference",
            )
        )
    document = Document(text)
    found = [
        LintFinding(
            str(path),
            document.line_of(f),
            f.rule,
            f.severity,
            f.message,
            f.fix,
            document.can_fix(f),
        )
        for f in violations
    ]
    return sorted(dict.fromkeys(found), key=lambda each: each.line), violations
