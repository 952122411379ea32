"""The keys that each release of verl has with each engine, and the names that they have had."""

import functools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.errors import Problem, closest
from orchestrator.frameworks.verl.engines import ENGINE, ENGINES, FSDP
from orchestrator.frameworks.verl.overrides import (
    Override,
    is_within,
    setting,
    values_by_key,
    with_value,
)
from orchestrator.frameworks.verl.releases import RELEASES

Keys = Mapping[str, tuple[str, ...]]

# The names that one key or section has had.
_RENAMED = (
    ("critic.model.fsdp_config", "critic.fsdp"),
    ("actor_rollout_ref.rollout.skip_rollout", "actor_rollout_ref.rollout.skip.enable"),
    ("actor_rollout_ref.rollout.skip_dump_dir", "actor_rollout_ref.rollout.skip.dump_dir"),
    (
        "actor_rollout_ref.actor.router_replay",
        "actor_rollout_ref.actor.megatron.router_replay",
        "actor_rollout_ref.actor.veomni.router_replay",
    ),
    (
        "actor_rollout_ref.rollout.update_weights_bucket_megabytes",
        "actor_rollout_ref.rollout.checkpoint_engine.update_weights_bucket_megabytes",
    ),
)
# As verl's `migrate_legacy_reward_impl` moves them. 0.9 still accepts the old keys, and no longer
# calls that, so it would train on another reward in silence.
_MOVED = {
    "reward_model.num_workers": "reward.num_workers",
    "reward_model.reward_manager": "reward.reward_manager.name",
    "reward_model.reward_loop_source": "reward.reward_manager.source",
    "reward_model.reward_loop_module_path": "reward.reward_manager.module.path",
    "reward_model.reward_loop_class_name": "reward.reward_manager.module.name",
    "reward_model.model.path": "reward.reward_model.model_path",
    "reward_model.reward_kwargs": "reward.reward_kwargs",
    "reward_model.sandbox_fusion": "reward.sandbox_fusion",
    "sandbox_fusion": "reward.sandbox_fusion",
    **{
        f"reward_model.{name}": f"reward.reward_model.{name}"
        for name in ("enable", "enable_resource_pool", "n_gpus_per_node", "nnodes", "rollout")
    },
}
_WITH_MOVED_KEYS = ("custom_reward_function", "reward_model", "reward_model.model")
# So alike that it is a slip of the hand, and no new key of a later release.
_TYPO = 0.93


def read_listing(lines: Sequence[str], base: Keys) -> dict[str, tuple[str, ...]]:
    """A key that the lines leave out is as in `base`, as far as its section is there."""
    marks: dict[str, str | None] = {}
    for line in lines:
        section, _, names = line.partition(":")
        for entry in names.split():
            name, is_marked, releases = entry.partition("@")
            marks[f"{section}.{name}".lstrip(".")] = releases if is_marked else None
    keys: dict[str, tuple[str, ...]] = {}
    for key in sorted({*base, *marks}):
        of_section = keys.get(key.rpartition(".")[0], RELEASES)
        if key not in marks:
            keys[key] = tuple(each for each in base[key] if each in of_section)
        elif (mark := marks[key]) is None:
            keys[key] = of_section
        else:
            keys[key] = tuple(filter(None, mark.split(",")))
    return {key: releases for key, releases in keys.items() if releases}


@functools.cache
def known_keys(engine: str = FSDP) -> Keys:
    """Each key and section, with the releases that have it."""
    text = Path(__file__).with_name("keys.txt").read_text()
    lines = text.partition(f"\n[{engine}]\n")[2].partition("\n[")[0].splitlines()
    return read_listing(lines, {} if engine == FSDP else known_keys())


def added(key: str, value: str | int) -> Override:
    """A setting that works whether or not verl's YAML has the key."""
    everywhere = all(known_keys(engine).get(key) == RELEASES for engine in ENGINES)
    return replace(setting(key, value), prefix="" if everywhere else "++")


def unpacked(overrides: Iterable[Override]) -> Iterator[Override]:
    """A mapping of older reward keys as one override for each, since they are moved one by one."""
    for each in overrides:
        if each.key in _WITH_MOVED_KEYS and each.prefix != "~" and isinstance(each.value, dict):
            for name, value in each.value.items():
                yield from unpacked([with_value(replace(each, key=f"{each.key}.{name}"), value)])
        else:
            yield each


@dataclass(frozen=True)
class Schema:
    """The keys of one job's verl. Its release or its engine is None where that is not known."""

    release: str | None
    engine: str | None = FSDP
    # Those of the user's own verl, which outrank the list.
    own_keys: Collection[str] | None = None

    def _releases(self, key: str) -> tuple[str, ...]:
        return known_keys(self.engine or FSDP).get(key, ())

    def has(self, key: str) -> bool:
        if self.own_keys is not None:
            return key in self.own_keys
        return bool(self.engine) and self.release in self._releases(key)

    def may_have(self, key: str) -> bool:
        if self.own_keys is not None or (self.release and self.engine):
            return self.has(key)
        return bool(self._releases(key))

    def is_only_for_fsdp(self, key: str) -> bool:
        """Whether this engine may lack the key or its section, where FSDP has it."""
        releases = {self.release} if self.release else set(RELEASES)
        parts = key.split(".")
        return any(
            releases & set(known_keys().get(name, ())) - set(known_keys(engine).get(name, ()))
            for engine in ([self.engine] if self.engine else ENGINES)
            for name in (".".join(parts[:end]) for end in range(1, len(parts) + 1))
        )

    def spelled(self, override: Override) -> Override:
        """With the name that takes effect in this verl, and a prefix that Hydra takes for it."""
        key = self._name_of(override.key)
        prefix = override.prefix
        # Scripts add a key that their verl lacked, and Hydra refuses to add one that has a value.
        if self.has(key) and (prefix == "+" or (prefix == "++" and key != override.key)):
            prefix = ""
        elif prefix == "+" and self.may_have(key):
            prefix = "++"
        elif not prefix and key != override.key and self.may_have(override.key):
            prefix = "" if self.may_have(key) else "++"
        return replace(override, prefix=prefix, key=key)

    def _name_of(self, key: str) -> str:
        for old, new in _MOVED.items():
            # Before 0.7.1 there is no such section.
            if is_within(key, old) and self.may_have("reward"):
                return new + key.removeprefix(old)
        for spellings in _RENAMED:
            typed = next((name for name in spellings if is_within(key, name)), None)
            right = next((name for name in spellings if self.has(name)), None)
            if typed and right and not self.has(typed):
                return right + key.removeprefix(typed)
        return key

    def unlisted(self, overrides: Sequence[Override]) -> Iterator[Override]:
        """Those that change or remove a key which neither verl nor an earlier one makes."""
        made: set[str] = set()
        for each in overrides:
            is_hydras = each.key.partition(".")[0] in ("hydra", ENGINE) or "@" in each.key
            if "+" in each.prefix:
                made.update(values_by_key([each]))
            elif not (
                is_hydras
                or self.may_have(each.key)
                or any(is_within(key, each.key) for key in made)
            ):
                yield each

    def meant_by(self, key: str) -> str | None:
        """The key of the same section, if this one is an evident typo of it."""
        section, dot, name = key.rpartition(".")
        if self.may_have(key):
            return None
        keys = known_keys(self.engine or FSDP)
        beside = [_last(k) for k in keys if k.rpartition(".")[0] == section and self.may_have(k)]
        match = closest(name, beside, _TYPO)
        return match and section + dot + match

    def problem(self, override: Override) -> Problem | None:
        """For one that is unlisted. None where only the image's verl can tell."""
        key = override.key
        if self.own_keys is not None:
            return _unknown(override, sorted(self.own_keys), "the recipe's verl")
        if self.engine is None:
            return None
        for engine in ENGINES:
            releases = known_keys(engine).get(key, ())
            if self.release in releases or (releases and not self.release):
                return Problem(
                    f"{key} is a key of {ENGINE}={engine}, and this job has {self.engine}",
                    f"leave it out, or add {ENGINE}={engine}",
                )
        if releases := self._releases(key):
            return Problem(
                f"{key} is a key of verl {releases[-1]}, and this job runs verl {self.release}",
                f"leave it out, or name an image with verl {releases[-1]} with --image",
            )
        known = [each for each in known_keys(self.engine) if self.may_have(each)]
        is_wrong = (
            self.release or self.meant_by(key) or any(each.endswith(f".{key}") for each in known)
        )
        return _unknown(override, known, "verl") if is_wrong else None


def _unknown(override: Override, known: list[str], trainer: str) -> Problem:
    key, value = override.key, override.assignment
    if override.prefix == "~":
        return Problem(f"{trainer} has no key {key} to remove", f"leave out {override}")
    # By the last part alone, since all keys of a long section look alike.
    near = [each for each in known if closest(_last(key), [_last(each)], cutoff=0.6)]
    same_ending = [candidate for candidate in known if candidate.endswith(f".{key}")]
    match = min(same_ending, key=len, default=None) or closest(key, near, cutoff=0.75)
    escape = f"to add a key that clusterctl does not know, write ++{key}{value}"
    hint = f"did you mean {match}{value}? Or, {escape}" if match else escape
    return Problem(f"{trainer} has no key {key}", hint)


def _last(key: str) -> str:
    return key.rpartition(".")[2]
