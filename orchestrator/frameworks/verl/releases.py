"""Which verl a job runs, and what is known to be wrong with it."""

from collections.abc import Iterator, Mapping
from typing import Any

from orchestrator.errors import Problem
from orchestrator.frameworks.verl import fork
from orchestrator.frameworks.verl.engines import FSDP, VEOMNI, engine_of
from orchestrator.models.framework import Request

# The amd-integration branch of ROCm/verl, which lies between the releases 0.7.1 and 0.8.0.
AMD_BRANCH = "0.8.0.dev"
# 0.9 stands for its newest, which has other keys than its first.
RELEASES = ("0.7", AMD_BRANCH, "0.8", "0.9.0", "0.9")
_CPU_RELEASE = "0.9"
# Despite its tag, this image holds AMD's branch.
_AMD_IMAGE = "rocm/verl:verl-0.7.1.amd0_rocm7.0.2_ubuntu22.04_py3.12_vllm0.20.2"


def release_named(version: str | None) -> str | None:
    """The entry of RELEASES that a version such as 0.9.1 belongs to."""
    if version is None:
        return None
    if version.startswith(AMD_BRANCH):
        return AMD_BRANCH
    if version in RELEASES:
        return version
    minor = ".".join(version.split(".")[:2])
    return minor if minor in RELEASES else None


def is_0_9(release: str | None) -> bool:
    return release in ("0.9.0", "0.9")


def _runs_amd_image(request: Request) -> bool:
    """Also from a mirror, and with a digest after the tag."""
    return f"/{request.image}".partition("@")[0].endswith(f"/{_AMD_IMAGE}")


def release_of(request: Request) -> str | None:
    """None when it is not known. What an image is known to hold outranks the recipe's word."""
    if request.recipe.source:
        folder = request.source and request.source.local_path
        return release_named(fork.version_of(folder)) if folder else None
    if request.on_cpu:
        return _CPU_RELEASE
    if _runs_amd_image(request):
        return AMD_BRANCH
    return release_named(request.framework_version)


def image_problems(
    settings: Mapping[str, Any], request: Request, has_critic: bool
) -> Iterator[Problem]:
    # The fault is in the FSDP engine, on which VeOmni's is built.
    is_affected = engine_of(settings) in (FSDP, VEOMNI)
    if not _runs_amd_image(request) or request.recipe.source or not is_affected:
        return
    for role in ("actor_rollout_ref", "critic") if has_critic else ("actor_rollout_ref",):
        key = f"{role}.model.use_remove_padding"
        if not settings.get(key, True):
            yield Problem(
                f"with {key}={settings[key]}, the verl in this image masks the wrong tokens "
                "and trains on wrong values without an error",
                f"{key}=True",
            )
