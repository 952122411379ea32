"""`lint` and `fleet up --dry-run` on every file in dstack's own examples and docs.

make test-parsers CHECKOUTS=/path/to/dstack
"""

import os
import re
import textwrap
from pathlib import Path

import pytest
import yaml

FOLDERS = filter(None, os.environ.get("TRAINER_PARSERS", "").split(":"))
CHECKOUTS = [Path(folder) for folder in FOLDERS if Path(folder, "src/dstack").is_dir()]
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not CHECKOUTS, reason="run make test-parsers CHECKOUTS=a dstack checkout"),
    pytest.mark.parametrize("checkout", CHECKOUTS),
]
BLOCK = re.compile(r"^([ \t]*)``` *ya?ml[^\n]*\n(.*?)^\1```", re.M | re.S)
TYPE = re.compile(r"^type: (task|service|dev-environment|fleet|gateway|volume)\b", re.M)


def files_in(checkout):
    """By place: the files, and the YAML blocks of the pages."""
    found = {str(path): path.read_text() for path in checkout.glob("examples/**/*.y*ml")}
    for page in checkout.rglob("*.md"):
        text = page.read_text()
        for block in BLOCK.finditer(text):
            line = text.count("\n", 0, block.start()) + 2
            found[f"{page}:{line}"] = textwrap.dedent(block[2])
    return {place: text for place, text in found.items() if TYPE.search(text)}


def is_complete(text):
    """The pages also have excerpts, and files for other releases, which dstack itself refuses."""
    from dstack._internal.core.errors import ConfigurationError
    from dstack._internal.core.models.configurations import parse_apply_configuration

    try:
        parse_apply_configuration(yaml.safe_load(text))
    except (ConfigurationError, yaml.YAMLError):
        return False
    return True


def test_lint_has_an_error_only_where_dstack_refuses_the_file(cli, checkout):
    files, errors = files_in(checkout), {}
    for place, text in files.items():
        Path("a.yml").write_text(text)
        result = cli("lint", "a.yml", "--json")
        if result.status:
            errors[place] = {f["rule"] for f in result.json["findings"] if f["severity"] == "error"}
    refused = {place for place, text in files.items() if not is_complete(text)}
    print(f"{len(files) - len(refused)} complete files, and {len(refused)} that dstack refuses")
    assert errors == {place: {"dstack"} for place in refused}
    assert len(refused) < len(files) / 10
    assert all(".md:" in place for place in refused)


def test_fleet_up_keeps_every_host_of_each_ssh_fleet(cli, checkout):
    fleets = [t for t in files_in(checkout).values() if "ssh_config:" in t and is_complete(t)]
    assert fleets
    for text in fleets:
        Path("a.yml").write_text(text)
        result = cli("fleet", "up", "-f", "a.yml", "--dry-run", "--json")
        assert result.status == 0, f"{text}\n{result.err}"
        (written,) = result.json["files"].values()
        given, kept = (yaml.safe_load(each)["ssh_config"]["hosts"] for each in (text, written))
        assert len({(host["hostname"], host["port"]) for host in kept}) == len(given)
    print(f"{len(fleets)} SSH fleets")
