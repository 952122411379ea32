"""Reads verl's keys from its own YAML. As a program, it rewrites frameworks/verl/keys.txt.

usage: python -m tests.parsers.verl_keys CHECKOUT...    one for each release, in any order
"""

import sys
import textwrap
from pathlib import Path

import hydra
from omegaconf import OmegaConf

from orchestrator.frameworks.verl import overrides, releases

HEADER = """\
# The keys of verl's ppo_trainer configuration, as `section: key key ...`. A key is in the releases
# that have its section, or in those after its `@`. tests/parsers/verl_keys.py writes this file.
"""


def release_of(checkout):
    return releases.release_named(Path(checkout, "verl/version/version").read_text().strip())


def compose(checkout, words=()):
    folder = Path(checkout, "verl/trainer/config").resolve()
    with hydra.initialize_config_dir(str(folder), version_base=None):
        return hydra.compose("ppo_trainer", list(words))


def keys_of(config):
    def walk(node, prefix):
        for name, value in node.items():
            yield prefix + name
            if isinstance(value, dict):
                yield from walk(value, f"{prefix}{name}.")

    return set(walk(OmegaConf.to_container(config), ""))


def listing(keys_by_release):
    def having(key):
        return [each for each in releases.RELEASES if not key or key in keys_by_release[each]]

    sections = {}
    for key in sorted(set().union(*keys_by_release.values())):
        section, _, name = key.rpartition(".")
        mark = "" if having(key) == having(section) else "@" + ",".join(having(key))
        sections.setdefault(section, []).append(name + mark)
    return HEADER + "".join(
        f"{section}: {line}\n"
        for section, names in sorted(sections.items())
        for line in textwrap.wrap(" ".join(names), 150 - len(section), break_long_words=False)
    )


if __name__ == "__main__":
    found = {release_of(checkout): keys_of(compose(checkout)) for checkout in sys.argv[1:]}
    Path(overrides.__file__).with_name("keys.txt").write_text(listing(found))
