"""Messages as their programs word them, and look-alikes that mean something else."""

import pytest

from orchestrator.diagnosis.causes import diagnose_text

DAEMON = "Error response from daemon: "
CHANNEL = "{}:7:9 [4] NCCL INFO Channel 04/0 : 12[4] -> 4[4] [receive] via NET/{} comm 0x3a\n"
FAR_NIC = "a:7:9 [0] NCCL INFO GPU Direct RDMA Disabled for GPU 5000 / HCA 3 (distance 7 > 5)\n"
UNEVEN_PROMPTS = """\
    prompt_ids = torch.cat([input.prompt_ids for input in inputs], dim=0)
                 ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
RuntimeError: Sizes of tensors must match except in dimension 0. Expected size 512 but got size 530
"""
OTHER_SHAPE = """\
RuntimeError: Error(s) in loading state_dict for FullyShardedDataParallel:
\tsize mismatch for _fsdp_wrapped_module.model.layers.0._fsdp_wrapped_module.self_attn.k_proj.bias:\
 copying a param with shape torch.Size([32]) from checkpoint, the shape in current model is \
torch.Size([64]).
"""
NO_GPUS = "this container has 0 of the 8 GPUs that dstack counted on gpu-2: /dev/kfd is missing"


@pytest.mark.parametrize(
    ("message", "category", "retryable"),
    [
        ("what(): epoll: Too many open files [system:24]", "open-files", True),
        ("RuntimeError: Too many open files. Communication with the workers", "open-files", True),
        ("RuntimeError: received 0 items of ancdata", "open-files", True),
        ("CUDA Error: out of memory at /app/csrc/cumem_allocator.cpp:62", "wake-up-oom", False),
        ("RuntimeError: CUDA error: out of memory", "gpu-oom", False),
        (OTHER_SHAPE, "checkpoint-mismatch", False),
        (UNEVEN_PROMPTS, "prompt-too-long", False),
        ("sequence_length=600 is larger than max_length=512", "prompt-too-long", False),
        ("on startup is less than desired GPU memory utilization (0.6,", "gpu-memory-in-use", True),
        ("RuntimeError: No HIP GPUs are available", "no-gpu-visible", True),
        (f"clusterctl: error: {NO_GPUS}", "container-gpus", True),
        ("get docker info: Cannot connect to the Docker daemon at", "shim-no-docker", False),
        (
            "image pull interrupted: downloaded 5 bytes out of 9 (1B/s): context deadline exceeded",
            "image-pull-timeout",
            True,
        ),
        (f"{DAEMON}toomanyrequests: Rate exceeded", "image-pull-rate-limit", False),
        (f"{DAEMON}unexpected status: 429 Too Many Requests", "image-pull-rate-limit", False),
        (
            "error from registry: You have reached your pull rate limit",
            "image-pull-rate-limit",
            False,
        ),
        (f"{DAEMON}unauthorized: authentication required", "image-pull-unauthorized", False),
        ("E: Unable to locate package openssh-server", "image-without-sshd", False),
        ("Job log output exceeded the hourly quota of 1000 bytes", "dstack-log-quota", False),
        (FAR_NIC, "no-gpudirect", False),
        ("NET/IB : GPU Direct RDMA Disabled for HCA 3 'bnxt_re3'", "no-gpudirect", False),
        ("Duplicate GPU detected : rank 1 and rank 0 both on CUDA", "duplicate-gpu", False),
        (FAR_NIC + CHANNEL.format("a", "ROCM-IB/4"), "no-gpudirect", False),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_message_has_one_finding(message, category, retryable):
    assert [(each.category, each.retryable) for each in diagnose_text(message)] == [
        (category, retryable)
    ]


@pytest.mark.parametrize(
    "message",
    [
        # RCCL says this of every NIC that is far from a GPU, on healthy hosts too.
        FAR_NIC + CHANNEL.format("a", "IB/4/GDRDMA"),
        "NET/Socket : GPU Direct RDMA Disabled for HCA 0 'lo'",
        "429 Too Many Requests: you have reached your 'api' rate limit",
    ],
    ids=range(3),
)
def test_a_look_alike_has_none(message):
    assert diagnose_text(message) == []


def test_an_error_that_looks_like_another_is_not_taken_for_it():
    errors = {
        "401 Client Error: Unauthorized for url": "unknown",
        "OSError: [Errno 8] Exec format error: './score'": "unknown",
        "_pickle.UnpicklingError: unpickling stack underflow": "unknown",
        "RuntimeError: Sizes of tensors must match except in dimension 0": "tensor-shape",
        loading("pickle.load(from_parent)", "EOFError: Ran out of input"): "connection-lost",
    }
    assert {text: diagnose_text(text)[0].category for text in errors} == errors


@pytest.mark.parametrize(
    "text",
    [
        f"clusterctl: error: {NO_GPUS}",
        CHANNEL.format("gpu-1", "IB/4/GDRDMA") + CHANNEL.format("gpu-2", "IB/4"),
    ],
    ids=["no GPUs", "no GPUDirect"],
)
def test_the_host_at_fault_is_named(text):
    assert [each.host for each in diagnose_text(text)] == ["gpu-2"]


def loading(code, error):
    return f'  File "serialization.py", line 1, in load\n    {code}\n    {"^" * 40}\n{error}\n'


def test_a_checkpoint_that_cannot_be_loaded():
    """As torch and safetensors fail on files that were emptied, cut, zeroed or overwritten."""
    reader = "RuntimeError: PytorchStreamReader failed reading"
    messages = [
        f"{reader} zip archive: failed finding central directory",
        f"{reader} zip archive: not a ZIP archive",
        f"{reader} file data/1: invalid header or archive is corrupted",
        "KeyError: \"filename 'storages' not found\"",
        "_pickle.UnpicklingError: invalid load key, '\\xcd'.",
        "WeightsUnpickler error: \n\nUnsupported operand 0",
        "SafetensorError: Error while deserializing header: header too small",
        "AssertionError: metadata is None; global metadata read failed: pickle data was truncated",
        loading("magic_number = pickle_module.load(f, **pickle_load_args)", "EOFError: Ran out"),
        loading("metadata = pickle.load(metadata_file)", "EOFError: Ran out of input"),
        loading("torch._C.PyTorchFileReader(name_or_buffer))", "OSError: [Errno 22] Invalid"),
    ]
    for message in messages:
        found = [(each.category, each.retryable) for each in diagnose_text(message)]
        assert found == [("checkpoint-corrupt", True)], message


def test_a_read_error_is_no_corrupt_checkpoint():
    stale = loading("result = unpickler.load()", "OSError: [Errno 116] Stale file handle")
    # zipfile turns any read error into this one.
    for text in (stale, f"{stale}zipfile.BadZipFile: File is not a zip file"):
        assert [each.category for each in diagnose_text(text)] == ["storage-error"]


def test_faults_at_the_start_that_pass_are_retryable():
    cache = (
        "FileNotFoundError: [Errno 2] No such file or directory: '/root/.triton/cache/1f/a.ttir'"
    )
    messages = {
        cache: "compile-cache-race",
        "HfHubHTTPError: 429 Client Error: Too Many Requests for url": "hub-unavailable",
        "HfHubHTTPError: (Request ID: 1)\n\n429 Too Many Requests: you have": "hub-unavailable",
        "watchdog thread terminated with exception: HIP error: operation not permitted when "
        "stream is capturing": "graph-capture-race",
        "Exception: The current node timed out during startup. This could": "ray-start-timeout",
    }
    for message, category in messages.items():
        assert [(e.category, e.retryable) for e in diagnose_text(message)] == [(category, True)]
