# The trainers' settings, checkpoints and numerics. docs/diagnosis.md explains the format.

- category: bad-override
  rank: error
  phrases:
    - Could not override '
    - Could not append to config
    - Cannot find primary config '
    - OverrideParseException
    - LexerNoViableAltException
    - Config.__init__() got an unexpected keyword argument
    - in this image refuses the command
    - "error: unrecognized arguments:"
    - "error: argument --"
    - has no chat template; use
  last_error:
    - 'omegaconf\.errors\.|hydra\.errors\.|Config(Attribute|Key)Error|is not in struct|Missing mandatory value'
    - 'Please set at least one of|You have set both|not used by the HfArgumentParser'
  cause: >-
    The trainer in this image does not have that setting, needs one that is not given, or cannot use
    its value.
  fix: Correct it for the image's release. With verl, a "+" in front only moves the failure to later.
  retryable: false

- category: bad-override
  rank: error
  phrases:
    - hf_validate_args failed
  cause: Megatron's flags for the model disagree with the model's config.json.
  fix: >-
    Correct the flag that the message names, and convert the weights again. A recipe without
    `model_flags` derives them from config.json.
  retryable: false

- category: bad-batch-size
  rank: error
  phrases:
    - "train_batch_size (#) must be divisible by"
    - "train_batch_size (#) must be >="
    - mini_batch_size*should be divisible by
    - "only support equal chunk"
    - "only support equal split"
    - "is not divisible by infer_world_size"
    - must be divisible by tensor parallel size
  last_error:
    - '(?i)(not|be) (evenly )?divisible by|must (evenly )?divide|mini_batch_size .*should be larger than 0'
  cause: A batch size or a degree of parallelism does not divide among the GPUs.
  fix: >-
    Run `clusterctl submit --dry-run` with the same overrides, which names sizes that fit. The
    parallel sizes must divide the GPUs and the model's heads and layers.
  retryable: false

- category: prompt-too-long
  rank: error
  phrases:
    - "sequence_length=# is larger than max_length="
    - "Prompt length (#) exceeds the model's maximum context length"
    - "Prompt length (#) leaves no room to generate"
    # verl's agent loop pads prompts without cutting them, and then cannot stack them.
    - "torch.cat([input.prompt_ids for input in inputs]*Sizes of tensors must match"
  cause: A prompt is longer than data.max_prompt_length.
  fix: Leave such rows out with data.filter_overlong_prompts=True, or raise data.max_prompt_length.
  retryable: false

- category: bad-rollout-engine
  rank: error
  phrases:
    - "AssertionError: Rollout*with mode*not found"
    - Unknown rollout mode
  cause: The trainer has no rollout engine of that name.
  fix: Use actor_rollout_ref.rollout.name=vllm or sglang.
  retryable: false

- category: checkpoint-shard-missing
  rank: error
  phrases:
    - "No such file or directory:*_world_size_#_rank_#.pt"
  cause: A rank cannot find its shard. The number of GPUs has changed, or the shard is on another host's disk.
  fix: Resume on the same number of GPUs, and on the same hosts unless they share the checkpoint folder.
  retryable: false

- category: storage-error
  rank: error
  phrases: &storage-errors
    - "[Errno 116] Stale file handle"
    - "[Errno 5] Input/output error"
  cause: A disk or a shared folder failed to read or write. The files themselves may be whole.
  fix: Try again. If it stays, look at the mount and at `dmesg` on that host.
  retryable: true

- category: checkpoint-mismatch
  rank: error
  phrases:
    - size mismatch for*copying a param with shape
  last_error:
    - 'Error\(s\) in loading state_dict|Missing key in checkpoint state_dict|Global shape mismatch|Size mismatch between saved'
    - 'There is no module or parameter named|weights were not initialized from checkpoint|Attempted to load weight'
    - 'loaded state dict (contains|has)|KeyError: ''[\w.]+\.(weight|bias|weight_scale\w*|qweight)'''
  cause: The weights that were loaded have other names or shapes than the model expects.
  fix: >-
    Give the model and the model settings that the checkpoint was made with. Merge a sharded or LoRA
    checkpoint first, and use releases of the trainer and the engine that both know this model.
  retryable: false

# A pickle or a stream can also break between two processes, so general errors count only below
# a line of torch's loaders.
- category: checkpoint-mismatch
  rank: unknown
  last_error:
    - ^(Assertion|Key|Runtime)Error
  raised_in: in (\w*weight_loader\w*|load_weights)\b
  cause: The engine could not load a weight, whose name or shape is not what its model expects.
  fix: >-
    Use an engine release that supports this model and its quantization, check that config.json belongs
    to these weights, and try a smaller tensor parallelism.
  retryable: true

- category: weights-only-load
  rank: error
  last_error:
    - Weights only load failed|Unsupported global|upgrade torch to at least
  cause: Since release 2.6, torch.load refuses a file that holds more than tensors.
  fix: >-
    Use a trainer release that fits this torch, or safetensors files. For a checkpoint that you trust,
    give --env TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1.
  retryable: false

- category: checkpoint-corrupt
  rank: error
  phrases:
    - PytorchStreamReader failed reading*failed finding central directory
    - PytorchStreamReader failed reading*not a ZIP archive
    - PytorchStreamReader failed reading*invalid header or archive is corrupted
    # An archive of a few kilobytes that was cut.
    - torch._C.PyTorchFileReader(name_or_buffer)*[Errno 22]
    # torch takes a file that starts with zeros for an empty tar archive.
    - filename 'storages' not found
    - with files saved in the legacy .tar format
    - magic_number = pickle_module.load(f*EOFError
    - result = unpickler.load()*UnicodeDecodeError
    - result = unpickler.load()*UnpicklingError
    - _weights_only_unpickler.py*raise EOFError
    - _weights_only_unpickler.py*UnicodeDecodeError
    - "WeightsUnpickler error: Unsupported operand"
    - "UnpicklingError: invalid load key"
    - metadata = pickle.load(metadata_file)*EOFError
    - metadata = pickle.load(metadata_file)*UnpicklingError
    - "metadata read failed: invalid load key"
    - "metadata read failed: pickle data was truncated"
    - "metadata read failed: Ran out of input"
    - "metadata read failed: unpickling stack underflow"
    - "metadata read failed: could not find MARK"
    - "metadata read failed: Memo value not found"
    - "metadata read failed: LONG pickle has negative byte count"
    - "metadata read failed: 'utf-8' codec can't decode"
    - 'metadata read failed: No module named*\x00'
    - Error while deserializing header
    - "BadZipFile: File is not a zip file"
    - "BadZipFile: Bad CRC-32"
    - "BadZipFile: Bad magic number"
  # Some readers report a failed read as bad content.
  unless: *storage-errors
  cause: &corrupt-cause A checkpoint or a model file is damaged, so its content cannot be loaded.
  fix: &corrupt-fix >-
    Continue from an earlier checkpoint. If the file is the model's own, delete it and fetch it again.
  retryable: true

# Damaged bytes fail in many ways. Only the reader's own frame counts, since a whole file can fail
# in the code of a class that it holds.
- category: checkpoint-corrupt
  rank: error
  last_error:
    - 'UnpicklingError|^(EOF|UnicodeDecode|Index|Key)Error|^struct\.error|Unknown endianness|\[Errno 22\]'
    - 'No module named .*\\x00'
  raised_in: 'torch/(serialization|_weights_only_unpickler|distributed/checkpoint/\w+)\.py", line \d+, in (_legacy_load|_load|load|pop_mark|read_metadata|seek)\b.*(\n(?!.*File ").*)*\Z'
  cause: *corrupt-cause
  fix: *corrupt-fix
  retryable: true

- category: disk-full
  rank: error
  phrases:
    - "[Errno 28] No space left on device"
    - Disk quota exceeded
    - PytorchStreamWriter failed writing file
    - "No space left on device (os error 28)"
  last_error:
    - '(?i)no space left on device|OutOfDiskError|Not enough disk space|unexpected pos \d+ vs \d+'
  cause: A disk is full.
  fix: Free space on that host, or keep fewer checkpoints. `clusterctl doctor` shows what is free.
  retryable: false

- category: non-finite
  rank: unknown
  phrases:
    - "Unexpected result*found NaN in local"
    - "Unexpected result*found Inf in local"
    - "probability tensor contains either `inf`, `nan`"
  last_error:
    - '(?i)\b(nan|non-finite)\b.{0,40}\b(loss|grad|logits)|\b(loss|grad\w*|logits)\b.{0,60}\b(nan|non-finite)\b'
    - loss scale already at minimum|returned nan values
  last_words:
    - 'grad_norm is not finite'
  cause: The loss, the gradients or the logits are NaN or infinite.
  fix: >-
    Resume from an earlier checkpoint with a lower learning rate, in bfloat16. At the first step, check
    the converted weights and look for empty responses. Megatron skips such steps with
    --no-check-for-nan-in-loss-and-grad.
  # A rollout is sampled afresh, and a faulty GPU gives NaN too.
  retryable: true

- category: unknown-data-source
  rank: error
  phrases:
    - "NotImplementedError: Reward function is not implemented for"
  cause: verl has no reward for this value of the data's data_source column.
  fix: Use a data_source that verl knows, such as openai/gsm8k, or give a reward function of your own.
  retryable: false

- category: tracker-login
  rank: unknown
  last_error:
    - 'wandb\.(sdk\.)?errors|No API key configured|api_key not configured|swanlab\.error'
  cause: The experiment tracker has no valid key, or cannot be reached from the node.
  fix: Export WANDB_API_KEY, give --env WANDB_MODE=offline, or log to the console only.
  retryable: true

- category: megatron-setup
  rank: error
  last_error:
    - CUDA_DEVICE_MAX_CONNECTIONS|gradient_accumulation_fusion set to True|apply_rope_fusion is not available
  cause: A Megatron option needs a variable that is not set, or a fused kernel that the image lacks.
  fix: >-
    Give --env CUDA_DEVICE_MAX_CONNECTIONS=1, or turn off the fusion that the message names, as with
    --no-gradient-accumulation-fusion. The trainer's own image has Apex and Transformer Engine.
  retryable: false

- category: resume-settings
  rank: error
  last_error:
    - 'OptimizerParamScheduler: class input value|\(TP, PP\) mismatch after resume'
  cause: The schedule or the parallel sizes differ from those that the checkpoint was saved with.
  fix: Resume with the same settings, or give Megatron --override-opt-param-scheduler or --no-load-optim.
  retryable: false

- category: autograd
  rank: error
  last_error:
    - does not require grad and does not have a grad_fn|Expected to have finished reduction in the prior iteration
    - Expected to mark a variable ready only once|modified by an inplace operation|CheckpointError
  cause: >-
    The backward pass does not fit the forward pass: parameters are frozen, unused or changed in place,
    often with gradient checkpointing or LoRA.
  fix: >-
    Check which parameters train. Use gradient checkpointing with use_reentrant=False or turn it off,
    and give DDP find_unused_parameters=True where some are unused.
  retryable: false

- category: launcher-variables
  rank: error
  last_error:
    - 'environment variable (RANK|WORLD_SIZE|MASTER_ADDR|MASTER_PORT) expected|Default process group has not been initialized'
    - 'KeyError: .(LOCAL_RANK|RANK|WORLD_SIZE|MASTER_ADDR).$'
  cause: The script expects a launcher to set its rank and start the process group, and none did.
  fix: Start it with torchrun.
  retryable: false
