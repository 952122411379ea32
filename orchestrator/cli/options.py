"""Flags that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from orchestrator.cli import completion
from orchestrator.errors import BadInput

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
RunNames = Annotated[
    list[str] | None,
    Argument(metavar="[RUN]...", help="Default: the newest run.", autocompletion=completion.runs),
]
RecipeName = Annotated[
    str,
    Argument(
        metavar="RECIPE",
        help="A name from `clusterctl recipes`, or a file.",
        autocompletion=completion.recipes,
    ),
]


def env(assignments: list[str] | None) -> dict[str, str]:
    return _by_name(assignments, "--env takes NAME=VALUE", "--env NCCL_IB_TC=104")


def columns(assignments: list[str] | None) -> dict[str, str]:
    example = "--columns prompt=Q --columns answer=A"
    return _by_name(assignments, "--columns takes PART=COLUMN", example)


def _by_name(assignments: list[str] | None, refusal: str, example: str) -> dict[str, str]:
    values = {}
    for assignment in assignments or []:
        name, equals, value = assignment.partition("=")
        if not equals:
            # The text is not repeated, in case it is a pasted secret.
            raise BadInput(refusal, example)
        values[name] = value
    return values
