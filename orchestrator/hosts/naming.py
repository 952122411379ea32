"""What hosts are called: as the user gave them, with the port where several share that."""

from collections import Counter
from collections.abc import Mapping, Sequence

from orchestrator.errors import BadInput
from orchestrator.hosts.inventory import HostSpec
from orchestrator.models.cluster import Login, SshAddress


def by_name(specs: Sequence[HostSpec], logins: Sequence[Login]) -> dict[str, Login]:
    """dstack connects by address and port, so another user or jump host makes no second host."""
    uses = Counter(spec.name.lower() for spec in specs)
    named: dict[str, Login] = {}
    first: dict[tuple[str, int], str] = {}
    for spec, login in zip(specs, logins, strict=True):
        name = _with_port(spec, login) if uses[spec.name.lower()] > 1 else spec.name
        if name in named:
            raise BadInput(f"{spec.name} is named twice", "name each host once, by its own address")
        earlier = first.setdefault((login.hostname.lower(), login.port), name)
        if earlier != name:
            raise BadInput(
                f"{earlier} and {name} are both {login.ssh_address}", "name each host once"
            )
        named[name] = login
    return named


def as_before(
    specs: Sequence[HostSpec], logins: Mapping[str, Login], earlier: Mapping[str, Login]
) -> dict[str, Login]:
    """Runs know their hosts by name, so that stays as others behind the gateway come and go."""
    names_before = {login.ssh_address: name for name, login in earlier.items()}
    named = {}
    for spec, (name, login) in zip(specs, logins.items(), strict=True):
        before, namesake = names_before.get(login.ssh_address), earlier.get(name)
        if before in (spec.name, _with_port(spec, login)):
            named[before] = login
        elif spec.port and namesake and namesake.hostname == login.hostname:
            named[_with_port(spec, login)] = login
        else:
            named[name] = login
    return named


def share_a_host(some: Mapping[str, Login], others: Mapping[str, Login]) -> bool:
    """Whatever each calls it."""
    addresses = {login.ssh_address for login in some.values()}
    return any(login.ssh_address in addresses for login in others.values())


def _with_port(spec: HostSpec, login: Login) -> str:
    return str(SshAddress(spec.name, login.port))
