"""A recipe: a trainer, its image and its arguments. The shipped ones are in `recipes/`."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field, PrivateAttr, model_validator

from orchestrator.errors import BadInput, Problem, choices_hint
from orchestrator.util.text import read_settings
from orchestrator.util.yaml_files import load_model

_PACKAGE = Path(__file__).parent.parent
_SUFFIXES = (".yml", ".yaml")
_APPENDED = ("overrides", "local_overrides", "files", "pip", "volumes")
_INPUTS = ("model", "data", "eval_data")
# Every framework honours the keys that are not listed here.
FRAMEWORK_KEYS = (
    "framework_version",
    "source",
    "eval_data",
    "max_rows",
    "model_flags",
    "local_overrides",
    "toy_overrides",
    "command",
    "launch",
    "resumes_itself",
)


def _as_text(value: object) -> object:
    """YAML reads `16` and `false` as a number and a truth value, where people mean text."""
    return str(value).lower() if isinstance(value, bool | int | float) else value


Text = Annotated[str, BeforeValidator(_as_text, json_schema_input_type=str | float | bool)]


class Checkout(BaseModel, extra="forbid"):
    repository: str = Field(pattern=r"^https://\S+$")
    commit: str = Field(pattern=r"^[0-9a-f]{40}$", description="A full commit id.")


class Size(BaseModel, extra="forbid"):
    nodes: int = Field(2, ge=1)
    gpu: str = "MI325X:8"


class Columns(BaseModel, extra="forbid", use_attribute_docstrings=True):
    prompt: str | None = Field(None, min_length=1)
    """A column, or a template such as "{context}\\n{question}"."""
    answer: str | None = Field(None, min_length=1)
    system: str | None = Field(None, min_length=1)
    """The system prompt."""


class Recipe(BaseModel, extra="forbid", use_attribute_docstrings=True):
    """A clusterctl recipe."""

    version: Literal[1] = 1
    """The version of this format."""
    extends: str | None = None
    """A shipped recipe's name, or a file. Variables are merged, and overrides and files added."""
    name: str = Field("", pattern=r"^([A-Za-z0-9][A-Za-z0-9_.-]{0,47})?$")
    """Starts the names of its runs. Default: the file's name."""
    description: str = ""
    framework: str = ""
    """The trainer, or `command` for one of your own."""
    image: str | dict[str, str] | None = None
    """One image, or one for each GPU target, such as gfx942."""
    gpu_targets: list[str] = []
    """The GPU targets that the one image was built for. Others are refused."""
    framework_version: Text | None = None
    """The trainer's release in that image."""
    source: Checkout | str | None = None
    """The trainer's code, in place of the image's: a repository and commit, or a folder here."""
    pip: list[str] = []
    """Requirements to add to the image. Its torch stays."""
    volumes: list[str] = []
    """Paths that every host has, mounted at the same place."""
    sized_for: Size = Size()
    """What a dry run plans for when there is no fleet."""
    model: str | None = None
    """A hub name or a path. A relative path starts at this file's folder."""
    data: str | None = None
    """A hub name, or a JSON Lines, CSV or parquet file or folder."""
    eval_data: str | None = None
    """A second set, for validation."""
    columns: Columns | None = None
    """Where the data has its prompt and its answer, if not under the usual names."""
    max_rows: int | None = Field(None, ge=1)
    """For supervised trainers: use only the first rows of the data."""
    most_rows: int | None = Field(None, ge=1, json_schema_extra={"deprecated": True})
    """The earlier name of `max_rows`."""
    files: list[str] = []
    """Files and folders beside this file, copied to every node. Name them as written here."""
    env: dict[str, Text] = {}
    """Variables for the containers. Secrets belong in the shell, with --secret."""
    model_flags: list[str] = []
    """The model's architecture, for trainers that convert its weights."""
    overrides: list[str] = []
    """In the trainer's own syntax: KEY=VALUE, or --flag VALUE."""
    local_overrides: list[str] = []
    """Applied after `overrides` with --local."""
    toy_overrides: list[str] = []
    """For verl: applied after those when the model and the data are generated. Not inherited."""
    command: list[Text] = []
    """With `framework: command`: the program and its arguments."""
    launch: Literal["ray", "each-node"] = "each-node"
    """With `framework: command`: once as a Ray job, or on each node."""
    resumes_itself: bool = False
    """With `framework: command`: it continues from $CHECKPOINT_DIR, so it may be run again."""

    @model_validator(mode="before")
    @classmethod
    def _drop_emptied(cls, values: dict[str, object]) -> dict[str, object]:
        """An empty text, and a list whose entries are all commented out, read as null."""
        lists = (*_APPENDED, "toy_overrides", "env", "gpu_targets", "model_flags", "command")
        keys = (*lists, "description")
        return {key: each for key, each in values.items() if each is not None or key not in keys}

    @model_validator(mode="after")
    def _join_names(self) -> "Recipe":
        if self.max_rows and self.most_rows and self.max_rows != self.most_rows:
            raise ValueError("most_rows is the earlier name of max_rows; give only max_rows")
        if self.model_fields_set & {"max_rows", "most_rows"}:
            self.max_rows = self.most_rows = self.max_rows or self.most_rows
        return self

    # What it has from a recipe for another framework, which its own need not read.
    _foreign_keys: set[str] = PrivateAttr(set())
    _files_folder: Path = PrivateAttr(Path())
    _added_overrides: list[str] = PrivateAttr([])
    # `max_rows` stands in the file that names `data`, and so was chosen for that set.
    _caps_own_data: bool = PrivateAttr(default=False)

    def for_inputs(self, data: str | None, columns: Mapping[str, str]) -> "Recipe":
        """With what --data and --columns change in it."""
        changes: dict[str, object] = {}
        if data not in (None, self.data) and self._caps_own_data:
            changes |= {"max_rows": None, "most_rows": None}
        for key, value in columns.items():
            if key not in Columns.model_fields:
                raise BadInput(
                    f"--columns: there is no '{key}'", choices_hint(key, Columns.model_fields)
                )
            if not value:
                raise BadInput(f"--columns: {key} is empty", f"--columns {key}=NAME")
        if columns:
            changes["columns"] = (self.columns or Columns()).model_copy(update=columns)
        return self.model_copy(update=changes)

    @property
    def added_overrides(self) -> list[str]:
        """Those that were written on top of the recipe that this one extends."""
        return self._added_overrides

    @property
    def files_folder(self) -> Path:
        return self._files_folder

    def refuse_unread_keys(self, read: Collection[str]) -> None:
        """`read` are those of `FRAMEWORK_KEYS` that this recipe's framework acts on."""
        names = {key: f"`{key}`" for key in FRAMEWORK_KEYS} | {
            "max_rows": "`max_rows` or `most_rows`"
        }
        BadInput.raise_any(
            Problem(
                f"the recipe {self.name} sets {names[key]}, which {self.framework} does not read",
                "remove it; 'Your own recipe' in docs/recipes.md says which trainer takes it",
            )
            for key in FRAMEWORK_KEYS
            if key not in {*read, *self._foreign_keys}
            and getattr(self, key) != Recipe.model_fields[key].default
        )

    def image_for(self, gpu_target: str) -> str | None:
        if isinstance(self.image, dict):
            return self.image.get(gpu_target)
        return self.image if gpu_target in (self.gpu_targets or [gpu_target]) else None


def schema_text() -> str:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(dialect | Recipe.model_json_schema(), indent=2) + "\n"


def recipe_files() -> dict[str, Path]:
    in_checkout = _PACKAGE.parent / "recipes"
    in_wheel = _PACKAGE / "shipped_recipes"
    folder = in_checkout if (_PACKAGE.parent / "pyproject.toml").exists() else in_wheel
    return {path.stem: path for path in sorted(folder.glob("*.yml"))}


def recipe_file(name: str, beside: Path = Path()) -> Path:
    """A word with a slash or a YAML suffix is a file, and any other a shipped recipe's name."""
    if "/" in name or name.lower().endswith(_SUFFIXES):
        return beside / Path(name).expanduser()
    files = recipe_files()
    if name not in files:
        own = next((name + end for end in _SUFFIXES if (beside / (name + end)).is_file()), None)
        hint = f"for your own file, write ./{own}" if own else choices_hint(name, files)
        raise BadInput(f"there is no recipe '{name}'", hint)
    return files[name]


def load_recipe(name: str) -> Recipe:
    path = recipe_file(name)
    values = _values(path, ())
    if "name" not in values:
        stem = "".join(c if c.isascii() and c.isalnum() else "-" for c in path.stem)
        values["name"] = stem.strip("-")[:48] or "run"
    folder = values.pop("files_folder", path.parent)
    added = values.pop("added_overrides", [])
    foreign = values.pop("foreign_keys", set())
    caps_own_data = values.pop("caps_own_data", False)
    recipe = Recipe(**values)
    recipe._caps_own_data = caps_own_data
    recipe._foreign_keys = foreign
    recipe._files_folder, recipe._added_overrides = folder, added
    if not recipe.framework:
        raise BadInput(f"{path} names no framework", "add `extends: NAME`, or `framework:`")
    return recipe


def _values(path: Path, extended_by: tuple[Path, ...]) -> dict[str, Any]:
    """What the file sets on top of those that it extends, with paths made absolute."""
    if path.resolve() in extended_by:
        raise BadInput(f"{path} extends itself", "remove one `extends`")
    recipe, folder = load_model(Recipe, read_settings(path), str(path)), path.resolve().parent
    own = recipe.model_dump(exclude_unset=True, exclude={"extends"})
    own["files"] = [_shipped(folder, name, path) for name in recipe.files]
    own |= {"files_folder": folder} if recipe.files else {}
    own |= {"caps_own_data": "data" in own} if recipe.max_rows else {}
    for key in _INPUTS:
        if own.get(key) and (own[key].startswith(".") or (folder / own[key]).exists()):
            own[key] = str(folder / own[key])
    if isinstance(recipe.source, str):
        own["source"] = _source_folder(recipe.source, folder, path)
    if recipe.extends is None:
        return own
    base = _values(recipe_file(recipe.extends, path.parent), (*extended_by, path.resolve()))
    if recipe.files and base.get("files_folder", folder) != folder:
        raise BadInput(
            f"{path} has files, and extends a recipe that lists files in another folder",
            "keep both recipes in one folder",
        )
    # What was said of one image does not hold for another.
    for key in ("name", *(("gpu_targets", "framework_version") if "image" in own else ())):
        base.pop(key, None)
    # They would outrank this file's own overrides.
    base.pop("toy_overrides", None)
    if "data" in own:
        base |= {"max_rows": None, "most_rows": None}
    changes_framework = own.get("framework") not in (None, base.get("framework"))
    foreign = set(base) if changes_framework else base.get("foreign_keys", set())
    base["foreign_keys"] = foreign - recipe.model_fields_set
    appended = {key: [*base.get(key, []), *own.get(key, [])] for key in _APPENDED}
    appended["added_overrides"] = [*base.get("added_overrides", []), *recipe.overrides]
    return base | own | appended | {"env": base.get("env", {}) | own.get("env", {})}


def _shipped(folder: Path, name: str, recipe: Path) -> str:
    if Path(name).is_absolute() or ".." in Path(name).parts or not Path(name).parts:
        raise BadInput(
            f"{recipe}: files: '{name}' is not inside its folder", "move or link it there"
        )
    if not (folder / name).exists():
        raise BadInput(f"{recipe}: files: there is no {folder / name}", "correct the name")
    return str(Path(name))


def _source_folder(name: str, folder: Path, recipe: Path) -> str:
    found = folder / Path(name).expanduser()
    if not name or not found.is_dir():
        raise BadInput(
            f"{recipe}: source: there is no folder '{name}'",
            "name a folder, or write {repository: https://..., commit: ID}",
        )
    return str(found.resolve())
