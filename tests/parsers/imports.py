"""Resolves a trainer's imports against another package's source, without running either."""

import ast
import functools
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

_CATCHES = {"ImportError", "ModuleNotFoundError", "Exception"}


@functools.cache
def _tree(file: Path) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about the escapes in its strings
        return ast.parse(file.read_bytes())


def _file_of(module: str, root: Path) -> Path | None:
    path = root.joinpath(*module.split("."))
    candidates = (path / "__init__.py", path.with_suffix(".py"), path)
    compiled = path.parent.glob(f"{path.name}.*so")
    return next((each for each in (*candidates, *compiled) if each.exists()), None)


def _absolute(node: ast.ImportFrom, file: Path, root: Path) -> str:
    package = file.relative_to(root).parts[: -node.level] if node.level else ()
    return ".".join([*package, *filter(None, [node.module])])


def _outside_functions(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield from _outside_functions(child)


def has(module: str, name: str | None, root: Path) -> bool:
    file = _file_of(module, root)
    if file is None or name is None or _file_of(f"{module}.{name}", root):
        return file is not None
    if file.suffix != ".py":
        return file.is_file()
    for node in _outside_functions(_tree(file)):
        if isinstance(node, ast.ImportFrom) and node.names[0].name == "*":
            if has(_absolute(node, file, root), name, root):
                return True
        elif isinstance(node, ast.Name):
            if node.id == name and isinstance(node.ctx, ast.Store):
                return True
        elif (getattr(node, "asname", None) or getattr(node, "name", None)) == name:
            return True
    return False


def _catches_a_failed_import(node: ast.AST) -> bool:
    return isinstance(node, ast.Try) and any(
        each.type is None or _CATCHES & set(ast.unparse(each.type).strip("()").split(", "))
        for each in node.handlers
    )


def unresolved(file: Path, roots: Mapping[str, Path]) -> Iterator[str]:
    """The file's imports from these packages that would fail, also those inside its functions."""

    def within(nodes: Iterable[ast.AST]) -> Iterator[str]:
        for node in nodes:
            if isinstance(node, ast.Import | ast.ImportFrom):
                for alias in node.names:
                    is_from = isinstance(node, ast.ImportFrom)
                    module, name = (node.module, alias.name) if is_from else (alias.name, None)
                    is_relative = is_from and node.level
                    root = None if is_relative else roots.get(module.partition(".")[0])
                    if root and not has(module, name, root):
                        yield ".".join(filter(None, [module, name]))
            elif _catches_a_failed_import(node):
                yield from within(node.handlers if any(within(node.body)) else node.orelse)
            elif not (isinstance(node, ast.If) and "TYPE_CHECKING" in ast.unparse(node.test)):
                yield from within(ast.iter_child_nodes(node))

    return within(_tree(file).body)
