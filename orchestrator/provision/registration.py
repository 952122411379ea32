"""Adding hosts to a dstack fleet, and deleting it."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from orchestrator.errors import Failed, Unreachable
from orchestrator.models.cluster import Fleet
from orchestrator.provision import gateways
from orchestrator.store.embedded_server import server_log_file
from orchestrator.util.polling import Wait

if TYPE_CHECKING:
    from orchestrator.clients.dstack.api import Dstack, Instance

_PROVISIONING_SECONDS = 660  # dstack itself gives up after ten minutes


def wait_until_ready(dstack: "Dstack", fleet: Fleet) -> list["Instance"]:
    where = f"see {server_log_file()}" if fleet.server.embedded else "see the dstack server's log"
    for wait in Wait(_PROVISIONING_SECONDS):
        listed = dstack.instances(fleet.name)
        if listed is None:
            raise Failed(f"{fleet.name} was deleted from dstack", "run the command again")
        broken = [each for each in listed if each.status == "terminated"]
        if broken and len(listed) <= len(fleet.hosts):
            raise Failed(
                f"dstack could not add {broken[0].hostname or 'a host'}: {broken[0].problem}",
                f"{where}; then clusterctl fleet down, and up again",
            )
        instances = gateways.instances_by_host(listed, fleet.hosts)
        ready = {
            name: each
            for name, each in instances.items()
            if each and each.status in ("idle", "busy") and not each.unreachable
        }
        if len(ready) == len(fleet.hosts):
            _require_same_gpus(fleet, ready)
            return list(ready.values())
        counts = Counter(each.status if each else "pending" for each in instances.values())
        wait.report(
            "dstack is adding the hosts: " + ", ".join(f"{n} {s}" for s, n in counts.items())
        )
    late = ", ".join(name for name in instances if name not in ready)
    raise Unreachable(f"the dstack server could not set up {late}; it needs SSH to them too", where)


def _require_same_gpus(fleet: Fleet, instances: Mapping[str, "Instance"]) -> None:
    """dstack asks amd-smi in a container, and reports no GPU in silence when that fails."""
    for host in fleet.hosts:
        seen, real = instances[host.name].gpu_count, len(host.gpu_models)
        if seen != real:
            raise Failed(
                f"dstack sees {seen} GPUs on {host.name}, which has {real}",
                "check that `amd-smi list` works, that the GPUs are not partitioned and that "
                "Docker can pull dstackai/amd-smi; then clusterctl fleet down, and up again",
            )


def host_states(dstack: "Dstack", fleet: Fleet) -> dict[str, str]:
    instances = gateways.instances_by_host(dstack.instances(fleet.name) or [], fleet.hosts)
    return {name: _state(each) for name, each in instances.items()}


def _state(instance: "Instance | None") -> str:
    if instance is None:
        return "not in dstack"
    return "unreachable" if instance.unreachable else instance.status


def apply(dstack: "Dstack", text: str) -> None:
    _ask_until_taken(lambda: dstack.apply_fleet(text))


def delete(dstack: "Dstack", name: str) -> None:
    if dstack.instances(name) is not None:
        _ask_until_taken(lambda: dstack.delete_fleet(name))
    wait_for_deletion(dstack, name)


def _ask_until_taken(request: Callable[[], None]) -> None:
    """dstack refuses to change a fleet while its own background task holds it."""
    for _ in Wait(60, interval=1):
        try:
            return request()
        except Failed as error:
            if "Try again later" not in str(error):
                raise
    return request()


def wait_for_deletion(dstack: "Dstack", name: str) -> None:
    for wait in Wait(300):
        if dstack.instances(name) is None:
            return
        wait.report(f"dstack is deleting the fleet {name}")
    raise Failed(f"dstack has not deleted {name}", "run the command again")


def shrink(dstack: "Dstack", name: str, text: str, count: int) -> None:
    """Applies a file with that many of its hosts, and waits until the others have left."""
    apply(dstack, text)
    for wait in Wait(300):
        if len(dstack.instances(name) or []) <= count:
            return
        wait.report(f"dstack is removing hosts from {name}")
    raise Failed(f"dstack has not removed the hosts from {name}", "run the command again")
