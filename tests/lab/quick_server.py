"""The real dstack server with its polling pauses shortened, which has no setting for that."""

import inspect
import os
from datetime import timedelta

import uvicorn
from dstack._internal.server.main import app

# isort: split
from dstack._internal.server.background.pipeline_tasks import (
    base,
    fleets,
    instances,
    jobs_running,
    jobs_submitted,
    jobs_terminating,
    runs,
)

PIPELINES = (
    fleets.FleetPipeline,
    instances.InstancePipeline,
    jobs_running.JobRunningPipeline,
    jobs_submitted.JobSubmittedPipeline,
    jobs_terminating.JobTerminatingPipeline,
    runs.RunPipeline,
)

FETCHERS = (
    fleets.FleetFetcher,
    instances.InstanceFetcher,
    jobs_running.JobRunningFetcher,
    jobs_submitted.JobSubmittedFetcher,
    jobs_terminating.JobTerminatingFetcher,
    runs.RunFetcher,
)

# The others look for gateways, volumes and the like, which no test has.
base.Fetcher._DEFAULT_FETCH_DELAYS = [60]
for fetcher in FETCHERS:
    fetcher._DEFAULT_FETCH_DELAYS = [0.5]
jobs_terminating.JOB_TERMINATION_DEADLINE = timedelta(seconds=3)
for pipeline in PIPELINES:
    pipeline.__init__.__defaults__ = tuple(
        timedelta(seconds=1.5) if name == "min_processing_interval" else parameter.default
        for name, parameter in inspect.signature(pipeline.__init__).parameters.items()
        if parameter.default is not parameter.empty and parameter.kind != parameter.KEYWORD_ONLY
    )
uvicorn.run(app, host="127.0.0.1", port=int(os.environ["DSTACK_SERVER_PORT"]), log_level="error")
