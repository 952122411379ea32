"""The names of a cluster's tasks and secrets. Each cluster that is up has a slot of its own."""

import hashlib
import re
from dataclasses import dataclass

# dstack takes 41 characters, and "-rccl4096" has 9.
_MAX_STEM = 32
_TASK = re.compile(r"(.+)-(?:rccl|ray|job)(\d*)")
# What follows the first slot's prefix in another slot's secret, or in a run's own copy.
_NO_VARIABLE = re.compile(r"\d|run_[0-9a-f]{16}_")


def secrets_prefix(fleet_name: str) -> str:
    """dstack's `${{ secrets.x }}` takes no dash, and fleet names have no underscore."""
    return f"clusterctl_{fleet_name.replace('-', '_')}__"


@dataclass(frozen=True)
class Slot:
    """The first has no number in its names, which are those of a fleet with one run."""

    fleet_name: str
    number: int = 1

    @classmethod
    def of_task(cls, fleet_name: str, task_name: str) -> "Slot | None":
        """None for a task that clusterctl did not name."""
        match = _TASK.fullmatch(task_name)
        slot = cls(fleet_name, int(match[2] or 1)) if match else None
        return slot if slot and task_name in (slot.check_task, *slot.training_tasks) else None

    def _task(self, kind: str) -> str:
        stem = self.fleet_name
        if self.number == 1:
            return f"{stem}-{kind}"
        if len(stem) > _MAX_STEM:
            stem = stem[: _MAX_STEM - 6] + hashlib.sha256(stem.encode()).hexdigest()[:6]
        return f"{stem}-{kind}{self.number}"

    @property
    def check_task(self) -> str:
        return self._task("rccl")

    @property
    def ray_task(self) -> str:
        return self._task("ray")

    @property
    def nodes_task(self) -> str:
        return self._task("job")

    @property
    def training_tasks(self) -> list[str]:
        """At most one of them is running."""
        return [self.ray_task, self.nodes_task]

    def secret(self, variable: str) -> str:
        """No variable begins with a digit, so two slots never have a name in common."""
        number = "" if self.number == 1 else f"{self.number}_"
        return f"{secrets_prefix(self.fleet_name)}{number}{variable}"

    def has_secret(self, name: str) -> bool:
        variable = name.removeprefix(self.secret(""))
        return variable != name and not _NO_VARIABLE.match(variable)


def is_own_container(fleet_name: str, container_name: str) -> bool:
    """dstack names a container after its task, the job's and replica's numbers, and a hash."""
    return Slot.of_task(fleet_name, container_name.rsplit("-", 3)[0]) is not None
