"""Lets unmodified verl 0.9.1 train on CPU. verl loads this through VERL_USE_EXTERNAL_MODULES."""

from __future__ import annotations

import contextlib
import importlib
import sys
from typing import Any

import torch
from verl.plugin.platform.platform_base import PlatformBase
from verl.plugin.platform.platform_manager import PlatformRegistry
from verl.workers.rollout.base import _ROLLOUT_REGISTRY
from verl.workers.rollout.replica import RolloutReplicaRegistry

_ROLLOUT_MODULE = f"{__package__}.verl_rollout"
# verl would import VeOmni in every process, for an engine that needs GPUs.
sys.modules.setdefault("veomni", None)  # type: ignore[arg-type]


def _do_nothing(*_: object, **__: object) -> None:
    return None


def _no_bytes(*_: object, **__: object) -> int:
    return 0


class _CpuDevice:
    """The part of `torch.cuda` that verl calls and `torch.cpu` lacks."""

    empty_cache = ipc_collect = set_device = synchronize = _do_nothing
    memory_allocated = max_memory_allocated = memory_reserved = max_memory_reserved = _no_bytes
    manual_seed = staticmethod(torch.manual_seed)
    set_rng_state = staticmethod(torch.set_rng_state)

    def is_available(self) -> bool:
        return False  # turns off verl's GPU memory helpers

    def device_count(self) -> int:
        return 1

    def current_device(self) -> str:
        return "cpu"

    def get_device_name(self, *_: object) -> str:
        return "CPU"

    def mem_get_info(self, *_: object) -> tuple[int, int]:
        return 1, 1


class CpuPlatform(PlatformBase):  # type: ignore[misc]
    device_name = "cpu"
    vendor_name = "cpu"
    device_module = _CpuDevice()
    cudart = empty_cache = set_allocator_settings = set_device = synchronize = _do_nothing
    profiler_start = profiler_stop = _do_nothing
    manual_seed = manual_seed_all = staticmethod(torch.manual_seed)

    def is_available(self) -> bool:
        return True

    def is_ipc_supported(self) -> bool:
        return False

    def device_count(self) -> int:
        return 1

    def current_device(self) -> Any:
        return torch.device("cpu")

    def get_device_capability(self, device_index: int = 0) -> tuple[None, None]:
        return None, None

    def communication_backend_name(self) -> str:
        return "gloo"

    def nvtx_range(self, msg: str) -> Any:
        return contextlib.nullcontext()

    # verl places workers by Ray's GPU resource, which is only a count.
    def ray_resource_name(self) -> str:
        return "GPU"

    def visible_devices_envvar(self) -> str:
        return "CUDA_VISIBLE_DEVICES"

    def ray_noset_envvars(self) -> list[str]:
        return ["RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES"]


def _load_critic(
    local_path: str, torch_dtype: Any, model_config: Any, trust_remote_code: bool
) -> Any:
    from transformers import AutoModelForTokenClassification

    return AutoModelForTokenClassification.from_pretrained(
        local_path,
        config=model_config,
        dtype=torch_dtype,
        attn_implementation="sdpa",
        trust_remote_code=trust_remote_code,
    )


_TRAINING_PATCHES = (
    # verl asks for flash attention whatever the configuration says.
    ("verl.utils.model", "load_valuehead_model", _load_critic),
    # FSDP refuses to broadcast weights that are on the CPU.
    (
        "torch.distributed.fsdp._init_utils",
        "_check_module_states_for_sync_module_states",
        _do_nothing,
    ),
    # verl imports a class that TRL 1.x has dropped, and no critic here needs it.
    ("verl.models.transformers.monkey_patch", "is_trl_available", lambda: False),
    # It would move the model to the device "cpu:cpu".
    ("verl.workers.engine.fsdp.transformer_impl", "load_fsdp_model_to_gpu", _do_nothing),
)
_init_process_group = torch.distributed.init_process_group


def _start_training_worker(backend: str | None = None, *arguments: Any, **options: Any) -> Any:
    """Only training workers get here, so the other actors are spared the patches' imports."""
    for module, name, replacement in _TRAINING_PATCHES:
        setattr(importlib.import_module(module), name, replacement)
    # The reference policy pins its offloaded weights, which needs a GPU driver.
    torch.Tensor.pin_memory = lambda tensor, *_, **__: tensor
    # verl names a backend for the CPU and one for the device, and torch rejects the repeat.
    backend = "gloo" if backend == "cpu:gloo,cpu:gloo" else backend
    return _init_process_group(backend, *arguments, **options)


torch.distributed.init_process_group = _start_training_worker
PlatformRegistry.register(platform="cpu")(CpuPlatform)
_ROLLOUT_REGISTRY["transformers", "async"] = f"{_ROLLOUT_MODULE}.WeightSender"
RolloutReplicaRegistry.register(
    "transformers", lambda: importlib.import_module(_ROLLOUT_MODULE).Replica
)
