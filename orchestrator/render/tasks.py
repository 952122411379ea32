"""The dstack tasks and their scripts: the fabric check, Ray, a command on each node."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from orchestrator.models.cluster import CONFIG_HASH_TAG, ClusterSpec, digest, outermost
from orchestrator.models.framework import Launch
from orchestrator.models.validation import check_image
from orchestrator.node.host.fabric import HOST_MOUNT
from orchestrator.node.rccl.build import RUN_PACKAGES
from orchestrator.node.spmd.main import COMMAND, PREPARE, SUPERVISED
from orchestrator.node.variables import KEEP_VARIABLE
from orchestrator.render.node_bundle import NODE_PACKAGE, program_files, programs_named
from orchestrator.render.yaml_text import literal, to_yaml

DASHBOARD_PORT = 8265
RAY_TOKEN = "RAY_AUTH_TOKEN"
_WORKING_DIR = "/opt/clusterctl"

# The same ROCm release as the recipes' image.
RCCL_IMAGE = "rocm/dev-ubuntu-24.04:7.0.2-complete"
# The last commit of ROCm/rccl-tests before the project moved into ROCm/rocm-systems.
_RCCL_TESTS_COMMIT = "40b1b17901370a7880d4a56854b5361c89f8d324"
_PERF_ARGUMENTS = ("-b", "8M", "-e", "8G", "-f", "2", "-g", "1", "-w", "5", "-n", "20", "-c", "1")
# The sweep moves 1.7 TB, which takes seconds over RDMA and far longer over TCP.
_RDMA_TIME_LIMIT, TCP_TIME_LIMIT = 300, 3600
MEASURE_SCRIPT = f"{_WORKING_DIR}/{NODE_PACKAGE}/rccl/measure.sh"
KEEPER_SCRIPT = f"{_WORKING_DIR}/{NODE_PACKAGE}/checkpoints/keeper.sh"
JOBS_SCRIPT = f"{_WORKING_DIR}/{NODE_PACKAGE}/node_jobs.sh"

# The folders of `node/` that any job may need, since the next job may get the same containers.
JOB_PROGRAMS = ("checkpoints", "image_check", "prepare", "trainers")
_TRAINING_ENV = {"NCCL_DEBUG": "WARN", "PYTHONUNBUFFERED": "1"}
_RAY_ENV = {
    **_TRAINING_ENV,
    # Every worker sees all GPUs and verl picks its own, whichever vendor Ray takes them for.
    "RAY_EXPERIMENTAL_NOSET_HIP_VISIBLE_DEVICES": "1",
    "RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1",
    # Otherwise Ray folds step lines that differ only in their numbers into one.
    "RAY_DEDUP_LOGS": "0",
    # Otherwise a killed vLLM server leaves its engine behind, with its share of the GPU's memory.
    "RAY_process_group_cleanup_enabled": "true",
}
_REMARKS = {
    "image": (
        "clusterctl pulls this on the hosts first, and gives dstack a local name for that digest.\n"
        "With `user` and a CPU architecture given, dstack need not ask the image's registry."
    ),
    "resources": "By default dstack asks for 100 GB of disk, free when the host was registered.",
    "env": (
        "Each node finds its NCCL_IB_HCA, NCCL_IB_GID_INDEX, NCCL_SOCKET_IFNAME and LD_PRELOAD\n"
        f"when it starts. To set one here instead, also list its name in {KEEP_VARIABLE}."
    ),
    "volumes": f"The host's RDMA provider library and RCCL settings are read under {HOST_MOUNT}.",
    "tags": "Tells clusterctl whether a task that is already running is this one.",
}


@dataclass(frozen=True)
class Task:
    name: str
    path: str
    # The task's file and its scripts, by path from the working folder.
    files: dict[str, str]
    config_hash: str
    image: str
    # The programs that the image must have, and the packages that bring each.
    programs: dict[str, list[str]]


def lease_path(cluster: ClusterSpec) -> str:
    return f"{cluster.cache_dir}/{cluster.slot.check_task}.lease"


def render_check(
    cluster: ClusterSpec,
    image: str | None = None,
    binary: str | None = None,
    time_limit: int | None = None,
) -> Task:
    if binary or image:
        source, env = [], {"ALL_REDUCE_PERF": binary or "all_reduce_perf"}
    else:
        source = ["--commit", _RCCL_TESTS_COMMIT, "--gpu-target", cluster.gpu.target]
        env = {"RCCL_TESTS_CACHE": f"{cluster.cache_dir}/rccl-tests/{digest(RCCL_IMAGE)}"}
    over_tcp = cluster.hosts and cluster.nodes > 1 and not cluster.uses_rdma
    limit = time_limit or (TCP_TIME_LIMIT if over_tcp else _RDMA_TIME_LIMIT)
    waits = ["--time-limit", str(limit), "--hold-while", lease_path(cluster)]
    return _render(
        cluster,
        name=cluster.slot.check_task,
        purpose="Runs all_reduce_perf on every GPU. Node 0 starts mpirun once all nodes are ready.",
        image=image or RCCL_IMAGE,
        env=env,
        script=["rccl.main", *source, *waits, "--", *_PERF_ARGUMENTS],
        folders=[cluster.cache_dir],
        extra={"stop_criteria": "master-done"},
        programs={"mpirun": list(RUN_PACKAGES)},
    )


def render_ray(
    cluster: ClusterSpec,
    image: str,
    env: Mapping[str, str],
    secrets: Sequence[str] = (),
    folders: Sequence[str] = (),
) -> Task:
    """`secrets` names variables besides Ray's token, and `folders` more host paths to mount."""
    return _render(
        cluster,
        name=cluster.slot.ray_task,
        purpose="Sets up the fabric on each node, then runs `ray start --block` there.",
        image=image,
        env={**_RAY_ENV, "HF_HOME": f"{cluster.cache_dir}/huggingface", **env},
        secrets=[RAY_TOKEN, *secrets],
        script=[
            *("ray.start", "--port", "6379", "--dashboard-host", "127.0.0.1"),
            *("--dashboard-port", str(DASHBOARD_PORT), "--disable-usage-stats", "--block"),
        ],
        folders=[cluster.cache_dir, cluster.checkpoint_dir, *folders],
        extra={"ports": [DASHBOARD_PORT]},
        node_programs=JOB_PROGRAMS,
    )


def render_nodes(
    cluster: ClusterSpec,
    image: str,
    env: Mapping[str, str],
    secrets: Sequence[str],
    folders: Sequence[str],
    launch: Launch,
) -> Task:
    return _render(
        cluster,
        name=cluster.slot.nodes_task,
        purpose=f"Sets up the fabric on each node, then runs {PREPARE} and {COMMAND} there.\n"
        f"clusterctl adds {SUPERVISED}=1 when it applies this, and starts the two itself.",
        image=image,
        env={**_TRAINING_ENV, "HF_HOME": f"{cluster.cache_dir}/huggingface", **env},
        secrets=secrets,
        script=["spmd.main"],
        folders=[cluster.cache_dir, cluster.checkpoint_dir, *folders],
        extra={},
        node_programs=JOB_PROGRAMS,
        # As variables, because dstack's CLI and its API read a `$` in `commands` differently.
        job={PREPARE: shlex.join(launch.prepare), COMMAND: launch.shell(launch.command)},
    )


def _render(
    cluster: ClusterSpec,
    *,
    name: str,
    purpose: str,
    image: str,
    env: Mapping[str, str],
    script: Sequence[str],
    folders: Sequence[str],
    extra: Mapping[str, Any],
    secrets: Sequence[str] = (),
    node_programs: Sequence[str] = (),
    job: Mapping[str, str] | None = None,
    programs: Mapping[str, list[str]] | None = None,
) -> Task:
    variables = {**env, **cluster.env}
    if cluster.env:
        variables[KEEP_VARIABLE] = ",".join(cluster.env)
    config: dict[str, Any] = {
        "type": "task",
        "name": name,
        "nodes": cluster.nodes,
        "fleets": [cluster.fleet_name],
    }
    if not cluster.is_whole_fleet:
        config["instances"] = [{"hostname": h.selector} for h in cluster.hosts if h.selector]
    config |= {
        **extra,
        "image": check_image(image),
        "user": "root",
        "resources": {
            "cpu": "x86:2..",
            "gpu": _gpu_requirement(cluster),
            "disk": "1GB..",
        },
        # A mapping, because dstack's NAME=VALUE form takes no line break.
        "env": {variable: literal(value) for variable, value in variables.items()},
        "volumes": [
            *cluster.fabric_volumes,
            *(f"{folder}:{folder}" for folder in outermost(set(folders))),
        ],
        "files": [f"{NODE_PACKAGE}/{name}:{_WORKING_DIR}/{NODE_PACKAGE}"],
        "working_dir": _WORKING_DIR,
        "commands": [f"exec python3 -m {NODE_PACKAGE}.{shlex.join(script)}"],
    }
    named = programs_named([*config["commands"], *variables.values(), *(job or {}).values()])
    scripts = program_files({*node_programs, *named})
    # Without the job, so that the next one can reuse the containers.
    fingerprints = [host.fingerprint for host in cluster.hosts]
    config_hash = digest([config, scripts, fingerprints, sorted(secrets)])
    config["env"] |= {
        variable: f"${{{{ secrets.{cluster.slot.secret(variable)} }}}}" for variable in secrets
    }
    config["env"] |= {variable: literal(value) for variable, value in (job or {}).items()}
    config["tags"] = {CONFIG_HASH_TAG: config_hash}
    path = f"tasks/{name}.dstack.yml"
    heading = f"Written by clusterctl. It also works with `dstack apply -f {path}`."
    text = to_yaml(heading, config, {**_REMARKS, "files": purpose})
    files = {f"tasks/{NODE_PACKAGE}/{name}/{file}": script for file, script in scripts.items()}
    needed = {"sshd": ["openssh-server"], **(programs or {})}
    return Task(name, path, {path: text, **files}, config_hash, image, needed)


def _gpu_requirement(cluster: ClusterSpec) -> str:
    """Where amd-smi gave dstack a generic name, only the vendor and the count can be asked for."""
    name = cluster.gpu.name if cluster.dstack_gpu_name in (None, cluster.gpu.name) else "amd"
    return f"{name}:{cluster.gpus_per_node}"
