"""The hosts that a user names: on the command line, in a host list or in a dstack fleet file."""

import ipaddress
import re
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from pydantic import BaseModel, Field, field_validator

from orchestrator.errors import BadInput, Problem
from orchestrator.util.names import MAX_FLEET_NAME, corrected_name, is_dstack_name
from orchestrator.util.yaml_files import line_of, load_model, parse_yaml

MAX_HOSTS = 4096
_HOST = re.compile(
    r"(?:(?P<user>\w[\w.@-]*)@)?"
    r"(?:\[(?P<bracketed>[0-9A-Fa-f:.]+)\]|(?P<name>\w[\w.-]*))"
    r"(?::(?P<port>[0-9]{1,5}))?",
    re.ASCII,
)
_RANGE = re.compile(r"\[([0-9]{1,9}(?:-[0-9]{1,9})?(?:,[0-9]{1,9}(?:-[0-9]{1,9})?)*)\]")
# What Open MPI's hostfiles say after a host's name.
_MPI_ATTRIBUTE = re.compile(
    r"\b((?:max[_-])?slots|cpu|count|port|user(?:name)?)[ \t]*=[ \t]*(\S+)", re.IGNORECASE
)
# MPICH writes HOST:8 for eight ranks, and no sshd listens on so low a port.
_MAX_RANKS_A_HOST = 16
_TOP_LEVEL_KEY = re.compile(
    r"""^[ \t{]*["']?(type|ssh_config|hosts)["']?[ \t]*:(\s|$|["{\[])""", re.M
)
_Identity = tuple[str, int | None]


@dataclass(frozen=True)
class HostSpec:
    """A host as the user gave it. What is None is left to ~/.ssh/config."""

    name: str
    user: str | None = None
    port: int | None = None
    identity_file: str | None = None
    jump: "HostSpec | None" = None
    internal_ip: str | None = None

    def with_defaults(self, defaults: "HostSpec") -> "HostSpec":
        return replace(
            self,
            user=self.user or defaults.user,
            port=self.port or defaults.port,
            identity_file=self.identity_file or defaults.identity_file,
            jump=self.jump or defaults.jump,
        )


@dataclass(frozen=True)
class Inventory:
    hosts: list[HostSpec]
    name: str | None = None
    network: str | None = None
    # Keys of a dstack fleet file that go to dstack as they are.
    passed_on: dict[str, Any] = field(default_factory=dict)
    corrections: list[str] = field(default_factory=list)


def parse_host(text: str, where: str = "") -> HostSpec:
    """Reads [USER@]HOST[:PORT]. An IPv6 address takes brackets only when a port follows."""
    text = text.strip()
    user, at, bare = text.rpartition("@")
    match = _HOST.fullmatch(f"{user}{at}[{bare}]" if _is_ipv6(bare) else text)
    if not match or not 0 < int(match["port"] or 22) < 65536:
        raise BadInput(f"{where}'{text}' is not a host", "write HOST, USER@HOST or USER@HOST:PORT")
    port = int(match["port"]) if match["port"] else None
    return HostSpec(match["bracketed"] or match["name"], match["user"], port)


def _is_ipv6(text: str) -> bool:
    try:
        ipaddress.IPv6Address(text)
    except ValueError:
        return False
    return True


def check_fleet_name(name: str) -> str:
    if not is_dstack_name(name, MAX_FLEET_NAME):
        raise BadInput(
            f"'{name}' cannot name a fleet: use 2 to {MAX_FLEET_NAME} lower-case letters, "
            "digits and dashes, with a letter first",
            f"--name {corrected_name(name)}",
        )
    return name


def expand_hosts(text: str, where: str = "") -> list[str]:
    """Splits a list at spaces and commas, and spells out ranges such as gpu-[01-16,20]."""
    text = re.sub(r"\[[0-9, -]+\]", lambda choice: choice[0].replace(" ", ""), text)
    pending, hosts = re.findall(r"(?:\[[^\[\]\s]*\]|[^\s,])+", text)[::-1], []
    while pending:
        word = pending.pop()
        choice = _RANGE.search(word)
        if choice is None:
            hosts.append(word)
            continue
        numbers: list[str] = []
        for part in choice[1].split(","):
            first, _, last = part.partition("-")
            span = range(int(first), int(last or first) + 1)
            if not span:
                raise BadInput(f"{where}the range {part} runs backwards", f"write {last}-{first}")
            _refuse_too_many(len(hosts) + len(pending) + len(numbers) + len(span), where)
            numbers += [str(number).zfill(len(first)) for number in span]
        pending += [word[: choice.start()] + n + word[choice.end() :] for n in reversed(numbers)]
    return hosts


def _refuse_too_many(count: int, where: str) -> None:
    if count > MAX_HOSTS:
        raise BadInput(
            f"{where}more than {MAX_HOSTS} hosts are named", "check it, or make several fleets"
        )


def parse_inventory(text: str, source: str) -> Inventory:
    if _TOP_LEVEL_KEY.search(text):
        return _parse_fleet_file(text, source)
    return Inventory(_parse_host_list(text, source))


def _parse_host_list(text: str, source: str) -> list[HostSpec]:
    hosts: list[HostSpec] = []
    problems: list[Problem] = []
    first_lines: dict[_Identity, int] = {}
    for number, line in enumerate(text.split("\n"), 1):
        where = f"{source}, line {number}: "
        line = line.partition("#")[0]
        given = {key.lower(): value for key, value in _MPI_ATTRIBUTE.findall(line)}
        for word in expand_hosts(_MPI_ATTRIBUTE.sub("", line), where):
            _refuse_too_many(len(hosts) + len(problems) + 1, where)
            try:
                host = _listed_host(word, given, where)
            except BadInput as error:
                problems += error.problems
                continue
            if earlier := first_lines.get(_identity(host)):
                problems.append(
                    Problem(f"{where}{host.name} is on line {earlier} too", "remove one")
                )
            first_lines[_identity(host)] = number
            hosts.append(host)
    BadInput.raise_any(problems[:10])
    if not hosts:
        raise BadInput(f"{source} names no host", "put one host on each line")
    return hosts


def _listed_host(word: str, given: dict[str, str], where: str) -> HostSpec:
    host = parse_host(word, where)
    if host.port and host.port <= _MAX_RANKS_A_HOST:
        host = replace(host, port=None)
    port = parse_host(f"host:{given['port']}", where).port if "port" in given else None
    return host.with_defaults(HostSpec("", given.get("user") or given.get("username"), port))


def _identity(host: HostSpec) -> _Identity:
    name = str(ipaddress.IPv6Address(host.name)) if _is_ipv6(host.name) else host.name.lower()
    return name, host.port


class _Jump(BaseModel, extra="forbid", str_strip_whitespace=True):
    hostname: str
    user: str | None = None
    port: int | None = Field(None, gt=0, lt=65536)
    identity_file: str | None = None


class _Host(_Jump):
    proxy_jump: _Jump | None = None
    internal_ip: str | None = None
    blocks: int | str | None = None


class _SshConfig(BaseModel, extra="forbid", str_strip_whitespace=True):
    hosts: list[_Host] = Field(min_length=1)
    user: str | None = None
    port: int | None = Field(None, gt=0, lt=65536)
    identity_file: str | None = None
    proxy_jump: _Jump | None = None
    network: str | None = None

    @field_validator("hosts", mode="before")
    @classmethod
    def _expand_bare_names(cls, hosts: object) -> object:
        if not isinstance(hosts, list):
            return hosts
        return [host if isinstance(host, dict) else {"hostname": host} for host in hosts]


class _FleetFile(BaseModel, extra="forbid"):
    type: Literal["fleet"]
    ssh_config: _SshConfig
    name: str | None = None
    placement: Literal["any", "cluster"] | None = None
    blocks: int | str | None = None
    env: list[str] | dict[str, Any] | None = None
    tags: dict[str, str] | None = None


def _spec(entry: _Jump, where: str = "") -> HostSpec:
    given = HostSpec("", entry.user, entry.port, entry.identity_file)
    return parse_host(entry.hostname, where).with_defaults(given)


def _fleet_hosts(ssh: _SshConfig, text: str, source: str) -> list[HostSpec]:
    def line(place: int) -> int:
        return line_of(text, ("ssh_config", "hosts", place))

    common_jump = _spec(ssh.proxy_jump, f"{source}: ") if ssh.proxy_jump else None
    common = HostSpec("", ssh.user, ssh.port, ssh.identity_file, common_jump)
    hosts, places = [], dict[_Identity, int]()
    for place, entry in enumerate(ssh.hosts):
        try:
            jump = _spec(entry.proxy_jump) if entry.proxy_jump else None
            host = replace(_spec(entry), jump=jump, internal_ip=entry.internal_ip)
            host = host.with_defaults(common)
            if (earlier := places.setdefault(_identity(host), place)) != place:
                raise BadInput(f"{host.name} is on line {line(earlier)} too", "remove one")
        except BadInput as error:
            raise BadInput(f"{source}, line {line(place)}: {error}", error.hint) from error
        hosts.append(host)
    return hosts


def _parse_fleet_file(text: str, source: str) -> Inventory:
    data = parse_yaml(text, source)
    if not isinstance(data, dict) or data.get("type") != "fleet" or "ssh_config" not in data:
        raise BadInput(
            f"{source} is not a dstack SSH fleet file, which has `type: fleet` and `ssh_config`",
            "give such a file, or a plain list with one host on each line",
        )
    listed = data["ssh_config"].get("hosts") if isinstance(data["ssh_config"], dict) else None
    _refuse_too_many(len(listed) if isinstance(listed, list) else 0, f"{source}: ")
    file = load_model(_FleetFile, text, source)
    ssh = file.ssh_config
    hosts = _fleet_hosts(ssh, text, source)
    corrections = []
    name = file.name
    if name is not None and not is_dstack_name(name, MAX_FLEET_NAME):
        name = corrected_name(name)
        corrections.append(f"the name '{file.name}' cannot be used in dstack, so it is '{name}'")
    if file.placement != "cluster":
        corrections.append("added `placement: cluster`, without which no task can span two hosts")
    if {file.blocks, *(host.blocks for host in ssh.hosts)} - {None, 1}:
        corrections.append("left out `blocks`: RDMA jobs take whole hosts and their network")
    passed_on = file.model_dump(include={"env", "tags"}, exclude_none=True)
    return Inventory(hosts, name, ssh.network, passed_on, corrections)
