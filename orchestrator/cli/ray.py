"""`ray`."""

import os
import signal
import subprocess
from collections.abc import Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from orchestrator.cli import completion, dry_runs, options
from orchestrator.cli.output import print_json

if TYPE_CHECKING:
    from orchestrator.api.ray import RayStatus

app = typer.Typer(help="The Ray cluster by itself, for your own jobs.")


@app.command()
def up(
    recipe_name: Annotated[
        str,
        Option(
            "--recipe", help="Whose image and variables to use.", autocompletion=completion.recipes
        ),
    ] = "ppo-gsm8k",
    image: options.Image = None,
    fleet: options.FleetName = None,
    nodes: options.Nodes = None,
    exclude: options.Exclude = None,
    gpu: options.Gpu = None,
    checkpoint_dir: options.CheckpointDir = None,
    env: options.Env = None,
    secrets: options.Secrets = None,
    skip_check: options.SkipCheck = False,
    force: options.Overwrite = False,
    dry_run: options.DryRun = False,
    json: options.Json = False,
) -> None:
    """Start Ray on the fleet, with the fabric set up on every node."""
    from orchestrator.api import ray

    given: ray.RayOptions = {
        "image": image,
        "fleet": fleet,
        "nodes": nodes,
        "exclude": exclude,
        "gpu": gpu,
        "checkpoint_dir": checkpoint_dir,
        "skip_check": skip_check,
        "force": force,
        "env": options.env(env),
        "secret": secrets,
    }
    if dry_run:
        dry_runs.print_files(ray.plan_ray(recipe_name, **given), json)
        return
    _print_status(ray.ray_up(recipe_name, **given), json)
    if not json:
        print("next: clusterctl ray shell, and in it: ray job submit -- COMMAND")


@app.command()
def status(fleet: options.FleetName = None, json: options.Json = False) -> None:
    """Show the cluster's nodes, GPUs and running jobs."""
    from orchestrator.api import ray

    _print_status(ray.ray_status(fleet), json)


@app.command()
def down(
    fleet: options.FleetName = None,
    force: Annotated[
        bool,
        Option(
            "--force",
            help="Also end its jobs. With no `ray up` of yours, end all your runs, or if you "
            "have none, other users' clusters.",
        ),
    ] = False,
    json: options.Json = False,
) -> None:
    """Stop the cluster and free its GPUs."""
    from orchestrator.api import ray

    _print_status(ray.ray_down(fleet, force=force), json)


@app.command(context_settings={"allow_interspersed_args": False})
def shell(
    command: Annotated[list[str] | None, Argument(metavar="[COMMAND]...")] = None,
    fleet: options.FleetName = None,
) -> None:
    """Run a shell, or COMMAND, on this machine with RAY_ADDRESS and the token set."""
    from orchestrator.api import ray

    with ray.ray_env(fleet) as env:
        status = run_with(env, command or [os.environ.get("SHELL", "/bin/sh")])
    raise typer.Exit(status)


def run_with(env: Mapping[str, str], argv: list[str]) -> int:
    with subprocess.Popen(argv, env={**os.environ, **env}) as child:
        # Ctrl-C is meant for the command, which still needs the tunnel.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    return child.returncode


def _print_status(found: "RayStatus", as_json: bool) -> None:
    gpus = sum(node.gpus for node in found.nodes)
    if as_json:
        print_json(asdict(found) | {"gpus": gpus})
    elif found.state != "running":
        print(f"Ray is {found.state}")
        if found.held_by:
            print(f"the containers of {found.held_by} hold the GPUs; `ray down` frees them")
    else:
        print(f"Ray is running on {len(found.nodes)} nodes with {gpus} GPUs, in {found.image}")
        print(f"token authentication: {'on' if found.token_auth else 'not in this Ray'}")
        print(f"running jobs: {', '.join(found.jobs) or 'none'}")
