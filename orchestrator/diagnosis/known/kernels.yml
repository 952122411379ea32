# Kernel libraries and compilers. docs/diagnosis.md explains the format.

- category: jit-lock
  rank: consequence
  last_words:
    - waiting for baton release at
  cause: >-
    The log ends with processes waiting for AITER's build lock. If no compiler is running, the lock is
    stale: a build that was killed left it.
  fix: Remove the lock file that the message names, and start again.
  retryable: true

# Ranks that build in one folder at once can fail too.
- category: kernel-build
  rank: unknown
  last_error:
    - 'Error building extension|ninja: build stopped|CMake Error|subprocess-exited-with-error|Ninja is required|Ninja build failed|\[aiter\] build .* failed'
    - 'Failed to find C compiler|InvalidCxxCompiler|CppCompileError|Python\.h: No such file'
    - 'CalledProcessError: Command .{0,80}\b(gcc|g\+\+|cc|c\+\+|clang|hipcc|ninja|cmake)\b'
    - 'No module named .aiter\.jit\.module|Failed (building wheel|to build)'
  cause: A kernel or an extension did not compile. The compiler's own message is above this line.
  fix: >-
    Use an image that has it built, or add the compiler, Python's headers and the ROCm development
    files that fit its torch. Delete the half-built cache. verl can do without one with
    actor_rollout_ref.actor.use_torch_compile=False.
  retryable: true

- category: kernel-shared-memory
  rank: error
  last_error:
    - 'out of resource: ?\w* (shared memory|registers|threads)'
  cause: A Triton kernel's block sizes need more shared memory than this GPU has.
  fix: >-
    Lower the kernel's block sizes or num_stages, choose another backend for it, or use an image
    tuned for this GPU.
  retryable: false

- category: aiter-kernel
  rank: unknown
  last_error:
    - does not support this GEMM problem|This GEMM is not supported|invalid argument for (batch_prefill|fmha)
  cause: &aiter-cause AITER failed, most often because it has no kernel for this shape, data type or GPU.
  fix: &aiter-fix >-
    Turn it off with --env VLLM_ROCM_USE_AITER=0 or --env SGLANG_USE_AITER=0, change the tensor
    parallelism, or use a newer image, whose AITER fits its engine.
  retryable: true

- category: aiter-kernel
  rank: unknown
  raised_in: /aiter/
  cause: *aiter-cause
  fix: *aiter-fix
  retryable: true

- category: blas-error
  rank: unknown
  last_error:
    - (HIP|CU|ROC)BLAS_STATUS_|rocblas_status_|hipBLASLt on an? unsupported|rocBLAS error|(?i:(hip|cu)blas(lt)? error)
  cause: The matrix library has no kernel for this shape, data type or GPU, or no memory left to run it.
  fix: >-
    Try the other library with --env TORCH_BLAS_PREFER_HIPBLASLT=0, leave more GPU memory free, or use
    an image with another release of torch and ROCm.
  retryable: true

- category: miopen-error
  rank: unknown
  last_error:
    - miopenStatus|MIOpen Error
  cause: MIOpen could not open its kernel database, or could not compile a kernel.
  fix: >-
    Point MIOPEN_USER_DB_PATH and MIOPEN_CUSTOM_CACHE_DIR at an empty, writable folder on each host's
    own disk. For a compile error, install the C++ headers or use AMD's image.
  retryable: true

- category: attention-backend
  rank: error
  last_error:
    - 'No dot product attention (backend|support)|No valid attention backend|No available kernel\. Aborting'
    - 'Flash ?Attention.{0,60}(only support|cannot be used|not support|does not support)'
    - 'No operator found for `memory_efficient_attention|Head size \d+ is not supported|Unsupported head size|does not support headdim'
    - '(?i)(invalid|unsupported) attention backend|does not support Flash ?Attention'
  cause: No attention kernel in the image fits this model, data type and GPU.
  fix: >-
    Use bfloat16 and an image with flash-attn built for this GPU, or choose another attention backend.
    With Megatron, NVTE_DEBUG=1 NVTE_DEBUG_LEVEL=2 says why each one was ruled out.
  retryable: false

- category: custom-all-reduce
  rank: unknown
  raised_in: custom_all_reduce|quick_all_reduce
  cause: The rollout engine's own all-reduce could not share memory between the GPUs.
  fix: Turn it off with the engine's disable_custom_all_reduce, so that RCCL does the work.
  retryable: true

- category: compile-error
  rank: unknown
  last_error:
    - 'torch\._(dynamo|inductor)\.exc\.|CompilationError|PassManager::run failed|LLVM ERROR|Triton Error \['
  cause: torch.compile or Triton could not compile or load a kernel.
  fix: >-
    Run without it (--env TORCHDYNAMO_DISABLE=1; for vLLM, enforce_eager), clear its cache, or use an
    image whose Triton fits its torch and this GPU.
  retryable: true
