"""The recipe's settings and the user's as one list, in which the recipe's give way."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from orchestrator.frameworks.verl import batches, configs, engines, fork, pasted, reward
from orchestrator.frameworks.verl.configs import Config
from orchestrator.frameworks.verl.keys import Schema, unpacked
from orchestrator.frameworks.verl.overrides import (
    Override,
    is_within,
    merged,
    parse_overrides,
    setting,
    values_by_key,
    words_of,
)
from orchestrator.models.framework import Request

_WORKERS = "trainer.use_legacy_worker_impl"
# Supervision needs these whatever the configuration.
FOR_SUPERVISION = (pasted.LOGGER, "trainer.save_freq")


@dataclass
class Layers:
    recipe: list[Override]
    own: list[Override]
    # The user's keys: those of `own`, and of a file that extends a recipe.
    fixed: set[str]
    notes: list[str] = field(default_factory=list)
    # They outrank the recipe's.
    sizes: list[Override] = field(default_factory=list)

    @property
    def settings(self) -> batches.Settings:
        return values_by_key([*self.recipe, *self.own])

    def drop_other_engines(self, schema: Schema) -> None:
        if dropped := [each for each in self.recipe if schema.is_only_for_fsdp(each.key)]:
            self.recipe = [each for each in self.recipe if each not in dropped]
            keys = " ".join(dict.fromkeys(each.key for each in dropped))
            self.notes.append(f"the recipe's settings for FSDP are left out: {keys}")

    def drop_worker_switch(self, schema: Schema) -> None:
        """After 0.7, verl has only the workers that this key could ask for."""
        spent = [
            each
            for each in self.own
            if (each.prefix, each.key) == ("", _WORKERS) and each.value in ("auto", "disable")
        ]
        if spent and schema.release and not schema.may_have(_WORKERS):
            self.own = [each for each in self.own if each not in spent]
            self.notes.append(f"{_WORKERS} is left out, since verl {schema.release} has one kind")

    def apply_removals(self, schema: Schema, of_recipe: Sequence[Override]) -> None:
        """`~KEY` takes back a setting of the recipe, and any other key is for Hydra to delete."""
        recipe: list[Override] = []
        own: list[Override] = []
        taken = {each.key for each in of_recipe if each.prefix != "~"}
        for layer, result in ((self.recipe, recipe), (self.own, own)):
            for each in layer:
                if each.prefix != "~":
                    result.append(each)
                    continue
                is_own = any(old.key == each.key for old in own)
                recipe[:] = [old for old in recipe if not is_within(old.key, each.key)]
                is_recipes = any(is_within(key, each.key) for key in taken)
                if is_own or (each.key not in taken and (schema.has(each.key) or not is_recipes)):
                    result.append(each)
                else:
                    self.notes.append(f"{each} leaves out the recipe's setting")
                    self.fixed.add(each.key)
        self.recipe, self.own = recipe, own

    def use_per_gpu_sizes(self, gpus: int) -> None:
        settings = self.settings
        for old, new in pasted.per_gpu_sizes(settings, self.fixed, gpus).items():
            self.recipe = [each for each in self.recipe if each.key != old]
            self.own = [each for each in self.own if each.key != old]
            if old in self.fixed or settings.get(new.key) is None:
                self.own.append(new)
                self.fixed.add(new.key)
                self.notes.append(f"{old}={settings[old]} is for all GPUs, and becomes {new}")
        # What is left of the older keys is for verl to divide.
        left = {f"{each.key}_per_gpu" for each in self.own if each.value is not None}
        self.recipe = [each for each in self.recipe if each.key not in left]

    def fit_sizes(self, gpus: int, release: str | None) -> None:
        given = values_by_key(self.recipe)
        left_out = [
            setting(*item) for item in batches.DEFAULT_SIZES.items() if item[0] not in given
        ]
        self.recipe = merged([*self.recipe, *left_out])
        usual = values_by_key(self.recipe)
        own_keys = values_by_key(self.own)
        fitted = batches.fit_to_gpus(usual, gpus)
        fitted = {key: size for key, size in fitted.items() if key not in own_keys}
        agreeing = batches.give_way({**self.settings, **fitted}, gpus, release, self.fixed)
        changes = {key: size for key, size in (fitted | agreeing).items() if size != usual.get(key)}
        if changes:
            cause = " and your settings" if agreeing else ""
            self.notes.append(f"sized for {gpus} GPUs{cause}: {words_of(changes)}")
        self.sizes = [setting(*item) for item in changes.items()]


def with_config(request: Request) -> tuple[Request, Config]:
    """The request with overrides alone. As in Hydra, they outrank those of the user's file."""
    of_recipe, recipe = configs.without_flags(request.recipe)
    flags, typed = configs.split_flags(request.overrides)
    config = configs.read(of_recipe | flags, recipe, is_local=request.on_cpu)
    config = replace(config, flags={k: request.on_nodes(v) for k, v in config.flags.items()})
    extending = {each.key for each in parse_overrides(_extending(request))}
    of_file = [str(each) for each in parse_overrides(config.overrides) if each.key not in extending]
    return replace(request, recipe=recipe, overrides=[*of_file, *typed]), config


def _extending(request: Request) -> list[str]:
    return configs.split_flags(request.recipe.added_overrides)[1]


def schema_of(request: Request, config: Config, release: str | None) -> Schema:
    """The keys of a verl from a repository are checked on the nodes, which have it."""
    given = values_by_key(parse_overrides([*request.recipe_overrides, *request.overrides]))
    engine = None if config.is_unread else engines.engine_of(given)
    if release and not request.recipe.source:
        configs.require_known_name(config)
    folder = request.source and request.source.local_path
    own_keys = fork.keys_of(folder) if folder and engine == engines.FSDP else None
    return Schema(release, engine, own_keys)


def layers_of(request: Request, config: Config, schema: Schema, last: Sequence[str]) -> Layers:
    """`last` follows the recipe's overrides, and stays whatever the configuration."""

    def read(words: list[str]) -> list[Override]:
        given = list(unpacked(parse_overrides(words)))
        keys = {each.key for each in given}
        return [
            moved
            for each in given
            if (moved := reward.placed(schema.spelled(each), request)).key == each.key
            # To verl, an older key that is null is unset, and leaves the newer one as it is.
            or not (each.value is None and moved.key in keys)
        ]

    typed, extending = list(request.overrides), read(_extending(request))
    own = read(typed)
    recipe = read([*request.recipe_overrides, *last])
    fixed = {*values_by_key([*extending, *own]), *(each.key for each in own)}
    layers = Layers(recipe, own, fixed)
    layers.notes += dict.fromkeys(
        f"verl{f' {schema.release}' if schema.release else ''} spells {before.key} as {after.key}"
        for before in unpacked(parse_overrides(typed))
        if before.key != (after := schema.spelled(before)).key
    )
    if config.is_unread:
        # The recipe's would outrank the file's, unseen.
        needed = read([*(request.recipe.local_overrides if request.on_cpu else []), *last])
        layers.recipe = [
            each for each in recipe if each in (*extending, *needed) or each.key in FOR_SUPERVISION
        ]
    else:
        layers.drop_other_engines(schema)
    layers.drop_worker_switch(schema)
    layers.apply_removals(schema, recipe)
    return layers
