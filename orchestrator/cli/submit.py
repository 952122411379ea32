"""`submit` and `resume`."""

from dataclasses import asdict
from typing import Annotated

import typer
from typer import Argument, Option

from orchestrator.cli import options, policy_options
from orchestrator.cli.output import print_dry_run, print_json, print_problems
from orchestrator.cli.rccl_check import print_report, report_json
from orchestrator.cli.runs import follow_run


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
    image: options.Image = None,
    checkpoint_dir: options.CheckpointDir = None,
    name: Annotated[str | None, Option("--name", help="The run's name.")] = None,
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
    check_image: Annotated[
        str | None, Option("--check-image", help="rccl-check's --image.")
    ] = None,
    check_binary: Annotated[
        str | None, Option("--check-binary", help="rccl-check's --binary.")
    ] = None,
    retries: policy_options.Retries = None,
    startup_timeout: policy_options.StartupTimeout = None,
    step_timeout: policy_options.StepTimeout = None,
    host_timeout: policy_options.HostTimeout = None,
    idle_timeout: policy_options.IdleTimeout = None,
    keep_checkpoints: policy_options.KeepCheckpoints = None,
    on_finish: policy_options.OnFinish = None,
    detach: policy_options.Detach = False,
    force: options.Overwrite = False,
    dry_run: options.DryRun = False,
    json: options.Json = False,
) -> None:
    """Check the job and the fabric, start the cluster, and train."""
    from orchestrator.models.recipe import load_recipe
    from orchestrator.models.run import FabricCheckOptions, Policy
    from orchestrator.planning.plan import Submission, plan_dry_run

    if local:
        for_fleets = {
            "--fleet": fleet,
            "--nodes": nodes != 1 and nodes,
            "--gpu": gpu,
            "--exclude": exclude,
            "--image": image,
        }
        options.refuse_together("--local", for_fleets)
    policy = policy_options.policy(
        retries,
        keep_checkpoints,
        startup=startup_timeout,
        step=step_timeout,
        host=host_timeout,
        idle=idle_timeout,
    )
    loaded = load_recipe(recipe)
    submission = Submission(
        recipe=loaded,
        overrides=overrides or [],
        name=name,
        where=options.placement(fleet, nodes, gpu, env, exclude, checkpoint_dir),
        image=image,
        model=model,
        data=data,
        secrets=secrets or [],
        gate=None
        if skip_check
        else FabricCheckOptions(min_busbw=min_busbw, image=check_image, binary=check_binary),
        policy=Policy(**policy),
        on_finish=policy_options.webhook_url(on_finish),
        check_image=not skip_image_check,
        local=local,
        force=force,
    )
    if dry_run:
        plan, files = plan_dry_run(submission)
        launch = plan.launch
        facts = {"notes": [*launch.notes, *launch.warnings], "memory": asdict(launch.memory)}
        print_dry_run(files, json, launch.command, launch.prepare, facts)
        return
    from orchestrator.commands import submit
    from orchestrator.provision import preflight

    try:
        follower = submit.submit(submission)
    except preflight.FabricCheckFailed as closed:
        if json:
            error = {"message": str(closed), "hint": closed.hint}
            print_json({"error": error, "check": report_json(closed.report)})
        else:
            print_report(closed.report)
        print_problems(closed.problems)
        raise typer.Exit(closed.exit_status) from closed
    follow_run(follower, json, detach)


def resume(
    name: options.RunName = None,
    nodes: Annotated[int | None, Option("--nodes", help="Must be what the run had.")] = None,
    exclude: options.Exclude = None,
    retries: policy_options.Retries = None,
    startup_timeout: policy_options.StartupTimeout = None,
    step_timeout: policy_options.StepTimeout = None,
    host_timeout: policy_options.HostTimeout = None,
    idle_timeout: policy_options.IdleTimeout = None,
    keep_checkpoints: policy_options.KeepCheckpoints = None,
    on_finish: policy_options.OnFinish = None,
    detach: policy_options.Detach = False,
    json: options.Json = False,
) -> None:
    """Continue a failed or stopped run from its newest complete checkpoint."""
    from orchestrator.commands import resume as command
    from orchestrator.commands.follow import Follower
    from orchestrator.store.runs import find_run

    policy = policy_options.policy(
        retries,
        keep_checkpoints,
        startup=startup_timeout,
        step=step_timeout,
        host=host_timeout,
        idle=idle_timeout,
    )
    url, excluded = policy_options.webhook_url(on_finish), options.host_names(exclude)
    follower = Follower(find_run(name))
    follower.skip_old_logs()
    command.resume(follower.run, nodes, excluded, policy, url)
    follow_run(follower, json, detach)
