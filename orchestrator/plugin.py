"""The dstack server plugin: gives multi-node tasks on AMD GPUs each host's own fabric settings."""

import base64
import functools
import os
import zlib
from typing import Any

from dstack.plugins import ApplyPolicy, Plugin, RunSpec, get_plugin_logger

from orchestrator.lint import rules
from orchestrator.lint.task import PLUGIN_SWITCH, TaskView
from orchestrator.models.cluster import CONFIG_HASH_TAG
from orchestrator.node.host.fabric import HOST_MOUNT
from orchestrator.node.host.probe import PROVIDER_DIRS
from orchestrator.render.node_bundle import bundle

log = get_plugin_logger(__name__)
_CODE = "CLUSTERCTL_CODE"
# In the server's environment: the host paths that hold the site's settings, separated by ":".
_SITE_PATHS = "CLUSTERCTL_SITE_PATHS"
# The hosts are not known yet, and dstack would make a folder of an /etc/rccl.conf that is missing.
_FOLDERS_OF_EVERY_HOST = "/etc:/boot"
# A plugin cannot upload files, so the code travels in a variable.
_UNPACK = f'import base64, os, zlib; exec(zlib.decompress(base64.b64decode(os.environ["{_CODE}"])))'
_COMMAND = (
    "if command -v python3 >/dev/null; "
    f"then clusterctl_settings=$(python3 -c '{_UNPACK}') && eval \"$clusterctl_settings\"; "
    "else echo 'clusterctl: warning: no python3 in this image, so the fabric is not set up'; fi"
)
_SHELLS = ("sh", "bash", "dash", "zsh")


class Rejected(ValueError):
    """dstack shows a ValueError's text to the user."""


@functools.cache
def _code() -> str:
    program = bundle("load", "plugin_env") + ".print_exports()"
    return base64.b64encode(zlib.compress(program.encode())).decode()


def _mounts() -> list[dict[str, object]]:
    site_paths = os.environ.get(_SITE_PATHS, _FOLDERS_OF_EVERY_HOST).split(":")
    return [
        {
            "instance_path": path,
            # RCCL looks for the kernel's config at its own path.
            "path": path if f"{path}/".startswith("/boot/") else HOST_MOUNT + path,
            # Or dstack would rule out the back ends that cannot mount a host's folder.
            "optional": True,
        }
        for path in dict.fromkeys([PROVIDER_DIRS[0], *filter(None, site_paths)])
    ]


def with_fabric(spec: RunSpec) -> RunSpec:
    config: Any = spec.configuration
    if config.type != "task" or CONFIG_HASH_TAG in (config.tags or {}):
        return spec
    plain = config.model_dump(mode="json")
    task = TaskView(plain)
    if task.nodes < 2 or task.switch == "off" or not task.is_amd:
        return spec
    # The server checks the name itself, and may have been given another.
    errors = [f for f in rules.check({**plain, "name": None}) if f.severity == "error"]
    if errors:
        reasons = "".join(f"\n- {fault.message}; fix: {fault.fix}" for fault in errors)
        raise Rejected(
            f"clusterctl: this task cannot work:{reasons}\n"
            f"To run it regardless, set {PLUGIN_SWITCH}=off."
        )
    if config.entrypoint or (config.shell or "sh").rpartition("/")[2] not in _SHELLS:
        return spec

    changed = spec.model_copy(deep=True)
    config = changed.configuration
    parts = zip(config.groups or [config], task.each_group(), strict=True)
    on_amd = [own for own, group in parts if own.commands and group.is_amd]
    if not on_amd:
        return spec
    for part in on_amd:
        part.commands = [_COMMAND, *(each for each in part.commands if each != _COMMAND)]
    config.env[_CODE] = _code()
    taken = [volume["path"] for volume in plain["volumes"]]
    mounts = [mount for mount in _mounts() if mount["path"] not in taken]
    # By way of a task, since the mount's own class is private to dstack.
    config.volumes += type(config).model_validate({"commands": [":"], "volumes": mounts}).volumes
    return changed


class _FabricPolicy(ApplyPolicy):
    def on_run_apply(self, user: str, project: str, spec: RunSpec) -> RunSpec:
        try:
            return with_fabric(spec)
        except Rejected:
            raise
        except Exception as error:
            # Any other kind would be an HTTP 500, and letting it pass could mean TCP in silence.
            log.exception("the clusterctl plugin failed")
            raise Rejected(
                f"the clusterctl plugin failed: {error}. {PLUGIN_SWITCH}=off skips it."
            ) from error


class ClusterctlPlugin(Plugin):
    def get_apply_policies(self) -> list[ApplyPolicy]:
        return [_FabricPolicy()]
