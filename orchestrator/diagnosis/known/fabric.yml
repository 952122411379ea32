# RCCL, RDMA and the connections between ranks. docs/diagnosis.md explains the format.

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
  cause: >-
    The RDMA provider library in the container does not fit the host's kernel driver, which hides
    the NICs.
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
    - Transport retry count exceeded on
  cause: "An RDMA peer stopped answering: a link dropped, the peer died, or the two share no fabric."
  fix: Run `clusterctl rccl-check --deep` to find the host and the rail.
  retryable: true

# Every queue pair of a connection reports a flush once one has failed.
- category: rdma-completion
  rank: consequence
  phrases:
    - Got completion from peer*vendor err
    - Got completion from peer*vendor_err
  cause: >-
    The NIC failed an RDMA transfer. Status 4 or 10 means memory that it may not reach; 5 follows
    another failure.
  fix: >-
    Run `clusterctl doctor` for ACS, the IOMMU and peer memory, and `clusterctl rccl-check --deep` for
    the rail. If --env NCCL_NET_GDR_LEVEL=0 helps, GPUDirect is at fault.
  retryable: true

- category: bootstrap-connect
  rank: lost-contact
  phrases:
    - NCCL WARN Connect to*failed
    - "NCCL WARN Net : Connect to*failed"
    - socketStartConnect*failed
    - socketStartConnect*exceeded error retry count
    - socketPollConnect*exceeded error retry count
    - "Connect: exceeded retries (#)"
    - "Connect: exceeded timeouts (#)"
    - Gloo connectFullMesh failed
    - client socket has timed out after
    - client socket has failed to connect to any network address
    - "Timed out after # seconds waiting for clients"
    - Timed out initializing process group in store based barrier
  last_error:
    - 'Rendezvous(Timeout|Connection)Error|DistNetworkError.*(connect|timed out)'
  cause: A rank could not open a TCP connection to a peer, which is down, firewalled or on another network.
  fix: >-
    Check that the host with the address in the message is up, that its ranks started, and that no
    firewall is between. Elsewhere than under clusterctl, check MASTER_ADDR and that NCCL_SOCKET_IFNAME
    and GLOO_SOCKET_IFNAME name the hosts' shared network. `submit --exclude HOST` leaves a host out.
  retryable: true

- category: port-in-use
  rank: error
  phrases:
    - server socket has failed to listen on any local network address
    - ports_binding_failed
    - (Ports binding failed)
  last_error:
    - '(?i)address already in use|EADDRINUSE|port:? \d+ is (already in use|not available)'
  cause: A port that the job listens on was taken.
  fix: Try again; if it stays taken, end what an earlier job left on that host, or choose another port.
  retryable: true

- category: bad-socket-ifname
  rank: error
  phrases:
    - no socket interface found
    - "NET/Socket : no interface found"
    - "Unable to find address for:"
    - ss1.ss_family == ss2.ss_family
  cause: NCCL_SOCKET_IFNAME or GLOO_SOCKET_IFNAME names an interface that this host lacks or cannot use.
  fix: >-
    Leave both to clusterctl, which finds each host's own, or name the interface of the hosts'
    shared network.
  retryable: false

- category: shm-too-small
  rank: error
  phrases:
    - failed to extend /dev/shm
    - NCCL WARN Call to posix_fallocate failed
    - Error while creating shared memory segment
    - Error while attaching to shared memory segment
    - caused by insufficient shared memory
    - "unable to write to file </torch_"
    - "is killed by signal: Bus error"
  last_error:
    - 'object store size .* exceeds /dev/shm size'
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
    - "via NET/IB-CAST/#"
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
    - "via NET/IB/#(#) comm"
    - "via NET/IB/#/Shared comm"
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
    - "wait timeout after #ms, keys:"
    - via c10d key-value store by key
    - time limit for job execution has been reached
  cause: A rank never joined a collective. It hung or died, or the ranks ran different collectives.
  fix: >-
    Run `clusterctl rccl-check` to rule the hosts out. If it happens again at the same step,
    --env TORCH_NCCL_DESYNC_DEBUG=1 names the missing rank. If that rank is only slow, as in a long
    rollout or save, raise the timeout (verl: actor_rollout_ref.nccl_timeout).
  retryable: true

- category: peer-lost
  rank: consequence
  phrases:
    - Connection closed by peer [
    - Read error [*Connection reset by peer
    - remote process exited or there was a network error
    - Connection closed by remote peer
    - NCCL communicator was aborted on rank
  cause: Another rank went away, and its own error is not in this log.
  fix: Look at that host's log and `dmesg`, then run `clusterctl doctor`.
  retryable: true

- category: rccl-gpu-error
  rank: consequence
  phrases:
    - "NCCL error in:*unhandled cuda error"
    - "RuntimeError: NCCL error:*unhandled cuda error"
    - NCCL WARN Cuda failure '
    - "NCCL WARN Cuda failure # '"
    - "[FATAL ERROR]: HIP failure:"
  cause: >-
    A GPU call inside RCCL failed. Most often the GPU has no memory left for RCCL's buffers, or the
    GPUs cannot map each other's memory.
  fix: >-
    Run it again with --env NCCL_DEBUG=INFO, which names the call, and leave more GPU memory free.
    If --env NCCL_P2P_DISABLE=1 helps, check the driver, IOMMU and ACS with `clusterctl doctor`.
  retryable: true

- category: rccl-error
  rank: consequence
  phrases:
    - Test NCCL failure
    - "NCCL error in:"
    - "RuntimeError: NCCL error:"
  last_error:
    - ^nccl[A-Z]\w+Error|DistBackendError
  cause: RCCL failed, and this log does not have the warning that says why.
  fix: >-
    Run it again with --env NCCL_DEBUG=INFO. A "system error" is most often the wrong network interface
    or NIC, or a small /dev/shm; `clusterctl doctor` and `clusterctl rccl-check` test those.
  retryable: true

- category: scratch-reclaim
  rank: error
  phrases:
    - "[FATAL ERROR]: HSA_NO_SCRATCH_RECLAIM=1 must be set"
  last_error:
    - HSA_NO_SCRATCH_RECLAIM=1 must be set
  cause: With this runtime and GPU firmware, RCCL refuses to start unless HSA_NO_SCRATCH_RECLAIM is 1.
  fix: Give --env HSA_NO_SCRATCH_RECLAIM=1.
  retryable: false

- category: collective-mismatch
  rank: unknown
  phrases:
    - Detected mismatch between collectives on ranks
    - "NCCL WARN Message truncated : received"
  cause: The ranks ran different collectives, or the same one with different sizes.
  fix: >-
    Give every rank the same image, settings and number of batches, and look for code that only some
    ranks run.
  retryable: true
