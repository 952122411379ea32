# Broad kinds of exception, from the narrowest down. They are tried last. docs/diagnosis.md explains the format.

- category: missing-package
  rank: error
  phrases:
    - "ModuleNotFoundError: No module named 'transfer_queue'"
  cause: verl 0.9's default trainer needs TransferQueue, which `pip install verl` does not bring.
  fix: Install TransferQueue in the image.
  retryable: false

- category: remote-code
  rank: unknown
  last_error:
    - (No module named|module) .transformers_modules
  cause: >-
    A process could not import the model's own code. Ranks copied it into one cache at once, or a worker
    does not have that cache on its path.
  fix: Load the model once on each node beforehand, and add ~/.cache/huggingface/modules to PYTHONPATH.
  retryable: true

- category: binary-mismatch
  rank: error
  last_error:
    - 'undefined symbol|version `\w+_[\d.]+. not found|_OpNamespace. .\w+. object has no attribute'
    - 'operator \w+::\w+ does not exist|No such operator \w+::|size changed, may indicate binary|compiled using NumPy 1|numpy\.core\.multiarray failed'
    - 'No module named .(vllm\._\w*C|flash_attn_2_cuda)|Could not load any common_ops'
  cause: >-
    A compiled package was built for another release of torch, ROCm, NumPy or the C library than the
    image has.
  fix: >-
    Use an image whose packages were built together, and install nothing in it that replaces torch. Or
    rebuild that package against the installed torch, with pip's --no-build-isolation.
  retryable: false

- category: missing-library
  rank: error
  last_error:
    - cannot open shared object file
  cause: A shared library is not in the image, is of another release, or is not on the loader's path.
  fix: Install the release that the message names, or add its folder to LD_LIBRARY_PATH.
  retryable: false

- category: package-shadowed
  rank: error
  last_error:
    - cannot import name .* \(unknown location\)
  cause: >-
    Python found a plain folder with the package's name, such as its checkout, in place of the
    installed package.
  fix: Start from another working folder, or take that folder's parent off PYTHONPATH.
  retryable: false

- category: package-versions
  rank: error
  last_error:
    - 'cannot import name|No module named .\w+\.|module .[\w.]+. has no attribute|Could not import module'
    - 'There is no current event loop in thread .MainThread|did not match any variant of untagged enum'
    - 'is already used by a Transformers config|is required for a normal functioning|ResolutionImpossible'
    - '(?i)version .{0,30}not supported|(requires|please (install|upgrade)) .{0,40}(>=|version)|failed to be inspected'
  cause: &versions-cause Two packages do not fit each other. One uses a name or an argument that the other's release lacks.
  fix: &versions-fix >-
    Use the releases that the trainer or engine pins, best in its own image. The last frames name the
    two packages. If the code is your own, change it to fit.
  retryable: false

- category: missing-package
  rank: error
  last_error:
    - ModuleNotFoundError|No module named|PackageNotFoundError|^ImportError|No matching distribution found
  cause: A Python package is not installed where this process runs, or cannot be imported there.
  fix: >-
    Install it in the image that every node uses, in a release for that Python, or add its folder to
    PYTHONPATH.
  retryable: false

- category: reward-function
  rank: error
  last_error:
    - compute_score\w*\(\) (got an unexpected|missing \d)
  cause: The reward function does not take the arguments that the trainer gives.
  fix: verl calls it with data_source, solution_str, ground_truth and extra_info; add **kwargs for the rest.
  retryable: false

- category: reward-function
  rank: error
  last_error:
    - signal only works in main thread
  cause: Code that sets a timeout with a signal, as Math-Verify does, was called outside the main thread.
  fix: Turn that timeout off (Math-Verify's parsing_timeout=None), or score in a process of its own.
  retryable: false

- category: reward-function
  rank: unknown
  raised_in: in (\w*compute_score\w*|get_custom_reward_fn)\b|/reward_score/|/rm_hub/
  cause: The reward function failed on a sample, or does not take the arguments that the trainer gives.
  fix: >-
    Make it return a score for any response, an empty one too. verl calls it with data_source,
    solution_str, ground_truth and extra_info.
  retryable: true

- category: not-picklable
  rank: error
  last_error:
    - (?i)can(no|.)t pickle|\bPicklingError|Could not serialize|Can.t get (local object|attribute)
  cause: An object that is sent to another process cannot be pickled.
  fix: >-
    Define it at the top of a module that every worker can import, and make locks, files and clients
    inside the worker.
  retryable: false

# Data can cause these too, so they may not come again.
- category: package-versions
  rank: unknown
  last_error:
    - '[Uu]nexpected keyword argument|required (positional|keyword-only) argument|positional arguments? but \d+'
    - 'AttributeError: (type object )?.(?!NoneType|str|list|dict|int|float)[\w.]+. (object )?has no attribute'
    - 'incompatible function arguments|expected at most \d+ argument|got multiple values for'
  cause: *versions-cause
  fix: *versions-fix
  retryable: true

- category: tensor-device
  rank: unknown
  last_error:
    - Expected all tensors to be on the same device|Cannot copy out of meta tensor|cannot be accessed from Triton
    - No backend type associated with device type|mixed torch\.Tensor and DTensor|out of bounds for storage of size 0
  cause: Tensors that meet in one operation are on different devices, or one was never loaded or gathered.
  fix: >-
    Turn offloading off to see whether it is the cause, give no device_map in distributed training,
    and move the inputs to the model's GPU.
  retryable: true

- category: tensor-dtype
  rank: unknown
  last_error:
    - '(?i)(same|uniform) dtype|expected (scalar type|dtype)|not implemented for .(Half|BFloat16|Float8)|unsupported ScalarType'
    - 'Input type .* and (weight|bias) type|Attempting to unscale FP16'
  cause: Tensors that meet in one operation have different data types, or one that the operation lacks.
  fix: Load the model, its adapter and the rollout in one data type, usually bfloat16.
  retryable: true

- category: tensor-shape
  rank: unknown
  last_error:
    - 'size of (the )?tensor .*must match|Sizes of tensors must match|is invalid for input of size|shapes cannot be multiplied'
    - 'stack expects each tensor|shape mismatch|split_with_sizes expects|cannot reshape tensor|must be 2-D'
    - 'is not equal to batch size|same batch size|batch dimension mismatch|The shape of the mask|exceeds dimension size'
  cause: Tensors that meet in one operation have different shapes.
  fix: >-
    Compare the sizes in the message with the length limits, the batch and parallel sizes, and the
    model's config. If only some batches fail, look for an empty or overlong sample. If none of these
    fits, use the releases of transformers and the engine that the trainer pins.
  retryable: true

- category: graph-capture
  rank: unknown
  last_error:
    - 'Capture cuda graph failed|not permitted when stream is capturing|previous error during capture'
    - StreamCapture(Unsupported|Invalidated|Unjoined)|capturing stream has unjoined work
  cause: The rollout engine could not capture a GPU graph.
  fix: >-
    Capture none (verl: actor_rollout_ref.rollout.enforce_eager=True; SGLang: --disable-cuda-graph), or
    leave the engine more free memory.
  retryable: true

- category: kernel-launch
  rank: unknown
  last_error:
    - invalid configuration argument|too many resources requested for launch
  cause: A kernel was launched for a tensor that is empty or too large for it.
  fix: >-
    Use smaller micro-batches or shorter sequences, look for an empty batch, or use an image with a
    newer torch.
  retryable: true

- category: gpu-runtime-error
  rank: unknown
  last_error:
    - '(HIP|CUDA) [Ee]rror|AcceleratorError|hipError\w+|HSA_STATUS_ERROR'
  cause: The GPU runtime refused a call. The frames may be those of a later call.
  fix: >-
    Run it with --env AMD_SERIALIZE_KERNEL=3 (CUDA: CUDA_LAUNCH_BLOCKING=1) to find the call. Check with
    `clusterctl doctor` that the driver fits the image's ROCm, and that the image is built for this GPU.
  retryable: true

- category: permission-denied
  rank: error
  last_error:
    - Permission denied(?! \()|PermissionError|Read-only file system
  cause: The job may not read, write or run that path.
  fix: Give the job's user the right to it, or point the output or cache at a writable folder.
  retryable: false

- category: command-missing
  rank: error
  last_error:
    - ': command not found|sh: \d+: .*: not found|executable file not found'
  cause: The command is not in the image, or not on the PATH.
  fix: Install it in the image, or give its full path.
  retryable: false

# A shared folder can show a file late.
- category: file-missing
  rank: unknown
  last_error:
    - FileNotFoundError|No such file or directory
  cause: A file or a program is not at that path on the node that wanted it.
  fix: Give an absolute path that exists in the container of every node, or use a shared folder.
  retryable: true

- category: file-race
  rank: unknown
  last_error:
    - FileExistsError|Directory not empty|Device or resource busy|Text file busy
  cause: Several processes made or removed the same path at once, or an earlier job left it there.
  fix: Try again. If it stays, remove the path, and keep caches and temporary files off shared disks.
  retryable: true

- category: network
  rank: unknown
  last_error:
    - Name or service not known|Temporary failure in name resolution|Network is unreachable|Could not resolve host
    - CERTIFICATE_VERIFY_FAILED|ProxyError|Max retries exceeded|ConnectTimeout|ReadTimeout|No route to host
  cause: The node could not resolve or reach an address.
  fix: >-
    Check its DNS, firewall, certificates and proxy variables (http_proxy, no_proxy), or fetch the
    files beforehand.
  retryable: true

- category: unsupported-setting
  rank: unknown
  last_error:
    - '(?i)^NotImplementedError|not (currently |yet )?support|unsupported|only support|not compatible|incompatible'
  cause: This release does not support a setting, or a combination of them, for this model or GPU.
  fix: Turn off or change what the message names, or use an image with a release that supports it.
  retryable: true

- category: bad-setting
  rank: unknown
  last_error:
    - 'validation errors? for|^(Value|Assertion)Error: .*\b(must|should|requires?|[Pp]lease|Invalid|Unknown|greater than)\b'
    - ^yaml\.|ConfigurationError
  last_words:
    - '\[type=\w+, input_value=|\(type=\w+_error'
  cause: &setting-cause A check of the settings or the inputs failed. The message says which.
  fix: &setting-fix Change the value that the message or the last frame names, so that the check holds.
  retryable: true

- category: bad-setting
  rank: unknown
  last_error:
    - ^(Value|Assertion)Error
  raised_in: in (\w*validate\w*_(args|config)|_?verify_\w+|check_server_args|__post_init__)\b
  cause: *setting-cause
  fix: *setting-fix
  retryable: true

- category: timeout
  rank: unknown
  last_error:
    - '^[\w.]*Timeout(Error|Expired)|DEADLINE_EXCEEDED|Socket Timeout'
  cause: A call got no answer in time. The other side is slow, hung or dead.
  fix: The last frame names the call. Look at the other side's log, and raise the timeout if it was only slow.
  retryable: true

- category: interrupted
  rank: consequence
  points_to: earlier
  last_error:
    - '^KeyboardInterrupt|SignalException: Process \d+ got signal'
  last_words:
    - CANCELLED AT .* DUE TO
  cause: "The job was ended from outside: by a user, a closed terminal, or a scheduler's time limit."
  fix: Start it again where no terminal owns it, as `clusterctl submit` does, or with a longer time limit.
  retryable: true

- category: connection-lost
  rank: unknown
  points_to: earlier
  last_error:
    - '^(EOFError|BrokenPipeError|Connection(Reset|Refused)Error|[\w.]*CancelledError)|Failed to recv, got 0 bytes'
    - DistNetworkError
  cause: >-
    The process at the other end of a pipe or a connection has ended, and its own error is not in
    this log.
  fix: Look in the logs of the other processes and hosts, and in `dmesg` for the out-of-memory killer.
  retryable: true

- category: engine-died
  rank: unknown
  points_to: engine
  last_error:
    - 'See root cause above|stack trace (\(?above\)? )?for (the )?root cause'
    - 'Engine(Dead|Generate)Error|Engine process failed to start|Background loop has errored'
    - 'Server process terminated unexpectedly|scheduler (died during|is dead)|Received sigquit|SIGQUIT received'
  cause: A process of the rollout engine died, and its own error is not in this log.
  fix: >-
    Look in the log of the engine's host, or run it with --env RAY_DEDUP_LOGS=0. An engine that says
    nothing was killed: see `dmesg`, and lower its share of memory.
  retryable: true

# The last frame is in the library, and the exception is not one that it raises on purpose.
- category: library-error
  rank: unknown
  last_error:
    - '^(Attribute|Key|Index|Type|Name|UnboundLocal|Assertion|ZeroDivision)Error|^StopIteration'
  raised_in: 'File "[^"]*/(vllm|sglang|verl|slime|miles|megatron|ray|dstack|transformers|trl|veomni)/.*(\n(?!.*File ").*)*\Z'
  cause: >-
    A library's own code met a case that it does not handle. Most often this release lacks support for
    the model or a setting, or does not fit another package.
  fix: >-
    The last frame names the library and the feature. Use its newest release, with the packages that it
    pins, or turn that feature off.
  retryable: true
