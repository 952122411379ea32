"""What verl 0.8.0 needs to run with vLLM on CPU. verl loads this by VERL_USE_EXTERNAL_MODULES."""

import functools

import torch
from sitecustomize import PATCHES
from verl.utils import device


def do_nothing(*_, **__):
    return None


def complete_cpu_device():
    """verl falls back to torch.cpu, and then calls what only torch.cuda has."""
    torch.cpu.empty_cache = torch.cpu.ipc_collect = do_nothing
    for name in ("allocated", "reserved"):
        setattr(torch.cpu, f"memory_{name}", lambda: 0)
        setattr(torch.cpu, f"max_memory_{name}", lambda: 0)


def place_workers_by_gpu():
    """To Ray a GPU is only a count, and the test hosts have one each."""
    device.get_resource_name = lambda: "GPU"
    device.auto_set_device = lambda config: setattr(config.trainer, "device", "cuda")


def gloo_alone(distributed):
    start = distributed.initialize_global_process_group_ray
    distributed.initialize_global_process_group_ray = functools.partial(start, backend="gloo")


def fsdp_engine(module):
    for backends in module.EngineRegistry._engines.values():
        backends["fsdp"]["cpu"] = backends["fsdp"]["cuda"]
    # It would move the model to the device "cpu:cpu".
    module.load_fsdp_model_to_gpu = do_nothing
    # FSDP refuses to broadcast weights that are on the CPU.
    torch.distributed.fsdp._init_utils._check_module_states_for_sync_module_states = do_nothing


def critic_without_flash_attention(module):
    """verl asks for it whatever the configuration says."""

    def load(local_path, torch_dtype, model_config, trust_remote_code):
        return module.AutoModelForTokenClassification.from_pretrained(
            local_path, config=model_config, dtype=torch_dtype, attn_implementation="sdpa"
        )

    module.load_valuehead_model = load


def padding_without_flash_attention(module):
    """verl has the same functions in plain torch, for NPUs."""
    from verl.utils import npu_flash_attn_utils as plain

    functions = (plain.index_first_axis, plain.pad_input, plain.rearrange, plain.unpad_input)
    module._get_attention_functions = lambda: functions


def weight_transfer(module):
    """verl asks vLLM for the device and its id, and the CPU backend tells neither."""
    module.get_device_uuid = lambda _: "cpu"
    extension = module.vLLMColocateWorkerExtension
    extension.device = property(lambda _: torch.device("cpu"), do_nothing)


complete_cpu_device()
place_workers_by_gpu()
# Each as its module is imported: most of verl's processes need none of them.
PATCHES["verl.utils.distributed"] = gloo_alone
PATCHES["verl.workers.engine.fsdp.transformer_impl"] = fsdp_engine
PATCHES["verl.utils.model"] = critic_without_flash_attention
PATCHES["verl.utils.attention_utils"] = padding_without_flash_attention
PATCHES["verl.workers.rollout.vllm_rollout.utils"] = weight_transfer
