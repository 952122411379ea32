"""A run's file, which has the parts of its record side by side.

The layout stays at version 1 because an upgrade leaves the last release's supervisors running.
They read every run's file before they release GPUs, and refuse a later version.
"""

from typing import Any, Literal

from pydantic import BaseModel

from orchestrator.models.run import RunRecord

_OUTSIDE_JOB = ("recipe", "framework", "request", "checkpoint_dir", "fleet", "image")
_CLUSTER_KEYS = {"id": "cluster_id", "prepared_id": "prepared_on", "ray_daemon": "keeper"}


class RunFile(BaseModel, extra="allow"):
    version: Literal[1] = 1
    job: dict[str, Any]

    @classmethod
    def of(cls, record: RunRecord) -> "RunFile":
        values = record.model_dump(mode="json")
        job = values.pop("spec")
        values |= {key: job.pop(key) for key in _OUTSIDE_JOB}
        values |= values.pop("status") | values.pop("progress")
        values |= {_CLUSTER_KEYS.get(key, key): each for key, each in values.pop("cluster").items()}
        if record.is_queued:  # a state that those supervisors would refuse
            values |= {"state": "recovering" if record.has_started else "preparing", "queued": True}
        return cls.model_validate({"job": job, **values})

    def record(self) -> RunRecord:
        """Each part takes its own keys, and passes over the rest."""
        values = dict(self)
        if values.get("queued"):
            values["state"] = "queued"
        renamed = {key: values.get(stored) for key, stored in _CLUSTER_KEYS.items()}
        parts = {"spec": values | self.job, "cluster": values | renamed}
        return RunRecord.model_validate(values | parts | {"status": values, "progress": values})
