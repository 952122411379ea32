"""The flags of `submit` and `resume` that say how a run is looked after."""

from typing import Annotated

from typer import Option

Retries = Annotated[
    int | None,
    Option("--retries", help="Restarts in a row with no new checkpoint. Default: 3."),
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
    int | None, Option("--keep-checkpoints", help="How many; 0 keeps all. Default: 2.")
]
OnFinish = Annotated[
    str | None,
    Option("--on-finish", metavar="URL", help="Post the result there, and each warning."),
]
NoMirror = Annotated[
    bool, Option("--no-mirror", help="Keep no copy of the checkpoints on a second host.")
]
StopOn = Annotated[
    list[str] | None,
    Option(
        "--stop-on",
        metavar="KIND",
        help="Stop at this warning: non-finite, constant-reward, reward-collapse or slowdown.",
    ),
]
Priority = Annotated[
    int | None,
    Option("--priority", metavar="N", help="In the queue, the highest first. Default: 0."),
]
NoQueue = Annotated[bool, Option("--no-queue", help="Refuse, instead of waiting for hosts.")]
Detach = Annotated[
    bool, Option("--detach", "-d", help="Return once the job is submitted, or has to wait.")
]
