"""`submit` and `resume`."""

from typing import Annotated, NoReturn

import typer
from typer import Argument, Option

from orchestrator.cli import dry_runs, options, policy_options
from orchestrator.cli.output import print_json, print_problems
from orchestrator.cli.rccl_check import print_report, report_json
from orchestrator.cli.runs import exit_with_result, follow, follow_sweep
from orchestrator.errors import ClusterctlError


def submit(
    recipe: options.RecipeName,
    overrides: Annotated[
        list[str] | None,
        Argument(
            metavar="[OVERRIDE]...",
            help="For the trainer, in its own syntax. Its flags go after --.",
        ),
    ] = None,
    local: Annotated[
        bool, Option("--local", help="Train a small job on this machine's CPU.")
    ] = False,
    model: Annotated[str | None, Option("--model", help="A hub name or a folder.")] = None,
    data: Annotated[str | None, Option("--data", help="A hub name, a folder or a file.")] = None,
    columns: Annotated[
        list[str] | None,
        Option(
            "--columns",
            metavar="PART=COLUMN",
            help="Where the data has its prompt, answer or system prompt: a column, or a "
            "template such as '{context}\\n{question}'; repeatable.",
        ),
    ] = None,
    image: options.Image = None,
    checkpoint_dir: options.CheckpointDir = None,
    name: Annotated[str | None, Option("--name", help="The run's name.")] = None,
    origin: Annotated[
        str | None,
        Option("--from", metavar="RUN[:STEP]", help="Start from another run's checkpoint."),
    ] = None,
    sweep: Annotated[
        list[str] | None,
        Option("--sweep", metavar="KEY=A,B", help="One run for each combination; repeatable."),
    ] = None,
    fleet: options.FleetName = None,
    nodes: options.Nodes = None,
    exclude: options.Exclude = None,
    gpu: options.Gpu = None,
    env: options.Env = None,
    secrets: options.Secrets = None,
    skip_check: Annotated[bool, Option("--skip-check", help="Do not check the fabric.")] = False,
    skip_image_check: Annotated[
        bool, Option("--skip-image-check", help="Do not try an all-reduce in the training image.")
    ] = False,
    min_busbw: options.MinBusbw = None,
    rccl_image: Annotated[str | None, Option("--rccl-image", help="rccl-check's --image.")] = None,
    rccl_binary: Annotated[
        str | None, Option("--rccl-binary", help="rccl-check's --binary.")
    ] = None,
    # The released names of those two.
    check_image: Annotated[str | None, Option("--check-image", hidden=True)] = None,
    check_binary: Annotated[str | None, Option("--check-binary", hidden=True)] = None,
    # Hydra's, so that a script's words need no `--` before them.
    config_name: Annotated[str | None, Option("--config-name", "-cn", hidden=True)] = None,
    config_path: Annotated[str | None, Option("--config-path", "-cp", hidden=True)] = None,
    config_dir: Annotated[str | None, Option("--config-dir", "-cd", hidden=True)] = None,
    retries: policy_options.Retries = None,
    startup_timeout: policy_options.StartupTimeout = None,
    step_timeout: policy_options.StepTimeout = None,
    host_timeout: policy_options.HostTimeout = None,
    idle_timeout: policy_options.IdleTimeout = None,
    keep_checkpoints: policy_options.KeepCheckpoints = None,
    no_mirror: policy_options.NoMirror = False,
    stop_on: policy_options.StopOn = None,
    on_finish: policy_options.OnFinish = None,
    priority: policy_options.Priority = None,
    no_queue: policy_options.NoQueue = False,
    detach: policy_options.Detach = False,
    force: options.Overwrite = False,
    dry_run: options.DryRun = False,
    json: options.Json = False,
) -> None:
    """Check the job and the fabric, start the cluster, and train."""
    from orchestrator.api import plans

    given: plans.SubmitOptions = {
        "name": name,
        "from_": origin,
        "local": local,
        "model": model,
        "data": data,
        "columns": options.columns(columns),
        "image": image,
        "checkpoint_dir": checkpoint_dir,
        "fleet": fleet,
        "nodes": nodes,
        "exclude": exclude,
        "gpu": gpu,
        "skip_check": skip_check,
        "skip_image_check": skip_image_check,
        "min_busbw": min_busbw,
        "force": force,
        "env": options.env(env),
        "secret": secrets,
        "rccl_image": check_image if rccl_image is None else rccl_image,
        "rccl_binary": check_binary if rccl_binary is None else rccl_binary,
        "retries": retries,
        "keep_checkpoints": keep_checkpoints,
        "startup_timeout": startup_timeout,
        "step_timeout": step_timeout,
        "host_timeout": host_timeout,
        "idle_timeout": idle_timeout,
        "no_mirror": no_mirror,
        "stop_on": stop_on,
        "on_finish": on_finish,
        "priority": priority,
        "no_queue": no_queue,
    }
    of_hydra = {"name": config_name, "path": config_path, "dir": config_dir}
    words = [f"--config-{key}={value}" for key, value in of_hydra.items() if value is not None]
    words = [*(overrides or []), *words]
    if sweep and dry_run:
        dry_runs.print_sweep(plans.plan_sweep(recipe, words, sweep=sweep, **given), json)
        return
    if dry_run:
        dry_runs.print_plan(plans.plan(recipe, words, **given), json)
        return
    from orchestrator.api import runs

    if sweep:
        follow_sweep(runs.sweep(recipe, words, sweep=sweep, **given), json, detach)
    run = runs.submit(recipe, words, **given)
    record = follow(run, as_json=json, detach=detach)
    if error := run.launch_error():
        _exit_with(error, as_json=json)
    exit_with_result(run, record, as_json=json)


def _exit_with(error: ClusterctlError, as_json: bool) -> NoReturn:
    from orchestrator.api.fabric import FabricCheckFailed

    if not isinstance(error, FabricCheckFailed):
        raise error
    if as_json:
        refusal = {"message": str(error), "hint": error.hint}
        print_json({"error": refusal, "check": report_json(error.report)})
    else:
        print_report(error.report)
    print_problems(error.problems)
    raise typer.Exit(error.exit_status)


def resume(
    name: options.RunName = None,
    nodes: Annotated[int | None, Option("--nodes", help="Must be what the run had.")] = None,
    from_step: Annotated[
        int | None, Option("--from-step", metavar="N", help="Go back to this step's checkpoint.")
    ] = None,
    steps: Annotated[
        int | None,
        Option("--steps", metavar="N", help="Train on to this step, also after a success."),
    ] = None,
    exclude: options.Exclude = None,
    retries: policy_options.Retries = None,
    startup_timeout: policy_options.StartupTimeout = None,
    step_timeout: policy_options.StepTimeout = None,
    host_timeout: policy_options.HostTimeout = None,
    idle_timeout: policy_options.IdleTimeout = None,
    keep_checkpoints: policy_options.KeepCheckpoints = None,
    no_mirror: policy_options.NoMirror = False,
    stop_on: policy_options.StopOn = None,
    on_finish: policy_options.OnFinish = None,
    priority: policy_options.Priority = None,
    no_queue: policy_options.NoQueue = False,
    detach: policy_options.Detach = False,
    force: Annotated[bool, Option("--force", help="Also another user's run.")] = False,
    json: options.Json = False,
) -> None:
    """Continue a run from its newest complete checkpoint."""
    from orchestrator.api.runs import to_resume

    run = to_resume(name)
    run.resume(
        nodes=nodes,
        from_step=from_step,
        steps=steps,
        exclude=exclude,
        retries=retries,
        keep_checkpoints=keep_checkpoints,
        startup_timeout=startup_timeout,
        step_timeout=step_timeout,
        host_timeout=host_timeout,
        idle_timeout=idle_timeout,
        no_mirror=no_mirror,
        stop_on=stop_on,
        on_finish=on_finish,
        priority=priority,
        no_queue=no_queue,
        force=force,
    )
    exit_with_result(run, follow(run, as_json=json, detach=detach), as_json=json)
