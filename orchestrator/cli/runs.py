"""`runs`, `status`, `logs`, `stop` and `ui`."""

import logging
import signal
import sys
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer
from typer import Option

from orchestrator.cli import options
from orchestrator.cli.output import print_json, print_json_with_text
from orchestrator.cli.run_view import full_json, print_run, print_runs, run_json
from orchestrator.errors import BadInput, refuse_together
from orchestrator.util.durations import format_duration

if TYPE_CHECKING:
    from orchestrator.api.runs import Run
    from orchestrator.models.run import RunRecord

log = logging.getLogger(__name__)
_INTERRUPTED = 128 + signal.SIGINT
_WATCH_SECONDS = 5


def follow(run: "Run", as_json: bool, detach: bool = False) -> "RunRecord":
    if not detach and not run.record(adopt=False).is_over:
        log.info("following %s; Ctrl-C detaches, and the job goes on", run.name)
    try:
        return run.follow(detach=detach)
    except KeyboardInterrupt:
        log.info("detached from %s", run.name)
        print_run(run, run.record(adopt=False), as_json)
        raise typer.Exit(_INTERRUPTED) from None


def follow_sweep(found: "Sequence[Run]", as_json: bool, detach: bool) -> NoReturn:
    from orchestrator.api.runs import follow_all, records_of

    if not detach:
        log.info("following %d runs; Ctrl-C detaches, and they go on", len(found))
    try:
        records = follow_all(found, detach=detach)
        exit_status = max(map(_exit_status, records))
    except KeyboardInterrupt:
        records, exit_status = records_of(found), _INTERRUPTED
    compare = f"clusterctl report {' '.join(run.name for run in found)}"
    if as_json:
        print_json({"runs": list(map(full_json, found, records)), "compare": compare})
    else:
        print_runs(records)
        print(f"next: {compare}")
    raise typer.Exit(exit_status)


def exit_with_result(run: "Run", record: "RunRecord", as_json: bool) -> NoReturn:
    print_run(run, record, as_json)
    if record.spec.fleet and record.has_started and record.is_over and not record.status.released:
        idle = format_duration(record.policy.idle_timeout)
        log.info("the GPUs are kept for a next job until %s after the run's end", idle)
    raise typer.Exit(_exit_status(record))


def _exit_status(record: "RunRecord") -> int:
    return int(record.status.state in ("failed", "stopped"))


def runs(json: options.Json = False) -> None:
    """List the runs, newest first."""
    from orchestrator.api import runs as api
    from orchestrator.api.comparisons import own_settings

    found = api.runs()
    records = api.records_of(found)
    if json:
        settings = own_settings(records)
        listed = map(run_json, found, records)
        print_json({"runs": [each | {"settings": settings[each["name"]]} for each in listed]})
    elif not found:
        print("there are no runs yet; start one with: clusterctl submit ppo-gsm8k")
        print("to see a team's runs: clusterctl connect HOST")
    else:
        print_runs(records)


Follow = Annotated[bool, Option("--follow", "-f", help="Go on until the run ends.")]


def status(
    name: options.RunName = None,
    to_the_end: Follow = False,
    watch: Annotated[
        bool, Option("--watch", "-w", help="Show it anew until the run ends.")
    ] = False,
    json: options.Json = False,
) -> None:
    """Show a run's step, reward, speed, restarts and GPU use."""
    from orchestrator.api.runs import get

    run = get(name)
    if watch:
        refuse_together("--watch", {"--follow": to_the_end, "--json": json})
        _watch(run)
    if to_the_end:
        exit_with_result(run, follow(run, json), json)
    print_run(run, run.record(), json, run.gpu_use())


def _watch(run: "Run") -> NoReturn:
    while True:
        record, gpus = run.record(), run.gpu_use()
        print("\x1b[H\x1b[J" if sys.stdout.isatty() else "\n", end="")
        print_run(run, record, as_json=False, gpus=gpus)
        sys.stdout.flush()
        if record.is_over:
            raise typer.Exit(_exit_status(record))
        time.sleep(_WATCH_SECONDS)


def logs(
    name: options.RunName = None, to_the_end: Follow = False, json: options.Json = False
) -> None:
    """Print a run's full log, of all its attempts."""
    from orchestrator.api.runs import get

    run = get(name)
    if to_the_end:
        refuse_together("--follow", {"--json": json})
        record = run.follow(show_line=lambda line: print(line, flush=True))
        raise typer.Exit(_exit_status(record))
    if json:
        print_json_with_text({"name": run.name}, run.log_pieces())
    else:
        sys.stdout.writelines(run.log_pieces())


def stop(
    names: options.RunNames = None,
    force: Annotated[
        bool, Option("--force", help="Also another user's, or one whose cluster does not answer.")
    ] = False,
    json: options.Json = False,
) -> None:
    """Stop runs, or take them out of the queue. Their checkpoints stay."""
    from orchestrator.api import runs as api

    found = api.named(names or [])
    records = api.stop_all(found, force=force)
    if len(found) == 1:
        print_run(found[0], records[0], json)
    elif json:
        print_json({"runs": list(map(full_json, found, records))})
    else:
        print_runs(records)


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

    from orchestrator.api.runs import get

    run = get(name)
    if token:
        refuse_together("--token", {"--json": json})
        print(run.token(ray=ray))
        return
    record = run.record(adopt=False)
    with run.pages(ray=ray) as urls:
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
        if record.spec.fleet and (ray or run.is_remote):
            log.info("forwarding until Ctrl-C")
            signal.pause()
