# What `clusterctl diagnose` knows: an entry for each kind of failure. A category is reported once.
#
# phrases  Any one of them is enough. Letter case, spaces and line breaks do not count. `#` stands
#          for a number and `*` for up to 160 characters; a phrase starts with plain text.
#          Where several match from the same plain start, the first in this file wins.
# unless   Phrases that void the entry, wherever they are in the log.
# rank     error          a root cause
#          lost-contact   a root cause, unless an error explains why the peer went silent
#          fallback       the job goes on, far slower
#          consequence    what the other ranks say after one has failed
#          warning        worth fixing, and not why a job fails
#          Two later training steps void a message of any rank but fallback and warning.

# ---- The fabric
- category: socket-fallback
  rank: fallback
  phrases:
    - via NET/Socket
    - "Could not find any local path from gpu # to net"
  cause: RCCL has no usable RDMA path, so traffic between the hosts goes over TCP, many times slower.
  fix: >-
    Run `clusterctl doctor`. The container needs the host's RDMA provider library, and neither
    NCCL_NET=Socket nor NCCL_IB_DISABLE=1.
  retryable: false

- category: verbs-abi-mismatch
  rank: fallback
  phrases:
    - "does not support the kernel ABI of #"
    - libibverbs*no userspace device-specific driver found
  cause: The RDMA provider library in the container does not fit the host's kernel driver, which hides the NICs.
  fix: >-
    Install the NIC vendor's library for that driver on the host, where clusterctl finds and
    preloads it; `clusterctl doctor` shows which one a job gets.
  retryable: false

- category: provider-does-not-load
  rank: error
  phrases:
    - "does not load in this image"
  cause: The host's RDMA provider library was built for another libibverbs than the image has.
  fix: Use an image with the same libibverbs release as the host, with --image.
  retryable: false

- category: wrong-gid-index
  rank: error
  phrases:
    - ibv_modify_qp failed*No data available
    - ibv_modify_qp failed*local GID N/A
    - ibv_modify_qp failed*Invalid argument
  cause: NCCL_IB_GID_INDEX names a slot that is empty or of the wrong type on this NIC.
  fix: Leave NCCL_IB_GID_INDEX to clusterctl, or use the one that `clusterctl doctor` shows.
  retryable: false

- category: rdma-unreachable
  rank: error
  phrases:
    - ibv_modify_qp failed*Connection timed out
    - ibv_modify_qp failed*is unreachable
    - ibv_modify_qp failed*No route to host
  cause: RCCL paired two NICs that have no path between them.
  fix: >-
    Run `clusterctl doctor`, which tries each rail. NCCL_IB_HCA must list back-end NICs only, and
    rails that are not routed to each other need NCCL_CROSS_NIC=0.
  retryable: false

- category: retry-exceeded
  rank: lost-contact
  phrases:
    - Got completion from peer*error 12
    - Got completion from peer*status=12
    - Got completion with error 12
    - IBV_WC_RETRY_EXC_ERR
    - transport retry counter exceeded
  cause: "An RDMA peer stopped answering: a link dropped, the peer died, or the two share no fabric."
  fix: Run `clusterctl rccl-check --deep` to find the host and the rail.
  retryable: true

- category: bootstrap-connect
  rank: lost-contact
  phrases:
    - NCCL WARN Connect to*failed
    - socketStartConnect*failed
    - socketPollConnect*exceeded error retry count
    - Gloo connectFullMesh failed
    - client socket has timed out after
    - client socket has failed to connect to any network address
  cause: A rank could not open a TCP connection to a peer, which is down, firewalled or on another network.
  fix: Check the host that has the address in the message; `submit --exclude HOST` leaves it out.
  retryable: true

- category: port-in-use
  rank: error
  phrases:
    - server socket has failed to listen on any local network address
  cause: The port that the ranks meet at was taken.
  fix: Try again; if it stays taken, end what an earlier job left on that host.
  retryable: true

- category: bad-socket-ifname
  rank: error
  phrases:
    - no socket interface found
    - "NET/Socket : no interface found"
    - "Unable to find address for:"
  cause: NCCL_SOCKET_IFNAME or GLOO_SOCKET_IFNAME names an interface that this host does not have.
  fix: Leave both to clusterctl, which finds each host's own.
  retryable: false

- category: shm-too-small
  rank: error
  phrases:
    - failed to extend /dev/shm
    - Error while creating shared memory segment
    - Error while attaching to shared memory segment
    - caused by insufficient shared memory
  cause: /dev/shm is too small or full.
  fix: >-
    clusterctl's containers use the host's /dev/shm. See `df -h /dev/shm` there, and free it or
    enlarge it with `sudo mount -o remount,size=50% /dev/shm`. In a task of your own, raise `shm_size`.
  retryable: false

- category: memlock-limit
  rank: error
  phrases:
    - ibv_create_qp failed
    - ibv_create_cq failed
    - ibv_reg_mr failed with error Cannot allocate memory
    - ibv_reg_mr_iova2 failed with error Cannot allocate memory
    - "RLIMIT_MEMLOCK is # bytes"
  cause: The NIC could not pin memory, most often because the locked-memory limit is too low.
  fix: Make `ulimit -l` unlimited in the container. dstack does so when the host has /dev/infiniband.
  retryable: false

- category: gpu-memory-registration
  rank: error
  phrases:
    - ibv_reg_mr failed with error Invalid argument
    - ibv_reg_mr failed with error Bad address
    - ibv_reg_mr_iova2 failed with error Invalid argument
    - ibv_reg_mr_iova2 failed with error Bad address
    - ibv_reg_dmabuf_mr failed
    - UCX ERROR failed to insert region
    - UCX ERROR failed to register address
  cause: The NIC could not register GPU memory for GPUDirect.
  fix: >-
    Fix peer memory on the host (`clusterctl doctor`), and turn a UCX plugin off with
    --env NCCL_NET_PLUGIN=none. Until then --env NCCL_NET_GDR_LEVEL=0 works, more slowly.
  retryable: false

- &no-gpudirect
  category: no-gpudirect
  rank: warning
  phrases:
    - GDRDMA not enabled
    - GPU Direct RDMA Disabled for GPU
    - "NET/IB : GPU Direct RDMA Disabled for HCA"
    - symbol_get of non-GPLONLY symbol ib_register_peer_memory_client
  # RCCL prints these even where its channels then use GPUDirect.
  unless:
    - /GDRDMA
  cause: GPUDirect is off, so RDMA traffic is copied through host memory.
  fix: >-
    Run `clusterctl rccl-check`, which gives RCCL's reason for each host. A "distance" calls for the
    provider's NCCL_TOPO_FILE. Otherwise rebuild amdgpu with DKMS after the NIC's driver and reboot,
    or, with RCCL 2.27 or later, give --env NCCL_DMABUF_ENABLE=1.
  retryable: false

# A channel without GPUDirect counts whatever the other hosts' channels use.
- <<: *no-gpudirect
  phrases:
    - "via NET/IB/# comm"
    - "via NET/ROCM-IB/# comm"
  unless: []

- category: rccl-topology
  rank: error
  phrases:
    - Failed to find reverse path from
  cause: RCCL could not make sense of the PCIe and xGMI layout, as happens with virtual GPUs.
  fix: Use an image with ROCm 6.3 or later, and give the job all of the host's GPUs.
  retryable: false

- category: ipc-handle
  rank: error
  phrases:
    - hipIpcGetMemHandle failed
    - hipIpcOpenMemHandle failed
    - "hipIpcGetMemHandle: invalid argument"
  cause: The GPUs cannot share memory, because the runtime's IPC mode does not fit the amdgpu driver.
  fix: Install amdgpu-dkms on the host. With the kernel's own driver, try --env HSA_ENABLE_IPC_MODE_LEGACY=0.
  retryable: false

- category: pcie-atomics
  rank: error
  phrases:
    - PCIe atomics not enabled
    - PCI rejects atomics
  cause: A GPU kernel needs PCIe atomics, which this slot or virtual machine does not pass on.
  fix: Turn PCIe atomics on in the BIOS or the hypervisor, or build the kernel with -mprintf-kind=buffered.
  retryable: false

- category: host-tuning-warning
  rank: warning
  phrases:
    - NUMA auto balancing enabled
    - Missing "iommu=pt" from kernel command line
  cause: NUMA balancing is on or iommu=pt is missing, which makes RCCL uneven or lets it hang.
  fix: Run `clusterctl doctor`, which gives the commands for each host.
  retryable: false

- category: mpi-slots
  rank: error
  phrases:
    - not enough slots available in the system
    - than the ppr for this topology can support
  cause: mpirun was asked for more ranks than its host list has slots.
  fix: Give each host slots=N in the host list, or ask for fewer ranks.
  retryable: false

- category: collective-timeout
  rank: consequence
  phrases:
    - Watchdog caught collective operation timeout
    - watchdog got stuck for
    - "Timed out waiting #ms for recv operation"
    - "Timed out waiting #ms for send operation"
    - failed to pass monitoredBarrier in
    - time limit for job execution has been reached
  cause: A rank never joined a collective. It hung or died, or the ranks ran different collectives.
  fix: >-
    Run `clusterctl rccl-check` to rule the hosts out. If it happens again at the same step,
    --env TORCH_NCCL_DESYNC_DEBUG=1 names the missing rank.
  retryable: true

- category: peer-lost
  rank: consequence
  phrases:
    - Connection closed by peer [
    - Read error [*Connection reset by peer
    - remote process exited or there was a network error
    - Connection closed by remote peer
  cause: Another rank went away, and its own error is not in this log.
  fix: Look at that host's log and `dmesg`, then run `clusterctl doctor`.
  retryable: true

- category: rccl-error
  rank: consequence
  phrases:
    - Test NCCL failure
    - "NCCL error in:"
  cause: RCCL failed, and this log does not have the warning that says why.
  fix: Run it again with --env NCCL_DEBUG=INFO.
  retryable: true

# ---- The GPUs
- category: wake-up-oom
  rank: error
  phrases:
    - "CUDA Error: out of memory*cumem_allocator"
  cause: vLLM could not take its share of GPU memory, most often on waking up beside a trainer that has grown.
  fix: >-
    Lower actor_rollout_ref.rollout.gpu_memory_utilization, or offload the trainer's weights and
    optimizer. `clusterctl submit --dry-run` shows what each GPU needs.
  retryable: false

- category: gpu-oom
  rank: error
  phrases:
    - HIP out of memory
    - CUDA out of memory
    - "HIP error: out of memory"
    - "CUDA error: out of memory"
    - hipErrorOutOfMemory
    - HSA_STATUS_ERROR_OUT_OF_RESOURCES
    - failure 'out of memory'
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
  cause: The rollout engine's share of GPU memory does not fit beside the trainer, or cannot hold its KV cache.
  fix: >-
    Offload the trainer's weights, raise the rollout's tensor parallelism, or move
    gpu_memory_utilization (SGLang: mem-fraction-static) the way that the message says.
  retryable: false

- category: gpu-memory-in-use
  rank: error
  phrases:
    - is less than desired GPU memory utilization
  cause: vLLM found its share of GPU memory taken, by the trainer or by an engine that an earlier job left behind.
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
  cause: A GPU kernel touched memory that it does not own. "node-N" in the message is a GPU, not a host.
  fix: >-
    On many GPUs at once it is a kernel's bug, so try another image. On the same GPU each time it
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
    - "No such file or directory:*/torchinductor_"
    - "Device or resource busy:*triton/cache/"
    - "Device or resource busy:*triton_cache/"
  cause: Several ranks compiled the same kernel into one cache folder at once.
  fix: Try again. If it stays, keep the cache off shared disks with --env TRITON_CACHE_DIR=/tmp/triton.
  retryable: true

- category: visible-devices-conflict
  rank: error
  phrases:
    - don't set ROCR_VISIBLE_DEVICES
    - Please use the same HIP_VISIBLE_DEVICES or CUDA_VISIBLE_DEVICES
    - VISIBLE_DEVICES instead of ROCR_VISIBLE_DEVICES
  cause: More than one of ROCR_, HIP_ and CUDA_VISIBLE_DEVICES is set.
  fix: Unset ROCR_VISIBLE_DEVICES and CUDA_VISIBLE_DEVICES before `ray start`.
  retryable: false

- category: duplicate-gpu
  rank: error
  phrases:
    - Duplicate GPU detected
  cause: Two ranks chose the same GPU, most often because the visible-device variables disagree with the trainer.
  fix: >-
    Unset ROCR_, HIP_ and CUDA_VISIBLE_DEVICES before `ray start`, and start no more ranks on a host
    than it has GPUs.
  retryable: false

- category: invalid-device-ordinal
  rank: error
  phrases:
    - invalid device ordinal
  cause: Ray showed the worker one GPU, and the worker asked for another by its number on the host.
  fix: Set RAY_EXPERIMENTAL_NOSET_HIP_VISIBLE_DEVICES=1 before `ray start`.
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
  cause: A package in the image was built for CUDA.
  fix: Install its ROCm build, or turn off what needs it, such as SGLang's enable_memory_saver.
  retryable: false

- category: no-gpu-visible
  rank: error
  phrases:
    - No HIP GPUs are available
    - no ROCm-capable device is detected
    - Total available GPUs*is less than total desired GPUs
    - "torch sees only # of the"
  cause: The job sees fewer GPUs than it needs.
  fix: >-
    A container can start without its GPUs, so try fresh ones: `clusterctl ray down`. If it happens
    in those too, see `clusterctl doctor`, and check that the image's torch is a ROCm build.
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

# ---- Ray
- category: ray-version-mismatch
  rank: error
  phrases:
    - "Version mismatch: The cluster was started with"
  cause: The nodes have different releases of Ray or Python.
  fix: Use one image on every node, by a tag that does not move or by its digest.
  retryable: false

- category: ray-auth
  rank: error
  phrases:
    - Token authentication is enabled but no authentication token
    - Token authentication is enabled on this client, but it has no token
    - "Unauthorized: Missing authentication token"
    - "Forbidden: Invalid authentication token"
  cause: Ray wants its token, and got none or a wrong one.
  fix: Give every node and client the same RAY_AUTH_TOKEN; `clusterctl ray shell` sets it.
  retryable: false

- category: ray-duplicate-job
  rank: error
  phrases:
    - Job with submission_id*already exists
  cause: The Ray cluster has had a job with this id.
  fix: Choose another id or --name.
  retryable: false

- category: ray-start-timeout
  rank: error
  phrases:
    - The current node timed out during startup
    - "Timed out after # seconds while waiting for node to startup"
    - Timed out waiting for node info for node_id
    - Timed out waiting for file*_port_
  cause: "`ray start` gave up waiting for Ray's own processes, most often on a busy host."
  fix: Try again. If it stays, look at the head's load and at the logs in /tmp/ray in its container.
  retryable: true

- category: host-oom
  rank: error
  phrases:
    - killed due to the node running low on memory
    - "Out of memory: Killed process"
    - "DefaultCPUAllocator: can't allocate memory"
  cause: A host ran out of RAM.
  fix: >-
    After many steps it is a leak, which a restart clears: `clusterctl resume`. In the first steps,
    offload less to the CPU, or use fewer data loader workers or more hosts.
  # Only the supervisor knows whether the attempt made progress, and so whether to try again.
  retryable: false

- category: open-files
  rank: error
  phrases:
    - Too many open files
    - "RuntimeError: received 0 items of ancdata"
  cause: A process reached its limit on open files. Ray needs several for each CPU, and so does each data loader worker.
  fix: >-
    clusterctl gives a job its container's hard limit, `ulimit -Hn`; raise that with "default-ulimits"
    in /etc/docker/daemon.json. Elsewhere, run `ulimit -n $(ulimit -Hn)` before `ray start`.
  # Late in a run it is a leak, which a restart clears.
  retryable: true

- category: node-lost
  rank: lost-contact
  phrases:
    - has been marked dead because the detector has missed too many heartbeats
    - The actor died because its node has died
    - The actor is dead because its node has died
    - Failed to connect to GCS within
    - instance_unreachable
    - (instance unreachable)
  cause: A host, or Ray on it, stopped answering.
  fix: Run `clusterctl doctor`; `submit --exclude HOST` leaves a bad host out.
  retryable: true

- category: worker-died
  rank: consequence
  phrases:
    - The actor died unexpectedly before finishing this task
    - The worker died unexpectedly while executing this task
    - A worker died or was killed while executing a task
    - Worker proc*died unexpectedly
    - elastic.multiprocessing.errors.ChildFailedError
    - Job entrypoint command failed with exit code -9
    - Job entrypoint command failed with exit code 137
  cause: A process was killed or crashed without leaving an error of its own.
  fix: Look in that host's `dmesg` for the kernel's out-of-memory killer or a GPU reset.
  retryable: true

# ---- The trainer
- category: bad-override
  rank: error
  phrases:
    - Could not override '
    - Could not append to config
    - OverrideParseException
    - LexerNoViableAltException
    - Config.__init__() got an unexpected keyword argument
    - in this image refuses the command
    - "error: unrecognized arguments:"
    - "error: argument --"
    - hf_validate_args failed
    - has no chat template; use
  cause: The trainer in this image does not have that setting, or cannot use its value.
  fix: Correct it for the image's release. With verl, a "+" in front only moves the failure to later.
  retryable: false

- category: bad-batch-size
  rank: error
  phrases:
    - "train_batch_size (#) must be divisible by"
    - "train_batch_size (#) must be >="
    - mini_batch_size*should be divisible by
    - "only support equal chunk"
    - "is not divisible by infer_world_size"
    - must be divisible by tensor parallel size
  cause: A batch size or a degree of parallelism does not divide among the GPUs.
  fix: Run `clusterctl submit --dry-run` with the same overrides, which names sizes that fit.
  retryable: false

- category: prompt-too-long
  rank: error
  phrases:
    - "sequence_length=# is larger than max_length="
    - "Prompt length (#) exceeds the model's maximum context length"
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
  cause: The weights that were loaded belong to a model of another shape.
  fix: Give the model that the checkpoint was trained from.
  retryable: false

# A pickle or a stream can also break between two processes, so general errors count only below
# a line of torch's loaders.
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
    - Error while deserializing header
    - "BadZipFile: File is not a zip file"
    - "BadZipFile: Bad CRC-32"
  # Some readers report a failed read as bad content.
  unless: *storage-errors
  cause: A checkpoint or a model file is damaged, so its content cannot be loaded.
  fix: Continue from an earlier checkpoint. If the file is the model's own, delete it and fetch it again.
  retryable: true

- category: data-missing
  rank: error
  phrases:
    - "FileNotFoundError:*.parquet"
  cause: A data file is not on the node that reads it. The trainer's driver can land on any node.
  fix: Give the data with --data, which puts it on every node.
  retryable: false

- category: model-access
  rank: error
  phrases:
    - Cannot access gated repo
    - is not a local folder and is not a valid model identifier
    - Repository Not Found for url
    - Repo id must be in the form
    - Repo id must use alphanumeric chars
  cause: The model or data set does not exist under that name, or needs a token.
  fix: Check --model and --data, accept the licence on the hub, and export HF_TOKEN.
  retryable: false

- category: hub-unavailable
  rank: error
  phrases:
    - HfHubHTTPError*Too Many Requests
    - HfHubHTTPError*Server Error
    - We couldn't connect to*to load the files
    - An error happened while trying to locate the file*on the Hub
  cause: The Hugging Face hub did not answer, or limited the rate of requests.
  fix: Try again later. Export HF_TOKEN for a higher limit, or give --model and --data as paths.
  retryable: true

- category: missing-package
  rank: error
  phrases:
    - "ModuleNotFoundError: No module named 'transfer_queue'"
  cause: verl 0.9's default trainer needs TransferQueue, which `pip install verl` does not bring.
  fix: Install TransferQueue in the image.
  retryable: false

- category: disk-full
  rank: error
  phrases:
    - "[Errno 28] No space left on device"
    - Disk quota exceeded
    - PytorchStreamWriter failed writing file
  cause: A disk is full.
  fix: Free space on that host, or keep fewer checkpoints. `clusterctl doctor` shows what is free.
  retryable: false

# ---- dstack
- category: dstack-no-offers
  rank: error
  phrases:
    - No matching fleet found
    - No matching instance offers available
    - failed_to_start_due_to_no_capacity
  cause: dstack found no free hosts that fit the task.
  fix: "The fleet needs `placement: cluster` and enough idle hosts; see `clusterctl fleet status`."
  retryable: false

- category: dstack-bad-name
  rank: error
  phrases:
    - Resource name should match regex
  cause: dstack does not allow that name.
  fix: Use 2 to 41 lower-case letters, digits and dashes, with a letter first.
  retryable: false

- category: dstack-ssh-key
  rank: error
  phrases:
    - No ssh key specified for host
    - User SSH key doesn't match
  cause: The dstack server lacks a host's SSH key, or this machine has a stale copy of the user's.
  fix: Apply the fleet with `clusterctl fleet up`; remove a stale key from ~/.dstack/ssh.
  retryable: false

- category: image-pull
  rank: error
  phrases:
    - Error pulling configuration for image
    - pull access denied for
    - "manifest for*not found: manifest unknown"
  cause: The image does not exist under that name, or its registry cannot be reached.
  fix: Check the name. An image built on the hosts needs a tag other than `latest`.
  retryable: false

- category: image-pull-timeout
  rank: error
  phrases:
    - image pull interrupted*context deadline exceeded
  cause: The pull ran out of time. dstack allows 20 minutes, unpacking included.
  fix: Try again, or run `sudo docker pull IMAGE` on the hosts first. dstack pulls the tag `latest` every time.
  retryable: true

- category: image-pull-rate-limit
  rank: error
  phrases:
    - Error response from daemon*toomanyrequests
    - You have reached your*pull rate limit
  cause: The registry's rate limit on pulls is used up. Hosts behind one public address share it.
  fix: Run `sudo docker login` on each host, or use a mirror of the image.
  retryable: false

- category: image-pull-unauthorized
  rank: error
  phrases:
    - Error response from daemon*unauthorized
    - Error response from daemon*no basic auth credentials
  cause: The registry wants a login for this image.
  fix: Run `sudo docker login REGISTRY` on each host. A task for plain dstack needs `registry_auth`.
  retryable: false

- category: image-without-sshd
  rank: error
  phrases:
    - Unable to locate package openssh-server
    - Package 'openssh-server' has no installation candidate
  cause: The image has no sshd, which dstack needs, and the container cannot reach a package mirror to install one.
  fix: Add openssh-server to the image, or let the hosts reach its distribution's mirror.
  retryable: false

- category: shim-no-docker
  rank: error
  phrases:
    - cannot get Docker info
    - "get docker info:"
    - Cannot connect to the Docker daemon
  cause: Docker is not running on the host, so dstack cannot start containers there.
  fix: On that host, run `sudo systemctl enable --now docker`, then `sudo systemctl restart dstack-shim`.
  retryable: false

- category: dstack-secret-missing
  rank: error
  phrases:
    - Secrets interpolation error
  cause: The task names a dstack secret that is not set.
  fix: Set it with `dstack secret set`, or export it and give --secret NAME.
  retryable: false

- category: dstack-log-quota
  rank: error
  phrases:
    - log_quota_exceeded
    - log quota exceeded
    - Job log output exceeded the hourly quota
  cause: The job printed more than dstack keeps in an hour, so dstack ended it.
  fix: Use NCCL_DEBUG=WARN for training.
  retryable: false

- category: dstack-sentry
  rank: error
  phrases:
    - module 'sentry_sdk' has no attribute 'start_transaction'
  cause: With sentry-sdk 3 the dstack server answers but does no work, so fleets stay pending.
  fix: "In the server's environment: pip install 'sentry-sdk<3'"
  retryable: false
