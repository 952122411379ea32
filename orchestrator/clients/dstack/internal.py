"""Every use of dstack's private modules, each with its reason."""

import functools
import sys
from datetime import timedelta
from pathlib import Path
from typing import Any

import pydantic
from dstack._internal.core.errors import DstackError, ResourceNotExistsError
from dstack._internal.core.models.configurations import parse_apply_configuration
from dstack._internal.utils.ssh import resolve_ssh_key

# dstack.api exports only ClientError, which is not the base of all that the client raises.
__all__ = ["DstackError", "ResourceNotExistsError", "key_pair", "refusals"]


def refusals(config: dict[str, Any]) -> list[tuple[tuple[str | int, ...], str]]:
    """What dstack's own parser objects to, and where. Only its CLI has a parser for any file."""
    try:
        parse_apply_configuration(config)
    except DstackError as error:
        cause = error.args[0] if error.args else None
        if not isinstance(cause, pydantic.ValidationError):
            return [((), str(error))]
        return [(each["loc"], each["msg"]) for each in cause.errors(include_input=False)]
    except (TypeError, ValueError, AttributeError) as error:  # some of its validators trust types
        return [((), str(error))]
    return []


def limit_requests(api: Any, seconds: float) -> None:
    """dstack's client waits for an answer for ever, and has no setting for that."""
    api._s.request = functools.partial(api._s.request, timeout=seconds)


def shim_url(template: str | None) -> str:
    """Where a server with this DSTACK_SHIM_DOWNLOAD_URL sends its hosts. No API says it."""
    from dstack._internal import settings
    from dstack._internal.core.backends.base.compute import get_dstack_shim_download_url

    settings.DSTACK_SHIM_DOWNLOAD_URL = template
    return str(get_dstack_shim_download_url("amd64"))


def key_pair(identity_file: str) -> dict[str, str]:
    """The API wants a fleet's keys as text, in the form that only dstack's CLI prepares."""
    public, _, private, _ = resolve_ssh_key(Path(identity_file).expanduser())
    return {"public": public, "private": private or ""}


def _serve(port: int) -> None:
    """The embedded server. `dstack server` would call home for updates and log the admin token."""
    import uvicorn
    from dstack._internal.server.main import app

    # isort: split
    from dstack._internal.server.background.pipeline_tasks import jobs_running

    # dstack ends a job that it cannot reach for two minutes, and has no setting for that. This
    # server goes offline with the user's laptop, and clusterctl notices lost hosts by itself.
    jobs_running.JOB_DISCONNECTED_RETRY_TIMEOUT = timedelta(days=30)
    uvicorn.run(app, host="127.0.0.1", port=port, log_level="error")


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
