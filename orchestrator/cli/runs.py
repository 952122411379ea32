"""`runs`, `status`, `logs`, `stop` and `ui`."""

import logging
import signal
import sys
import time
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer
from typer import Option

from orchestrator.cli import options
from orchestrator.cli.output import print_json, print_table
from orchestrator.cli.run_view import print_run, run_json, steps_of
from orchestrator.errors import BadInput
from orchestrator.util.durations import format_duration

if TYPE_CHECKING:
    from orchestrator.commands.follow import Follower
    from orchestrator.store.runs import RunStore

log = logging.getLogger(__name__)
_INTERRUPTED = 128 + signal.SIGINT
_WATCH_SECONDS = 5


def follow_run(
    follower: "Follower", as_json: bool, detach: bool = False, quiet: bool = False
) -> NoReturn:
    """Exits with the run's result. `quiet` leaves out the summary."""
    from orchestrator.commands import follow

    run = follower.run
    if not detach and not run.read().is_over:
        log.info("following %s; Ctrl-C detaches, and the job goes on", run.name)
    try:
        record = follower.until(follow.is_sent if detach else follow.has_ended)
    except KeyboardInterrupt:
        log.info("detached from %s", run.name)
        if not quiet:
            print_run(run.read(), as_json)
        raise typer.Exit(_INTERRUPTED) from None
    if not quiet:
        print_run(record, as_json)
        if record.fleet and record.is_over and not record.released:
            idle = format_duration(record.policy.idle_timeout)
            log.info("the GPUs are kept for a next job until %s after the run's end", idle)
    raise typer.Exit(int(record.state in ("failed", "stopped")))


def runs(json: options.Json = False) -> None:
    """List the runs, newest first."""
    from orchestrator.runs.supervisor_process import current
    from orchestrator.store.runs import RunStore, all_runs

    records = [current(RunStore(record.name)) for record in reversed(all_runs())]
    if json:
        print_json({"runs": [run_json(record) for record in records]})
    elif not records:
        print("there are no runs yet; start one with: clusterctl submit ppo-gsm8k")
    else:
        print_table(
            ("RUN", "STATE", "STEP", "REWARD", "WHERE", "STARTED"),
            [
                (
                    *(record.name, record.state, steps_of(record)),
                    None if record.reward is None else f"{record.reward:.3f}",
                    record.fleet or "local",
                    f"{record.created.astimezone():%Y-%m-%d %H:%M}",
                )
                for record in records
            ],
        )


Follow = Annotated[bool, Option("--follow", "-f", help="Go on until the run ends.")]


def status(
    name: options.RunName = None,
    follow: Follow = False,
    watch: Annotated[
        bool, Option("--watch", "-w", help="Show it anew until the run ends.")
    ] = False,
    json: options.Json = False,
) -> None:
    """Show a run's step, reward, speed, restarts and GPU use."""
    from orchestrator.commands import metrics
    from orchestrator.commands.follow import Follower
    from orchestrator.runs import supervisor_process
    from orchestrator.store.runs import find_run

    run = find_run(name)
    if watch:
        options.refuse_together("--watch", {"--follow": follow, "--json": json})
        _watch(run)
    if follow:
        follow_run(Follower(run), json)
    record = supervisor_process.current(run)
    print_run(record, json, metrics.gpu_use(record))


def _watch(run: "RunStore") -> NoReturn:
    from orchestrator.commands import metrics
    from orchestrator.runs import supervisor_process

    while True:
        record = supervisor_process.current(run)
        gpus = metrics.gpu_use(record)
        print("\x1b[H\x1b[J" if sys.stdout.isatty() else "\n", end="")
        print_run(record, False, gpus)
        sys.stdout.flush()
        if record.is_over:
            raise typer.Exit(int(record.state != "succeeded"))
        time.sleep(_WATCH_SECONDS)
        supervisor_process.adopt_orphans()


def logs(name: options.RunName = None, follow: Follow = False, json: options.Json = False) -> None:
    """Print a run's full log, of all its attempts."""
    from orchestrator.commands.follow import Follower
    from orchestrator.runs import supervisor_process
    from orchestrator.store.runs import find_run
    from orchestrator.util.text import read_text, strip_colours

    run = find_run(name)
    if follow:
        options.refuse_together("--follow", {"--json": json})
        follow_run(Follower(run, lambda line: print(line, flush=True)), False, quiet=True)
    supervisor_process.current(run)
    # A run that never got to training has only the logs of its preparation.
    files = (run.log_file, run.prepare_log_file, run.image_log_file)
    texts = (strip_colours(read_text(file)) for file in files if file.exists())
    text = next(filter(None, texts), "")
    if json:
        print_json({"name": run.name, "text": text})
    else:
        sys.stdout.write(text)


def stop(name: options.RunName = None, json: options.Json = False) -> None:
    """Stop a run. Its checkpoints stay."""
    from orchestrator.commands import follow
    from orchestrator.store.runs import find_run

    print_run(follow.stop(find_run(name)), json)


def ui(
    name: options.RunName = None,
    ray: Annotated[bool, Option("--ray", help="Forward the Ray dashboard, until Ctrl-C.")] = False,
    token: Annotated[
        bool, Option("--token", help="Print the token that the page asks for.")
    ] = False,
    json: options.Json = False,
) -> None:
    """Open the dstack UI at a run's GPU metrics."""
    import webbrowser

    from orchestrator.commands import ui
    from orchestrator.store.runs import find_run

    record = find_run(name).read()
    if token:
        options.refuse_together("--token", {"--json": json})
        print(ui.ray_token(record) if ray else ui.dstack_token(record))
        return
    with ui.opened(record, forward_ray=ray) as urls:
        url = urls.ray_dashboard if ray else urls.metrics or urls.ray_dashboard
        if json:
            print_json({"name": record.name, **urls._asdict()})
        elif url is None:
            raise BadInput(f"{record.name} ran on this machine and has ended", "clusterctl logs")
        else:
            print(url, flush=True)
            if url == urls.metrics:
                log.info("to sign in, use the token from: clusterctl ui --token")
                log.info("dstack then shows its list of runs, so open the address once more")
            else:
                log.info("the page asks for a token: clusterctl ui --ray --token")
            webbrowser.open(url)
        if ray and record.fleet:
            log.info("forwarding until Ctrl-C")
            signal.pause()
