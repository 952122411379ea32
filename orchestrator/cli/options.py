"""Flags that several commands share."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from orchestrator.cli import completion

if TYPE_CHECKING:
    from orchestrator.hosts.inventory import Inventory
    from orchestrator.planning.placement import Placement

Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]
DryRun = Annotated[
    bool, Option("--dry-run", help="Print what would be applied; connect to nothing.")
]
Overwrite = Annotated[bool, Option("--force", help="Overwrite generated files that were edited.")]
EndJobs = Annotated[bool, Option("--force", help="Also end jobs that are running.")]

Hosts = Annotated[
    list[str] | None, Argument(metavar="[HOST]...", help="[USER@]HOST[:PORT], or an SSH alias.")
]
HostFile = Annotated[
    Path | None, Option("--file", "-f", help="A host list or a dstack fleet file.")
]
User = Annotated[str | None, Option("--user", "-u", help="The SSH user.")]
Port = Annotated[int | None, Option("--port", "-p", min=1, max=65535, help="The SSH port.")]
Key = Annotated[str | None, Option("--key", "-i", metavar="FILE", help="The private SSH key.")]
Jump = Annotated[str | None, Option("--jump", "-J", metavar="HOST", help="A jump host.")]

FleetName = Annotated[
    str | None,
    Option(
        "--fleet",
        metavar="NAME",
        help="Needed only when there are several.",
        autocompletion=completion.fleets,
    ),
]
Nodes = Annotated[int | None, Option("--nodes", help="How many hosts. Default: the whole fleet.")]
Gpu = Annotated[
    str | None,
    Option(
        "--gpu",
        metavar="MODEL[:N]",
        help="As in MI325X:8. Default: the fleet's.",
        autocompletion=completion.gpus,
    ),
]
Env = Annotated[
    list[str] | None,
    Option("--env", "-e", metavar="NAME=VALUE", help="Set a variable; it outranks discovery."),
]
Secrets = Annotated[
    list[str] | None,
    Option("--secret", metavar="NAME", help="Pass a variable of this shell as a dstack secret."),
]
Image = Annotated[str | None, Option("--image", help="The trainer's image. Default: the recipe's.")]
CheckpointDir = Annotated[
    str | None, Option("--checkpoint-dir", metavar="DIR", help="Each run gets a folder in it.")
]
MinBusbw = Annotated[
    float | None, Option("--min-busbw", metavar="GB/S", help="The bus bandwidth that passes.")
]
Exclude = Annotated[
    list[str] | None,
    Option(
        "--exclude",
        metavar="HOST",
        help="Leave this host of the fleet out.",
        autocompletion=completion.hosts,
    ),
]
SkipCheck = Annotated[
    bool, Option("--skip-check", help="Go on even if the fabric or a GPU is faulty or in use.")
]
RunName = Annotated[
    str | None,
    Argument(metavar="[RUN]", help="Default: the newest run.", autocompletion=completion.runs),
]
RecipeName = Annotated[
    str,
    Argument(
        metavar="RECIPE",
        help="A name from `clusterctl recipes`, or a file.",
        autocompletion=completion.recipes,
    ),
]


def inventory(
    hosts: list[str] | None,
    file: Path | None,
    user: str | None,
    port: int | None,
    key: str | None,
    jump: str | None,
) -> "Inventory":
    from orchestrator.commands.fleet import read_inventory
    from orchestrator.hosts.inventory import HostSpec, parse_host

    defaults = HostSpec("", user, port, key, parse_host(jump, "--jump: ") if jump else None)
    return read_inventory(hosts or [], file, defaults)


def placement(
    fleet: str | None,
    nodes: int | None,
    gpu: str | None,
    env: list[str] | None,
    exclude: list[str] | None,
    checkpoint_dir: str | None = None,
) -> "Placement":
    from orchestrator.models.validation import parse_env
    from orchestrator.planning.placement import Placement

    return Placement(fleet, nodes, gpu, checkpoint_dir, parse_env(env or []), host_names(exclude))


def host_names(words: list[str] | None) -> list[str]:
    from orchestrator.hosts.inventory import expand_hosts

    return [name for word in words or [] for name in expand_hosts(word, "--exclude: ")]


def refuse_together(flag: str, others: Mapping[str, object]) -> None:
    from orchestrator.errors import BadInput

    given = [name for name, value in others.items() if value not in (None, False, [])]
    if given:
        raise BadInput(f"{', '.join(given)} cannot go with {flag}", f"leave out {given[0]}")
