"""The flags of `submit` and `resume` that say how a run is looked after."""

from typing import Annotated, Any

from typer import Option

from orchestrator.errors import BadInput
from orchestrator.util.durations import parse_duration

Retries = Annotated[
    int | None,
    Option("--retries", min=0, help="Restarts in a row with no new checkpoint. Default: 3."),
]
StartupTimeout = Annotated[
    str | None,
    Option("--startup-timeout", metavar="TIME", help="For the first step. Default: 30m."),
]
StepTimeout = Annotated[
    str | None, Option("--step-timeout", metavar="TIME", help="For later steps. Default: learnt.")
]
HostTimeout = Annotated[
    str | None,
    Option("--host-timeout", metavar="TIME", help="For a lost host to return. Default: 6h."),
]
IdleTimeout = Annotated[
    str | None,
    Option("--idle-timeout", metavar="TIME", help="Until the GPUs are released. Default: 5m."),
]
KeepCheckpoints = Annotated[
    int | None, Option("--keep-checkpoints", min=0, help="How many; 0 keeps all. Default: 2.")
]
OnFinish = Annotated[
    str | None,
    Option(
        "--on-finish", metavar="URL", envvar="CLUSTERCTL_ON_FINISH", help="Post the result there."
    ),
]
Detach = Annotated[bool, Option("--detach", "-d", help="Return once the job is submitted.")]


def policy(
    retries: int | None, keep_checkpoints: int | None, **times: str | None
) -> dict[str, Any]:
    """Only what was given, under the names of `Policy`."""
    given: dict[str, Any] = {"retries": retries, "keep_checkpoints": keep_checkpoints}
    for name, text in times.items():
        flag = f"--{name}-timeout"
        seconds = given[f"{name}_timeout"] = None if text is None else parse_duration(text, flag)
        if seconds == 0 and name in ("startup", "step"):
            raise BadInput(f"{flag} 0 would take every job for hung", f"{flag} 30m")
    return {name: value for name, value in given.items() if value is not None}


def webhook_url(url: str | None) -> str | None:
    if url is None:
        return None
    from orchestrator.clients.webhook import check_url

    return check_url(url)
