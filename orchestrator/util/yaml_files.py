"""Parses users' YAML within limits, and finds the line that a mistake is on."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import pydantic
import yaml
from pydantic_core import ErrorDetails

from orchestrator.errors import BadInput, Problem, choices_hint

_Model = TypeVar("_Model", bound=pydantic.BaseModel)
_MAX_DEPTH, _MAX_VALUES = 40, 200_000


class YamlError(BadInput):
    def __init__(self, source: str, line: int | None, problem: str, hint: str) -> None:
        place = f"{source}, line {line}" if line else source
        super().__init__(f"{place}: {problem}", hint)
        self.line, self.problem = line, problem


def _events(text: str) -> Iterator[yaml.Event]:
    """libyaml is much faster, and PyYAML's own parser words a mistake better."""
    done = 0
    try:
        for event in yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
            yield event
            done += 1
    except yaml.YAMLError:
        yield from itertools.islice(yaml.parse(text, yaml.SafeLoader), done, None)


def _refuse_excess(text: str) -> None:
    """Counts what aliases would expand to, without expanding them."""
    sizes: dict[str | None, int] = {}
    begun: list[tuple[str | None, int]] = []
    total = 0
    for event in _events(text):
        problem = None
        if isinstance(event, yaml.AliasEvent):
            total += sizes.get(event.anchor, 1)
            problem = "an alias refers to its own entry" if event.anchor in dict(begun) else None
        elif isinstance(event, yaml.CollectionStartEvent):
            begun.append((event.anchor, total))
            total += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = begun.pop()
            sizes[anchor] = total - before
        else:
            total += 1
        if len(begun) > _MAX_DEPTH:
            problem = f"it is nested more than {_MAX_DEPTH} deep"
        elif total > _MAX_VALUES:
            problem = f"it has more than {_MAX_VALUES:,} values, with its aliases expanded"
        if problem:
            mark: Any = event.start_mark
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


class _UniqueKeyLoader(yaml.SafeLoader):
    """PyYAML keeps the last of two equal keys, which would drop a list of hosts in silence."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                continue
            if key.value in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"the key '{key.value}' appears twice", problem_mark=key.start_mark
                )
            seen.add(key.value)
        return super().construct_mapping(node, deep)


def parse_yaml(text: str, source: str) -> Any:
    try:
        _refuse_excess(text)
        return yaml.load(text, _UniqueKeyLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        tab = "'\\t'" in str(error.problem)
        hint = "indent with spaces: YAML allows no tabs" if tab else "correct the YAML there"
        raise YamlError(source, line, str(error.problem), hint) from error
    # PyYAML's constructors trust a tag such as !!timestamp to fit its text.
    except (yaml.YAMLError, ValueError, AttributeError, LookupError) as error:
        raise YamlError(source, None, f"it is not YAML: {error}", "check the file") from error


def load_model(model: type[_Model], text: str, source: str) -> _Model:
    """Turns pydantic's findings into refusals that name the key and its line."""
    data = parse_yaml(text, source)
    if not isinstance(data, dict):
        raise BadInput(f"{source} is not a YAML mapping", "write KEY: VALUE on each line")
    try:
        return model.model_validate(data)
    except pydantic.ValidationError as error:
        schema = model.model_json_schema()
        inner = [key for part in schema.get("$defs", {}).values() for key in part["properties"]]
        root = yaml.compose(text, yaml.SafeLoader)
        assert root is not None
        problems: dict[str, Problem] = {}
        for found in _most_telling(error.errors(include_input=False)):
            line, _, path, _ = locate(root, found["loc"])
            absent = [found["loc"][-1]] if found["type"] == "missing" else []
            where = ".".join(map(str, [*path, *absent]))
            where = where or "its keys"
            if found["type"] == "extra_forbidden":
                keys = inner if found["loc"][1:] else schema["properties"]
                hint = choices_hint(str(found["loc"][-1]), sorted(keys))
                problem = Problem(f"{source}, line {line}: unknown key {where}", hint)
            else:
                problem = Problem(
                    f"{source}, line {line}: {where}: {found['msg']}", f"correct {where}"
                )
            problems.setdefault(where, problem)
        raise BadInput.from_problems(list(problems.values())) from error


def _most_telling(errors: list[ErrorDetails]) -> list[ErrorDetails]:
    """Of a key that takes a mapping or a text, a mapping's fault is not that it is no text."""
    within = {each["loc"][0] for each in errors if each["loc"][2:]}
    return [e for e in errors if not (e["loc"][1:] == ("str",) and e["loc"][0] in within)]


class Location(NamedTuple):
    line: int
    # Where the entry begins in the text, with its key.
    start: int
    # Those of the steps that are in the file.
    path: list[str | int]
    node: yaml.Node


def line_of(text: str, steps: Sequence[str | int]) -> int:
    root = yaml.compose(text, yaml.SafeLoader)
    return locate(root, steps).line if root else 1


def locate(node: yaml.Node, steps: Sequence[str | int]) -> Location:
    """Follows keys and list places. pydantic puts names of types among them, which are skipped."""
    mark, path = node.start_mark, []
    for step in steps:
        pairs = node.value if isinstance(node, yaml.MappingNode) else []
        inner = next(((key, value) for key, value in pairs if key.value == str(step)), None)
        if isinstance(node, yaml.SequenceNode) and isinstance(step, int) and step < len(node.value):
            inner = node.value[step], node.value[step]
        if inner:
            mark, node = inner[0].start_mark, inner[1]
            path.append(step)
    return Location(mark.line + 1, mark.index, path, node)
