"""clusterctl from Python. docs/api.md describes every name."""

from orchestrator import __version__
from orchestrator.api.comparisons import compare
from orchestrator.api.fabric import check_history, plan_check, rccl_check
from orchestrator.api.fleet import (
    connect,
    disconnect,
    doctor,
    fleet_down,
    fleet_status,
    fleet_up,
    plan_fleet,
)
from orchestrator.api.housekeeping import rm, usage
from orchestrator.api.lint import lint
from orchestrator.api.logs import diagnose, read_metrics
from orchestrator.api.plans import Plan, plan, plan_sweep
from orchestrator.api.ray import plan_ray, ray_down, ray_env, ray_status, ray_up
from orchestrator.api.runs import Run, get, runs, submit, sweep
from orchestrator.errors import BadInput, ClusterctlError, Failed, Unreachable
from orchestrator.models.run import RunSummary

__all__ = [
    "BadInput",
    "ClusterctlError",
    "Failed",
    "Plan",
    "Run",
    "RunSummary",
    "Unreachable",
    "__version__",
    "check_history",
    "compare",
    "connect",
    "diagnose",
    "disconnect",
    "doctor",
    "fleet_down",
    "fleet_status",
    "fleet_up",
    "get",
    "lint",
    "plan",
    "plan_check",
    "plan_fleet",
    "plan_ray",
    "plan_sweep",
    "ray_down",
    "ray_env",
    "ray_status",
    "ray_up",
    "rccl_check",
    "read_metrics",
    "rm",
    "runs",
    "submit",
    "sweep",
    "usage",
]
