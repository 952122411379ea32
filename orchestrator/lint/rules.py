"""All rules, and those about a file's own keys."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from orchestrator.lint import commands, variables
from orchestrator.lint.task import TaskView, as_list
from orchestrator.lint.violation import Insert, Replace, Violation
from orchestrator.models.cluster import CONFIG_HASH_TAG
from orchestrator.util.names import corrected_name, is_dstack_name


def check(config: Mapping[str, Any], addresses_checked: bool = False) -> list[Violation]:
    """`addresses_checked` says that `fleet up` has looked at the hosts' networks."""
    violations = list(_name(config))
    if config.get("type") == "fleet":
        # Its variables reach every job on it.
        violations += [*_fleet(config, addresses_checked), *variables.check(TaskView(config))]
    elif config.get("type") == "task":
        task = TaskView(config)
        violations += [
            *_image(task),
            *_storage(task),
            *variables.check(task),
            *commands.check(task),
        ]
    return list(dict.fromkeys(violations))


def _name(config: Mapping[str, Any]) -> Iterator[Violation]:
    name = config.get("name")
    if isinstance(name, str) and not is_dstack_name(name):
        message = f"dstack refuses '{name}': a name is 2 to 41 lower-case letters, digits or dashes"
        yield Violation(
            "name",
            "error",
            ("name",),
            message,
            f"name: {corrected_name(name)}",
            name,
            Replace(name, corrected_name(name)),
        )


def _fleet(config: Mapping[str, Any], addresses_checked: bool) -> Iterator[Violation]:
    ssh = config.get("ssh_config")
    hosts = as_list(ssh.get("hosts")) if isinstance(ssh, Mapping) else []
    if not isinstance(ssh, Mapping) or len(hosts) < 2:
        return
    yield from _repeats(hosts, ssh.get("port") or 22, is_ours=addresses_checked)
    if "placement" not in config:
        message = "without `placement: cluster`, no task can span two of these hosts"
        fix = "add it, or `placement: any` if none has to"
        yield Violation(
            "placement", "warning", ("ssh_config",), message, fix, edit=Insert("placement: cluster")
        )
    named = any(isinstance(host, Mapping) and "internal_ip" in host for host in hosts)
    if not (named or "network" in ssh or addresses_checked):
        message = "dstack will use each host's first address between the nodes, even a public one"
        yield Violation(
            "network",
            "warning",
            ("ssh_config", "hosts"),
            message,
            "set `network`, or each host's `internal_ip`",
        )


def _repeats(hosts: list[Any], usual_port: object, is_ours: bool) -> Iterator[Violation]:
    """dstack connects by address and port, whatever the user and the jump host."""
    ports: dict[str, set[str]] = {}
    for n, host in enumerate(hosts):
        entry = host if isinstance(host, Mapping) else {"hostname": host}
        hostname, port = str(entry.get("hostname")).lower(), str(entry.get("port") or usual_port)
        place, seen = ("ssh_config", "hosts", n), ports.setdefault(hostname, set())
        if port in seen:
            message = f"{hostname} is here twice, on port {port}"
            yield Violation("repeated-host", "error", place, message, "remove one")
        elif len(seen) == 1 and not is_ours:
            message = (
                f"dstack updates a fleet by host name, so it can ignore a later change to the "
                f"hosts at {hostname}"
            )
            fix = "to add or remove one, delete the fleet first, or use clusterctl fleet up"
            yield Violation("shared-hostname", "warning", place, message, fix)
        seen.add(port)


def _image(task: TaskView) -> Iterator[Violation]:
    if not task.image:
        return
    if re.fullmatch(r"[^/:@]+(:latest)?", task.image):
        message = f"dstack always pulls {task.image} from Docker Hub, even if a host has built it"
        yield Violation(
            "image-tag", "warning", ("image",), message, "give it a tag other than latest"
        )
    cpus = [
        part["resources"].get("cpu") if isinstance(part.get("resources"), Mapping) else None
        for _, part in task.parts
    ]
    if "user" not in task.config or not all(re.search("x86|arm", str(cpu)) for cpu in cpus):
        message = "to plan this task, the dstack server has to find the image in a registry"
        yield Violation(
            "registry-lookup",
            "warning",
            ("image",),
            message,
            "set `user: root`, and `cpu: x86:2..` under resources",
        )


def _storage(task: TaskView) -> Iterator[Violation]:
    tags = task.config.get("tags")
    # clusterctl's supervisor tests the folder, and restarts the job itself.
    if task.nodes < 2 or (isinstance(tags, Mapping) and CONFIG_HASH_TAG in tags):
        return
    for n, volume in enumerate(as_list(task.config.get("volumes"))):
        source = (
            volume.get("instance_path")
            if isinstance(volume, Mapping)
            else str(volume).partition(":")[0]
        )
        if re.match(r"/(checkpoints?|ckpts?)(/|$)", str(source)):
            message = (
                f"unless {source} is shared storage, each host keeps its own shards, "
                "and a restart can begin at step 0"
            )
            yield Violation(
                "local-checkpoints",
                "warning",
                ("volumes", n),
                message,
                "mount shared storage, or use clusterctl submit",
            )
    if "retry" not in task.config and task.runs_ray:
        message = "nothing restarts this task when a host is lost"
        yield Violation(
            "no-retry",
            "warning",
            ("type",),
            message,
            "set retry.on_events to [error], or use clusterctl submit",
        )
