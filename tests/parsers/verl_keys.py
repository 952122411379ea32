"""Reads verl's keys from its own YAML. As a program, it rewrites frameworks/verl/keys.txt.

usage: python -m tests.parsers.verl_keys CHECKOUT...    one for each release, in any order
"""

import sys
import textwrap
from pathlib import Path

import hydra
import pytest
from hydra._internal.utils import get_args_parser
from omegaconf import OmegaConf

from orchestrator.frameworks.verl import keys, releases
from orchestrator.frameworks.verl.engines import ENGINES, FSDP, MEGATRON

HEADER = """\
# The keys of verl's configuration with each engine, as `section: key key ...`. A key is in the
# releases that have its section, or in those after its `@`. An engine after the first lists only
# where it differs from that. tests/parsers/verl_keys.py writes this file.
"""


def release_of(checkout):
    return releases.release_named(Path(checkout, "verl/version/version").read_text().strip())


def compose(checkout, words=()):
    """As `main_ppo` would, when started at the top of the checkout."""
    given = get_args_parser().parse_args(list(words))
    folder = Path(checkout, "verl/trainer", given.config_path or "config").resolve()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(checkout)
        with hydra.initialize_config_dir(str(folder), version_base=None):
            return hydra.compose(given.config_name or "ppo_trainer", given.overrides)


def keys_with(checkout, engine):
    is_named = engine == MEGATRON and release_of(checkout) == "0.7"
    word = "--config-name=ppo_megatron_trainer" if is_named else f"model_engine={engine}"
    return keys_of(compose(checkout, [word]))


def keys_of(config):
    def walk(node, prefix):
        for name, value in node.items():
            yield prefix + name
            if isinstance(value, dict):
                yield from walk(value, f"{prefix}{name}.")

    return set(walk(OmegaConf.to_container(config), ""))


def listing(keys_by_release, base):
    def having(key):
        return [each for each in releases.RELEASES if not key or key in keys_by_release[each]]

    sections = {}
    for key in sorted(set(base).union(*keys_by_release.values())):
        section, _, name = key.rpartition(".")
        if key in base and having(key) == [each for each in base[key] if each in having(section)]:
            continue
        mark = "" if having(key) == having(section) else "@" + ",".join(having(key))
        sections.setdefault(section, []).append(name + mark)
    return [
        f"{section}: {line}"
        for section, names in sorted(sections.items())
        for line in textwrap.wrap(" ".join(names), 150 - len(section), break_long_words=False)
    ]


def main(checkouts):
    text, base = HEADER, {}
    for engine in ENGINES:
        lines = listing({release_of(each): keys_with(each, engine) for each in checkouts}, base)
        base = keys.read_listing(lines, {}) if engine == FSDP else base
        text += "\n".join([f"[{engine}]", *lines, ""])
    Path(keys.__file__).with_name("keys.txt").write_text(text)


if __name__ == "__main__":
    main([Path(each).resolve() for each in sys.argv[1:]])
