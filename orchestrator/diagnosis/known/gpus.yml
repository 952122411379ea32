# GPU memory, visibility, drivers and faults. docs/diagnosis.md explains the format.

- category: wake-up-oom
  rank: error
  phrases:
    - "CUDA Error: out of memory*cumem_allocator"
  cause: vLLM could not take its share of GPU memory, most often on waking up beside a trainer that has grown.
  fix: >-
    Lower actor_rollout_ref.rollout.gpu_memory_utilization, or offload the trainer's weights and
    optimizer. `clusterctl submit --dry-run` shows what each GPU needs.
  retryable: false

- category: expandable-segments
  rank: error
  phrases:
    - "AssertionError: Expandable segments are not compatible with memory pool"
  last_error:
    - 'pidfd_(getfd|open):|(?i:expandable.segments.*(not supported|incompatible)|not support.*expandable.segments)'
  cause: >-
    PyTorch's expandable segments are on. They do not work with the rollout engine's memory pool, and
    sharing them between processes needs a right that containers lack.
  fix: Unset expandable_segments in PYTORCH_ALLOC_CONF, PYTORCH_HIP_ALLOC_CONF and PYTORCH_CUDA_ALLOC_CONF.
  retryable: false

- category: memory-saver-oom
  rank: error
  phrases:
    # Not its "cuMemCreate CUDA_ERROR_OUT_OF_MEMORY", after which torch frees its cache and goes on.
    - "[torch_memory_saver.cpp]*error result=2 file="
    - "[torch_memory_saver.cpp]*error: 2 (out of memory)"
  cause: torch_memory_saver could not get GPU memory, most often for SGLang as it wakes beside the trainer.
  fix: >-
    Lower the rollout's share of GPU memory (slime: --sglang-mem-fraction-static; verl:
    actor_rollout_ref.rollout.gpu_memory_utilization), or offload the trainer.
  retryable: false

- category: memory-saver
  rank: unknown
  phrases:
    - "[torch_memory_saver.cpp]*error result=#"
    - "[torch_memory_saver.cpp]*error: # ("
  last_error:
    - TorchMemorySaver|torch_memory_saver
  cause: >-
    torch_memory_saver, which frees GPU memory between rollout and training, is not loaded or does
    not fit this runtime.
  fix: >-
    Use the trainer's own image, keep its LD_PRELOAD, and leave expandable_segments off. Or give the
    rollout GPUs of its own, so that nothing is offloaded.
  retryable: true

- category: gpu-oom
  rank: error
  phrases:
    - HIP out of memory
    - CUDA out of memory
    - "HIP error: out of memory"
    - "CUDA error: out of memory"
    - hipErrorOutOfMemory
    - "aborting with error : HSA_STATUS_ERROR_OUT_OF_RESOURCES"
    - failure 'out of memory'
    - "Cuda failure # 'out of memory'"
    - "NCCL WARN Failed to CUDA calloc"
  last_error:
    - '(HIP|CU)BLAS_STATUS_ALLOC_FAILED|Triton Error \[(HIP|CUDA)\].*out of memory|torch\.(cuda\.)?OutOfMemoryError'
  cause: A GPU ran out of memory.
  fix: >-
    Lower the micro-batch size, the sequence length or the rollout's share of memory; or turn
    offloading on, or use more GPUs.
  retryable: false

- category: rollout-memory
  rank: error
  phrases:
    - Not enough memory*mem-fraction-static
    - No available memory for the cache blocks
    - larger than the available KV cache memory
    - larger than the maximum number of tokens that can be stored in KV cache
  last_error:
    - '(Prefill|Decode) out of memory'
  cause: >-
    The rollout engine's share of GPU memory does not fit beside the trainer, or cannot hold its KV
    cache.
  fix: >-
    Offload the trainer's weights, raise the rollout's tensor parallelism, or move
    gpu_memory_utilization (SGLang: mem-fraction-static) the way that the message says.
  retryable: false

- category: gpu-memory-in-use
  rank: error
  phrases:
    - is less than desired GPU memory utilization
    - "Error: The memory capacity is unbalanced"
    - "AssertionError: Error in memory profiling"
    - "AssertionError: Memory usage increased after sleeping"
  cause: >-
    Another process holds or changes the GPU memory that the rollout engine counts on: the trainer, or
    an engine that an earlier job left behind.
  fix: >-
    Fresh containers end a leftover engine: `clusterctl ray down`. If it happens in those too, lower
    actor_rollout_ref.rollout.gpu_memory_utilization or offload the trainer's weights.
  retryable: true

- category: gpu-memory-fault
  rank: error
  phrases:
    - Memory access fault by GPU
    - an illegal memory access was encountered
    - HSA_STATUS_ERROR_MEMORY_APERTURE_VIOLATION
    - HSA_STATUS_ERROR_MEMORY_FAULT
  cause: A GPU kernel touched memory that it does not own. "node-N" in the message is a GPU, not a host.
  fix: >-
    On many GPUs at once it is a kernel's bug, so try another image. In a rollout engine, also try
    without graphs (enforce_eager) or AITER, and with less of the memory. On the same GPU each time it
    is hardware: `submit --exclude HOST`.
  retryable: true

- category: graph-capture-race
  rank: error
  phrases:
    - watchdog thread terminated with exception*last recorded in a capturing stream
    - watchdog thread terminated with exception*not permitted when stream is capturing
  cause: RCCL's watchdog asked about an event while a graph was being captured, a race in ROCm up to 7.2.0.
  fix: >-
    Try again. If it stays, use an image with ROCm 7.2.1 or later, or capture no graphs:
    actor_rollout_ref.rollout.enforce_eager=True.
  retryable: true

- category: compile-cache-race
  rank: error
  phrases:
    - "No such file or directory:*triton/cache/"
    - "No such file or directory:*triton_cache/"
    - "No such file or directory:*/triton_cache_"
    - "No such file or directory:*/torchinductor_"
    - "Device or resource busy:*triton/cache/"
  cause: Several ranks compiled the same kernel into one cache folder at once.
  fix: Try again. If it stays, keep the cache off shared disks with --env TRITON_CACHE_DIR=/tmp/triton.
  retryable: true

- category: compile-cache-race
  rank: error
  last_error:
    - JSONDecodeError|UnpicklingError|EOFError|FileNotFoundError|FileExistsError|(Text file|resource) busy|file too short
  raised_in: triton/(runtime/(cache|jit|autotuner)|compiler/)|_inductor/[\w/]*(cache|autotun|heuristics)|torch_compile_cache
  cause: A rank read a file of the kernel cache while another was writing it, or the file was left damaged.
  fix: >-
    Try again. If it stays, delete the cache and keep it off shared disks (TRITON_CACHE_DIR), or give
    --env TORCHINDUCTOR_FORCE_DISABLE_CACHES=1.
  retryable: true

- category: visible-devices-conflict
  rank: error
  phrases:
    - don't set ROCR_VISIBLE_DEVICES
    - Please use the same HIP_VISIBLE_DEVICES or CUDA_VISIBLE_DEVICES
    - VISIBLE_DEVICES instead of ROCR_VISIBLE_DEVICES
    - Please use either HIP_VISIBLE_DEVICES or CUDA_VISIBLE_DEVICES
  last_error:
    - 'Attempting to start raylet with .*VISIBLE_DEVICES contains'
  cause: ROCR_, HIP_ and CUDA_VISIBLE_DEVICES are set in a way that Ray or the trainer refuses.
  fix: Unset ROCR_VISIBLE_DEVICES and CUDA_VISIBLE_DEVICES before `ray start`.
  retryable: false

- category: duplicate-gpu
  rank: error
  phrases:
    - Duplicate GPU detected
  cause: >-
    Two ranks chose the same GPU, most often because the visible-device variables disagree with the
    trainer.
  fix: >-
    Unset ROCR_, HIP_ and CUDA_VISIBLE_DEVICES before `ray start`, and start no more ranks on a host
    than it has GPUs.
  retryable: false

- category: invalid-device-ordinal
  rank: error
  phrases:
    - invalid device ordinal
  last_error:
    - Invalid device id|device >= 0 && device < num_gpus
  cause: >-
    A process asked for a GPU that it cannot see. Under Ray, it was shown one GPU and asked for another
    by its number on the host.
  fix: >-
    Set RAY_EXPERIMENTAL_NOSET_HIP_VISIBLE_DEVICES=1 before `ray start`. Without Ray, start no more
    ranks on a host than HIP_VISIBLE_DEVICES shows.
  retryable: false

- category: visible-devices-missing
  rank: error
  phrases:
    - "KeyError: 'CUDA_VISIBLE_DEVICES'"
    - "KeyError: 'HIP_VISIBLE_DEVICES'"
    - "KeyError: 'ROCR_VISIBLE_DEVICES'"
  cause: The rollout reads a *_VISIBLE_DEVICES variable that its Ray worker does not have.
  fix: Give the workers --env HIP_VISIBLE_DEVICES=0,1,2,3,4,5,6,7, or use an image made for ROCm.
  retryable: false

- category: cuda-only-dependency
  rank: error
  phrases:
    - "OSError: libcud*cannot open shared object file"
    - "ImportError: libcud*cannot open shared object file"
    - "OSError: libnvidia*cannot open shared object file"
    - "ImportError: libnv*cannot open shared object file"
    - Found no NVIDIA driver on your system
  last_error:
    - 'Torch not compiled with CUDA|NVMLError|CUDA_HOME|nvcc|nvidia-smi|libcu(da|blas|dnn|sparse|fft|solver|pti)\w*\.so|lib(nv[\w-]+|torch_cuda)\.so'
    - 'No module named ''(flashinfer|pynvml|cuda|cupy|deep_gemm|nvidia)\b'
  cause: A package in the image was built for CUDA or for the CPU, or needs NVIDIA's libraries or tools.
  fix: >-
    Install its ROCm build (on NVIDIA hosts, the CUDA release that it names), or turn off what needs
    it, such as SGLang's enable_memory_saver.
  retryable: false

- category: no-gpu-visible
  rank: error
  phrases:
    - No HIP GPUs are available
    - no ROCm-capable device is detected
    - Total available GPUs*is less than total desired GPUs
    - "torch sees only # of the"
    - "Could not initialize Tensile host: No devices found"
  last_error:
    - 'No CUDA GPUs are available|Failed to infer device type|no GPUs found|No accelerator .* available|AmdSmi\w*Exception'
  cause: The job sees fewer GPUs than it needs.
  fix: >-
    A container can start without its GPUs, so try fresh ones: `clusterctl ray down`. If it happens
    in those too, see `clusterctl doctor`, and check that the image's torch is a ROCm build.
  retryable: true

- category: gpu-driver
  rank: error
  phrases:
    - Unable to open /dev/kfd
    - adding custom device "/dev/kfd"
    - ROCk module is NOT loaded
    # rocminfo, when the runtime does not start.
    - Call returned HSA_STATUS_ERROR_OUT_OF_RESOURCES
    - "amdgpu: Fatal error during GPU init"
    - could not select device driver
    - "nvidia-container-cli: initialization error"
  last_error:
    - (?i)driver version is insufficient|driver on your system is too old|driver not (initialized|loaded)
    - 'busy or unavailable|system not yet initialized|Error 80[34]: |(HIP|CUDA) driver initialization failed'
  cause: The GPU driver is not loaded or is too old, or this user or container may not open its devices.
  fix: >-
    Run `clusterctl doctor`. The host needs a loaded driver that fits the image's ROCm, a container
    needs /dev/kfd and /dev/dri, and a user needs the groups render and video.
  # Fresh containers, or other hosts, may have their GPUs.
  retryable: true

- category: container-gpus
  rank: error
  phrases:
    - "this container has # of the # GPUs that dstack counted"
  cause: >-
    dstack started a container without its GPUs. The last container still held them, or dstack's
    shim started before the GPU driver.
  fix: >-
    Try again. If it stays, wait until `sudo docker ps` on that host shows no dstack container, then
    run `sudo systemctl restart dstack-shim` there.
  retryable: true

- category: gpu-hang
  rank: error
  phrases:
    - HW Exception by GPU
    - GPU reset begin!
  cause: A GPU hung or was reset.
  fix: >-
    Read that host's `dmesg`. On the same GPU each time it is hardware: `submit --exclude HOST`.
    Otherwise update the amdgpu driver and firmware, or try another image.
  retryable: true

- category: gpu-hardware
  rank: error
  phrases:
    - uncorrectable ECC error encountered
    - uncorrectable hardware error(
  cause: A GPU had a hardware error that it could not correct.
  fix: Leave the host out with `submit --exclude HOST`, and send its `dmesg` to the provider.
  retryable: true

- category: gpu-kernel-fault
  rank: unknown
  phrases:
    - "HSA_STATUS_ERROR_EXCEPTION: An HSAIL operation"
    - HSA_STATUS_ERROR_ILLEGAL_INSTRUCTION
    - "error: device-side assert triggered"
    - "error: unspecified launch failure"
  cause: >-
    A GPU kernel stopped on a failed check or an exception. Most often an index is out of range, such
    as a token id beyond the vocabulary, or a probability is NaN.
  fix: >-
    Run it with --env AMD_SERIALIZE_KERNEL=3 (CUDA: CUDA_LAUNCH_BLOCKING=1) to find the call, and check
    the tokenizer, the lengths and the loss. If they are sound, it is a kernel's bug: try another image.
  retryable: true

- category: no-kernels-for-gpu
  rank: error
  phrases:
    - "error: invalid device function"
    - "error: no kernel image is available for execution"
    - "hipErrorNoBinaryForGpu: Unable to find code object"
    - "rocBLAS error: Cannot read*TensileLibrary"
    - "Cannot find Symbol with name:"
  last_error:
    - 'invalid device function|no kernel image is available|device kernel image is invalid'
    - 'TensileLibrary|invalid kernel file|shared object initialization failed|unsupported toolchain|hipErrorNoBinaryForGpu'
    - '(?i)(unknown|unsupported) GPU arch|GPU archs of .* is invalid|unsupported (target|architecture):? .?gfx'
  cause: The image, or a package in it, has no kernels for this GPU's architecture.
  fix: >-
    Use an image built for the gfx name that `rocminfo` shows, or rebuild the package with that name in
    PYTORCH_ROCM_ARCH. Unset HSA_OVERRIDE_GFX_VERSION on Instinct GPUs.
  retryable: false

- category: gpu-fork
  rank: error
  last_error:
    - Cannot re-initialize CUDA in forked subprocess|before the current process has finished its bootstrapping
  cause: A child process was forked after the GPU was opened, or was spawned from a script with no main guard.
  fix: >-
    Start children with "spawn" (--env VLLM_WORKER_MULTIPROC_METHOD=spawn), and put the script's work
    under `if __name__ == "__main__"`.
  retryable: false
