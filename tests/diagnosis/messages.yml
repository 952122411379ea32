# Each program's own message under the category that it should get (model-labelled), as
# [source, message] or [source, message, the frame that raised it]. The tests write the rest of the
# log. Paths, addresses and numbers are made up, and long messages are cut short.
#
# A source is a report (owner/repository#number), a source file, or the program whose standard wording
# it is. The files are those of vLLM 0.20.2, SGLang 1.0.1, verl 0.9.1, Ray 2.61, torch 2.13,
# transformers 5.9, Megatron Core 0.21 and dstack 0.22, and of the main branches of the others.

# ---- The fabric
socket-fallback:
  - [rccl/src/transport/net.cc, "NCCL INFO Channel 00/0 : 8[0] -> 0[0] [receive] via NET/Socket/0"]
  - [nccl/src/graph/topo.cc, "NCCL WARN Could not find any local path from gpu 2 to net."]
verbs-abi-mismatch:
  - [libibverbs, "libibverbs: Warning: Driver ionic does not support the kernel ABI of 4 (supports 1 to 1) for device /sys/class/infiniband/ionic_0"]
  - [NVIDIA/caffe#590, "libibverbs: Warning: no userspace device-specific driver found for /sys/class/infiniband_verbs/uverbs0"]
provider-does-not-load:
  - [orchestrator/node/provider_trial.py, "no RDMA device opens, and the host's /usr/local/lib/libbnxt_re.so does not load in this image"]
wrong-gid-index:
  - [rccl/src/misc/ibvwrap.cc, "NCCL WARN Call to ibv_modify_qp failed with error No data available errno 61"]
  - [rccl/src/misc/ibvwrap.cc, "NCCL WARN Call to ibv_modify_qp failed with error Invalid argument errno 22"]
  - [nccl/src/misc/ibvwrap.cc, "NCCL WARN Call to ibv_modify_qp failed with 61 No data available, on dev ionic_0:0, curr state INIT, next state RTR, local GID index 3, local GID N/A, remote GID ::ffff:10.0.0.2"]
rdma-unreachable:
  - [rccl/src/misc/ibvwrap.cc, "NCCL WARN Call to ibv_modify_qp failed with error Connection timed out errno 110"]
  - [rccl/src/misc/ibvwrap.cc, "NCCL WARN Call to ibv_modify_qp failed with error Network is unreachable errno 101"]
  - [rccl/src/misc/ibvwrap.cc, "NCCL WARN Call to ibv_modify_qp failed with error No route to host errno 113"]
  - [RCCL, "ibv_modify_qp failed with 110 Connection timed out, on dev ionic_0:0, curr state INIT, next state RTR, local GID index 1, local GID N/A, remote GID ::ffff:10.0.0.2"]
retry-exceeded:
  - [rccl/src/transport/net_ib.cc, "NCCL WARN NET/IB : Got completion from peer 10.0.0.2<4100> with status=12 opcode=0 len=0 vendor err 129 (Recv)"]
  - [NCCL, "NCCL WARN NET/IB : Got completion from peer 10.0.0.2<4100> with error 12, opcode 0, len 0, vendor err 129 (Recv)"]
  - [NCCL, "NCCL WARN NET/IB : Got completion with error 12, opcode 1, len 0, vendor err 129"]
  - [NCCL, "NCCL WARN NET/IB: Got completion from peer 10.0.0.2<4100> with status=IBV_WC_RETRY_EXC_ERR(12) opcode=IBV_WC_RECV_RDMA_WITH_IMM(129) reqSize=16 vendor_err=129 req_type=Recv hca mlx5_0"]
  - [openucx/ucx#2322, "rc_verbs_iface.c:63   FATAL: send completion with error: transport retry counter exceeded"]
  - [kvcache-ai/Mooncake#1450, "Worker: Process failed for slice (opcode: 1, source_addr: 0x7f00, length: 65536, dest_addr: 0x7e00, local_nic: mlx5_7, peer_nic: 10.0.0.2:4100@mlx5_4, dest_rkey: 2359, retry_cnt: 0): transport retry counter exceeded"]
  - [openucx/ucx#6669, "ib_mlx5_log.c:143  Transport retry count exceeded on mlx5_0:1/IB (synd 0x15 vend 0x81 hw_synd 0/0)"]
rdma-completion:
  - [rccl/src/transport/net_ib.cc, "NCCL WARN NET/IB : Got completion from peer 10.0.0.2<4100> with status=4 opcode=0 len=0 vendor err 81 (Send)"]
  - [nccl/src/transport/net_ib/p2p.cc, "NCCL WARN NET/IB: Got completion from peer 10.0.0.2<4100> with status=IBV_WC_LOC_PROT_ERR(4) opcode=IBV_WC_SEND(0) vendor_err=81  hca mlx5_0"]
bootstrap-connect:
  - [NCCL, "NCCL WARN socketStartConnect: Connect to 10.0.0.2<4100> failed : Software caused connection abort"]
  - [NCCL, "NCCL WARN socketStartConnect: connect to 10.0.0.2<4100> returned No route to host, exceeded error retry count (35)"]
  - [torch/distributed/distributed_c10d.py, "torch.distributed.DistStoreError: Timed out initializing process group in store based barrier on rank 3"]
  - [torch/lib/libtorch_cpu.so, "torch.distributed.DistNetworkError: The client socket has timed out after 600000ms while trying to connect to (10.0.0.1, 29500)."]
  - [torch/lib/libtorch_cpu.so, "torch.distributed.DistStoreError: Timed out after 601 seconds waiting for clients. 8/16 clients joined."]
  - [torch/lib/libtorch_cpu.so, "RuntimeError: Gloo connectFullMesh failed with [pair.cc:144] no error"]
  - [torch/distributed/elastic/rendezvous/c10d_rendezvous_backend.py, "torch.distributed.elastic.rendezvous.api.RendezvousConnectionError: The connection to the C10d store has failed. See inner exception for details."]
  - [NCCL, "include/socket.h:403 NCCL WARN Connect to 10.0.0.2<4100> failed : Connection refused"]
  - [nccl/src/misc/socket.cc, "NCCL WARN Net : Connect to 10.0.0.2<4100> failed : Connection refused"]
  - [nccl/src/misc/socket.cc, "NCCL WARN socketPollConnect: connect to 10.0.0.2<4100> returned Connection refused, exceeded error retry count after 35 attempts"]
  - [nccl/src/misc/socket.cc, "NCCL WARN socketStartConnect: exceeded retries (20000)"]
  - [nccl/src/misc/socket.cc, "NCCL WARN socketPollConnect: exceeded timeouts (3)"]
  - [torch/lib/libtorch_cpu.so, "The client socket has failed to connect to any network address of (10.0.0.1, 29500)."]
port-in-use:
  - [torch/lib/libtorch_cpu.so, "torch.distributed.DistNetworkError: The server socket has failed to listen on any local network address. port: 29500, useIpv6: false, code: -98, name: EADDRINUSE, message: address already in use"]
  - [Python, "OSError: [Errno 98] Address already in use"]
  - [dstack/_internal/server/services/jobs/__init__.py, "Job status changed PROVISIONING -> TERMINATING. Termination reason: PORTS_BINDING_FAILED"]
  - [dstack/_internal/cli/services/configurators/run.py, "Error (Ports binding failed)"]
bad-socket-ifname:
  - [rccl/src/bootstrap.cc, "NCCL WARN Bootstrap : no socket interface found"]
  - [rccl/src/transport/net_socket.cc, "NCCL WARN NET/Socket : no interface found"]
  - [torch/lib/libtorch_cpu.so, "RuntimeError: [enforce fail at device.cc:84] ifa != nullptr. Unable to find address for: eth9"]
  - [pytorch/pytorch#135355, "RuntimeError: [enforce fail at device.cc:276] ss1.ss_family == ss2.ss_family. 2 vs 10"]
shm-too-small:
  - [rccl/src/misc/shmutils.cc, "NCCL WARN Error while creating shared memory segment /dev/shm/nccl-a1b2c3 (size 9637888)"]
  - [rccl/src/misc/shmutils.cc, "NCCL WARN Error while attaching to shared memory segment /dev/shm/nccl-a1b2c3 (size 9637888)"]
  - [torch/lib/libtorch_python.so, "ERROR: Unexpected bus error encountered in worker. This might be caused by insufficient shared memory (shm)."]
  - [torch/lib/libtorch_cpu.so, "RuntimeError: unable to write to file </torch_18_1_0>: No space left on device (28)"]
  - [liqunhit/NeuralClassifier#3, "RuntimeError: DataLoader worker (pid 131) is killed by signal: Bus error"]
  - [ray/_private/services.py, "ValueError: The configured object store size (200.0 GB) exceeds /dev/shm size (0.06 GB). This will harm performance."]
  - [pytorch/ci-infra#490, "NCCL WARN Error: failed to extend /dev/shm/nccl-a1b2c3 to 9637892 bytes, error: No space left on device (28)"]
  - [NVIDIA/nccl#290, "include/shm.h:28 NCCL WARN Call to posix_fallocate failed : No space left on device"]
memlock-limit:
  - [rccl/src/misc/ibvwrap.cc, "NCCL WARN Call to ibv_create_qp failed with error Cannot allocate memory"]
  - [rccl/src/misc/ibvwrap.cc, "NCCL WARN Call to ibv_create_cq failed with error Cannot allocate memory"]
  - [rccl/src/misc/ibvwrap.cc, "NCCL WARN Call to ibv_reg_mr failed with error Cannot allocate memory"]
  - [rccl/src/misc/ibvwrap.cc, "NCCL WARN Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory"]
gpu-memory-registration:
  - [rccl/src/misc/ibvwrap.cc, "NCCL WARN Call to ibv_reg_mr failed with error Bad address"]
  - [rccl/src/misc/ibvwrap.cc, "NCCL WARN Call to ibv_reg_mr failed with error Invalid argument"]
  - [rccl/src/misc/ibvwrap.cc, "NCCL WARN Call to ibv_reg_mr_iova2 failed with error Bad address"]
  - [rccl/src/misc/ibvwrap.cc, "NCCL WARN Call to ibv_reg_dmabuf_mr failed with error Invalid argument"]
  - [NCCL, "NCCL WARN Call to ibv_reg_mr_iova2 failed with error Invalid argument"]
  - [ROCm/rccl#1261, "rcache.c:985  UCX  ERROR failed to insert region 0x7f00 [0x0..0x0]: Invalid parameter"]
  - [AMReX-Codes/amrex#3692, "ucp_mm.c:62   UCX  ERROR failed to register address 0x7f00 (rocm) length 6528 on md[4]=mlx5_0: Input/output error (md supports: host|rocm)"]
no-gpudirect:
  - [rccl/src/graph/paths.cc, "NCCL INFO GPU Direct RDMA Disabled for GPU 5000 / HCA 3 (distance 7 > 5)"]
  - [rccl/src/transport/net.cc, "NCCL INFO Channel 04/0 : 12[4] -> 4[4] [receive] via NET/IB/4 comm 0x3a nRanks 16"]
  - [rccl/src/transport/net_ib.cc, "NCCL INFO GDRDMA not enabled. Could not find memory_peers directory or peer_memory symbol"]
  - [NCCL, "NCCL INFO NET/IB : GPU Direct RDMA Disabled for HCA 0 'mlx5_0'"]
  - [Linux, "failing symbol_get of non-GPLONLY symbol ib_register_peer_memory_client."]
  - [RCCL, "Channel 00/0 : 1[1] -> 0[1] [receive] via NET/IB-CAST/1"]
  - [rccl/src/transport/net.cc, "NCCL INFO Channel 04/0 : 4[4] -> 12[4] [send] via NET/IB/4(5) comm 0x3a nRanks 16"]
  - [rccl/src/transport/net.cc, "NCCL INFO Channel 04/0 : 4[4] -> 12[4] [send] via NET/IB/4/Shared comm 0x3a nRanks 16"]
  - [rccl/src/transport/net.cc, "NCCL INFO Channel 04/0 : 12[4] -> 4[4] [receive] via NET/ROCM-IB/4 comm 0x3a nRanks 16"]
rccl-topology:
  - [rccl/src/graph/paths.cc, "NCCL WARN Failed to find reverse path from remNode 0/3000 nlinks 2 to node 0/5000"]
ipc-handle:
  - [ROCm/rccl-tests#120, "NCCL WARN hipIpcGetMemHandle failed : invalid argument"]
  - [Mooncake, "E hip_transport.cpp:70 HipTransport: hipIpcOpenMemHandle failed (Error code: 17 - invalid device pointer)"]
pcie-atomics:
  - [clr/rocclr/device/rocm/rocvirtual.cpp, ":1:rocvirtual.cpp :2945: 748 us: Pcie atomics not enabled, hostcall not supported"]
  - [ROCm/legacy-rocm-build#1214, "kfd kfd: amdgpu: skipped device 1002:67df, PCI rejects atomics"]
host-tuning-warning:
  - [rccl/src/init.cc, "NCCL WARN NUMA auto balancing enabled which can lead to variability in the RCCL performance!"]
  - [rccl/src/init.cc, 'NCCL WARN Missing "iommu=pt" from kernel command line which can lead to system instablity or hang!']
mpi-slots:
  - [Open MPI, "There are not enough slots available in the system to satisfy the 16 slots that were requested by the application:"]
  - [Open MPI, "Your job has requested more processes than the ppr for this topology can support:"]
collective-timeout:
  - [pytorch/pytorch#82091, "RuntimeError: [2] is setting up NCCL communicator and retreiving ncclUniqueId from [0] via c10d key-value store by key '0', but store->get('0') got error: Socket Timeout"]
  - [torch, "ProcessGroupNCCL's watchdog got stuck for 480 seconds without making progress in monitoring enqueued collectives."]
  - [huggingface/accelerate#157, "what():  [Rank 0] Watchdog caught collective operation timeout: WorkNCCL(OpType=ALLREDUCE, Timeout(ms)=1800000)"]
  - [sgl-project/sglang#5883, "RuntimeError: [unbound_buffer.cc:133] Timed out waiting 1800000ms for send operation to complete"]
  - [torch/lib/libtorch_cpu.so, "RuntimeError: [unbound_buffer.cc:81] Timed out waiting 1800000ms for recv operation to complete"]
  - [torch/lib/libtorch_cpu.so, "RuntimeError: Rank 1 failed to pass monitoredBarrier in 2000 ms"]
  - [torch/lib/libtorch_cpu.so, "torch.distributed.DistStoreError: wait timeout after 600000ms, keys: /default_pg/0//cuda//0"]
  - [Open MPI, "The user-provided time limit for job execution has been reached:\n\n  Timeout: 600 seconds"]
peer-lost:
  - [NCCL, "Process group watchdog thread terminated with exception: NCCL error: remote process exited or there was a network error, NCCL version 2.20.5"]
  - [sgl-project/sglang#18785, "RuntimeError: [gloo/transport/tcp/pair.cc:547] Connection closed by peer [10.0.0.2]:3471"]
  - [rccl/src/misc/socket.cc, "NCCL WARN socketProgress: Connection closed by remote peer gpu-2<4100>"]
  - [lyuwenyu/RT-DETR#599, "RuntimeError: NCCL communicator was aborted on rank 6."]
  - [RVC-Project/Retrieval-based-Voice-Conversion-WebUI#1882, "RuntimeError: [gloo/transport/tcp/pair.cc:589] Read error [10.0.0.2]:4100: Connection reset by peer"]
rccl-gpu-error:
  - [rccl/src/init.cc, "torch.distributed.DistBackendError: NCCL error in: NCCLUtils.hpp:317, unhandled cuda error (run with NCCL_DEBUG=INFO for details)"]
  - [nlzy/vllm-gfx906#5, "RuntimeError: NCCL error: unhandled cuda error"]
  - [ROCm/rccl#1454, "NCCL WARN Cuda failure 'invalid argument'"]
  - [ROCm/rocm-systems#8178, "[FATAL ERROR]: HIP failure: 'invalid device pointer'"]
  - [NVIDIA/nccl#1653, "include/alloc.h:112 NCCL WARN Cuda failure 999 'unknown error'"]
rccl-error:
  - [ROCm/rccl-tests#50, "gpu-1: Test NCCL failure common.cu:1285 'internal error - please report this issue to the NCCL developers'"]
  - [TencentARC/GFPGAN#154, "RuntimeError: NCCL error in: ProcessGroupNCCL.cpp:957, invalid usage, NCCL version 21.0.3"]
  - [vllm/distributed/device_communicators/pynccl_wrapper.py, "RuntimeError: NCCL error: unhandled system error (run with NCCL_DEBUG=INFO for details)"]
  - [NVIDIA/nccl#520, "ncclInternalError: Internal check failed. This is either a bug in NCCL or due to memory corruption"]
  - [NVIDIA/nccl#1247, "torch.distributed.DistBackendError: NCCL error in: ProcessGroupNCCL.cpp:1333, internal error - please report this issue to the NCCL developers, NCCL version 2.18.6\nncclInternalError: Internal check failed."]
scratch-reclaim:
  - [ROCm/ATOM#913, "[FATAL ERROR]: HSA_NO_SCRATCH_RECLAIM=1 must be set to avoid performance degradation with the current HIP configuration."]
collective-mismatch:
  - [torch/lib/libtorch_cpu.so, "RuntimeError: Detected mismatch between collectives on ranks. Rank 0 is running collective: ALLREDUCE"]
  - [rccl/src/bootstrap.cc, "NCCL WARN Message truncated : received 1024 bytes instead of 256"]

# ---- The GPUs
wake-up-oom:
  - [vLLM, "RuntimeError: CUDA Error: out of memory at /app/csrc/cumem_allocator.cpp:62"]
expandable-segments:
  - [vllm-project/vllm#14189, "AssertionError: Expandable segments are not compatible with memory pool."]
  - [verl-project/verl#2846, "RuntimeError: pidfd_getfd: Operation not permitted"]
memory-saver-oom:
  - [fzyzcjy/torch_memory_saver#4, "[torch_memory_saver.cpp] CUresult error  result=2 file=csrc/torch_memory_saver.cpp func=cu_mem_create line=103"]
  - [torch_memory_saver, "[torch_memory_saver.cpp] cudaError error: 2 (out of memory)  file=csrc/core.cpp func=resume line=182"]
  - [fzyzcjy/torch_memory_saver#9, "[torch_memory_saver.cpp] hipError_t error  result=2 file=csrc/torch_memory_saver_hip.cpp func=cu_mem_create line=103"]
memory-saver:
  - [torch_memory_saver, "[torch_memory_saver.cpp] cudaError error: 1 (invalid argument)  file=csrc/core.cpp func=pause line=133"]
  - [THUDM/slime#1936, "AssertionError: TorchMemorySaver observes invalid LD_PRELOAD."]
  - [fzyzcjy/torch_memory_saver#35, "[torch_memory_saver.cpp] CUresult error  result=1 file=csrc/torch_memory_saver.cpp func=resume line=214"]
gpu-oom:
  - [torch, "torch.OutOfMemoryError: HIP out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of 191.98 GiB"]
  - [clr/hipamd/src/hip_error.cpp, "torch.AcceleratorError: HIP error: out of memory"]
  - [rccl/src/include/alloc.h, "NCCL WARN Failed to CUDA calloc 6291456 bytes"]
  - [neurosim/DNN_NeuroSim_V1.3#28, "RuntimeError: CUDA out of memory. Tried to allocate 2.00 MiB (GPU 0; 22.00 GiB total capacity; 16.00 GiB already allocated; 1.00 MiB free; 800.00 MiB cached)"]
  - [deepbeepmeep/Wan2GP#1083, "torch.AcceleratorError: CUDA error: out of memory"]
  - [BLAST-WarpX/warpx#3398, "amrex::Abort::1::HIP error in file AMReX_GpuDevice.cpp line 402 hipErrorOutOfMemory !!!"]
  - [ROCm, ":0:rocdevice.cpp :3603: 1000 us:  Callback: Queue 0x7f0000000000 Aborting with error : HSA_STATUS_ERROR_OUT_OF_RESOURCES: The runtime failed to allocate the necessary resources. This error may also occur when the core runtime library needs to spawn threads or create internal OS-specific events. Code: 0x1008 Available Free mem : 62 MB"]
  - [NVIDIA/nccl#1235, "include/alloc.h:178 NCCL WARN Cuda failure 'out of memory'"]
  - [NCCL, "include/alloc.h:228 NCCL WARN Cuda failure 2 'out of memory'"]
rollout-memory:
  - [sglang/srt/model_executor/pool_configurator.py, "RuntimeError: Not enough memory. Please try to increase --mem-fraction-static."]
  - [vllm/v1/core/kv_cache_utils.py, "ValueError: No available memory for the cache blocks. Try increasing `gpu_memory_utilization` when initializing the engine."]
  - [vllm/v1/core/kv_cache_utils.py, "ValueError: To serve at least one request with the models's max seq len (32768), (8.0 GiB KV cache is needed, which is larger than the available KV cache memory (2.1 GiB)."]
  - [sglang/srt/mem_cache/allocation.py, "RuntimeError: Prefill out of memory. Try to lower your batch size."]
  - [BatsResearch/bonito#7, "ValueError: The model's max seq len (32768) is larger than the maximum number of tokens that can be stored in KV cache (16000). Try increasing `gpu_memory_utilization` or decreasing `max_model_len` when initializing the engine."]
gpu-memory-in-use:
  - [vllm/v1/worker/utils.py, "ValueError: Free memory on device cuda:0 (20.1/192.0 GiB) on startup is less than desired GPU memory utilization (0.6, 115.2 GiB)."]
  - [sglang/srt/distributed/bootstrap.py, "RuntimeError: The memory capacity is unbalanced. Some GPUs may be occupied by other processes."]
  - [vllm/v1/worker/gpu_worker.py, "AssertionError: Error in memory profiling. Initial free memory 90.1 GiB, current free memory 95.3 GiB."]
  - [vllm/v1/worker/gpu_worker.py, "AssertionError: Memory usage increased after sleeping."]
gpu-memory-fault:
  - [sgl-project/sglang#8336, "RuntimeError: CUDA error: an illegal memory access was encountered"]
  - [ROCR, "Memory access fault by GPU node-4 (Agent handle: 0x55d0) on address 0x7f00. Reason: Unknown."]
  - [mila-iqia/milabench#335, ":0:rocdevice.cpp :2984: 1000 us: [pid:7 tid:0x7f0000000640] Callback: Queue 0x7f0000000000 aborting with error : HSA_STATUS_ERROR_MEMORY_APERTURE_VIOLATION: The agent attempted to access memory beyond the largest legal address. code: 0x29"]
  - [doktor83/SRBMiner-Multi#206, ":0:rocdevice.cpp :2614: 1000 us: 7 : [tid:0x7f0000000700] Device::callbackQueue aborting with error : HSA_STATUS_ERROR_MEMORY_FAULT: Agent attempted to access an inaccessible address. code: 0x2b"]
graph-capture-race:
  - [vllm-project/vllm#41622, "Process group watchdog thread terminated with exception: HIP error: operation not permitted on an event last recorded in a capturing stream"]
  - [torch, "[E ProcessGroupNCCL.cpp:915] [Rank 0] NCCL watchdog thread terminated with exception: CUDA error: operation not permitted when stream is capturing"]
compile-cache-race:
  - [pytorch/torchtitan#2146, "FileNotFoundError: [Errno 2] No such file or directory: '/shared/triton_cache/AB/kernel.hsaco'"]
  - [pytorch/pytorch#119698, "torch._dynamo.exc.BackendCompilerFailed: backend='inductor' raised:\nJSONDecodeError: Expecting value: line 1 column 1 (char 0)", "torch/_inductor/runtime/autotune_cache.py:_read"]
  - [IBM/vllm#34, "FileNotFoundError: [Errno 2] No such file or directory: '/home/a/.triton/cache/c926ad2e/fused_moe_kernel.cubin.tmp.pid_72_1000'"]
  - [pytorch/torchdynamo#1185, "FileNotFoundError: [Errno 2] No such file or directory: '/tmp/torchinductor_a/hb/chbt.py.1000' -> '/tmp/torchinductor_a/hb/chbt.py'"]
  - [pytorch/pytorch#173679, "Device or resource busy: '/root/.triton/cache/.../cuda_utils.cpython-310-x86_64-linux-gnu.so'"]
  - [pytorch/torchtitan#2146, "torch._inductor.exc.InductorError: FileNotFoundError: [Errno 2] No such file or directory: '/home/a/triton_cache_1000/E5DAZZK6/triton_red_fused_0.hsaco'"]
  - [triton-lang/triton#11512, "OSError: [Errno 16] Device or resource busy", "triton/runtime/cache.py:put"]
visible-devices-conflict:
  - [ray-project/ray#52701, "AssertionError: Inconsistant values found. Please use either HIP_VISIBLE_DEVICES or CUDA_VISIBLE_DEVICES."]
  - [verl/single_controller/base/worker.py, "ValueError: Please don't set ROCR_VISIBLE_DEVICES when HIP/CUDA_VISIBLE_DEVICES is set."]
  - [verl/single_controller/base/worker.py, "AssertionError: Please use the same HIP_VISIBLE_DEVICES or CUDA_VISIBLE_DEVICES, inconsistant values found: 0 and 1."]
  - [ray/_private/accelerators/amd_gpu.py, "RuntimeError: Please use HIP_VISIBLE_DEVICES instead of ROCR_VISIBLE_DEVICES"]
  - [ray/_private/resource_and_label_spec.py, "ValueError: Attempting to start raylet with 8 GPU, but HIP_VISIBLE_DEVICES contains ['0']."]
duplicate-gpu:
  - [rccl/src/init.cc, "NCCL WARN Duplicate GPU detected : rank 1 and rank 0 both on CUDA device 5000"]
invalid-device-ordinal:
  - [torch/cuda/__init__.py, "AssertionError: Invalid device id"]
  - [clr/hipamd/src/hip_error.cpp, "torch.AcceleratorError: HIP error: invalid device ordinal"]
visible-devices-missing:
  - [Python, "KeyError: 'HIP_VISIBLE_DEVICES'"]
  - [Jittor/jrender#3, "KeyError: 'CUDA_VISIBLE_DEVICES'"]
  - [Python, "KeyError: 'ROCR_VISIBLE_DEVICES'"]
cuda-only-dependency:
  - [Python, "OSError: libcudart.so.12: cannot open shared object file: No such file or directory"]
  - [torch, "AssertionError: Torch not compiled with CUDA enabled"]
  - [Python, "ModuleNotFoundError: No module named 'flashinfer'"]
  - [vllm-project/vllm#1738, "ImportError: libcudart.so.12: cannot open shared object file: No such file or directory"]
  - [deepfakes/faceswap#778, "OSError: libnvidia-ml.so.1: cannot open shared object file: No such file or directory"]
  - [sgl-project/sglang#5094, "ImportError: libnvrtc.so.12: cannot open shared object file: No such file or directory"]
  - [lshqqytiger/stable-diffusion-webui-amdgpu#417, "RuntimeError: Found no NVIDIA driver on your system. Please check that you have an NVIDIA GPU and installed a driver"]
  - [vllm-project/vllm#23910, "ImportError: libtorch_cuda.so: cannot open shared object file: No such file or directory"]
no-gpu-visible:
  - [ROCm/rocm-examples#187, 'An error encountered: "no ROCm-capable device is detected" at main.cpp:146']
  - [verl/single_controller/ray/base.py, "ValueError: Total available GPUs 0 is less than total desired GPUs 8"]
  - [vllm/config/device.py, "RuntimeError: Failed to infer device type, please set the environment variable `VLLM_LOGGING_LEVEL=DEBUG`"]
  - [ollama/ollama#6685, "rocBLAS error: Could not initialize Tensile host: No devices found"]
  - [orchestrator/node/image_check/rank.py, "torch sees only 4 of the 8 GPUs"]
  - [kyuz0/amd-r9700-vllm-toolboxes#1, "RuntimeError: No HIP GPUs are available"]
gpu-driver:
  - [ROCm/legacy-rocm-build#4043, "Unable to open /dev/kfd read-write: Invalid argument"]
  - [hydrian/stable-diffusion-webui-rocm#17, 'Error response from daemon: error gathering device information while adding custom device "/dev/kfd": no such file or directory']
  - [ROCm/legacy-rocm-build#5008, "amdgpu 0000:01:00.0: amdgpu: Fatal error during GPU init"]
  - [dstackai/dstack#1947, 'Error: could not select device driver "" with capabilities: []']
  - [dstackai/dstack#1942, "nvidia-container-cli: initialization error: nvml error: driver not loaded: unknown"]
  - [clr/hipamd/src/hip_error.cpp, "RuntimeError: HIP error: driver version is insufficient for runtime version"]
  - [ROCm/legacy-rocm-build#1506, "ROCk module is NOT loaded, possibly no GPU devices"]
  - [pytorch/pytorch#100691, "RuntimeError: CUDA error: CUDA-capable device(s) is/are busy or unavailable"]
  - [haotian-liu/LLaVA#683, "RuntimeError: Unexpected error from cudaGetDeviceCount(). Did you run some cuda functions before calling NumCudaDevices() that might have already set an error? Error 802: system not yet initialized"]
  - [Kai-46/ARF-svox2#9, "RuntimeError: CUDA driver initialization failed, you might not have a CUDA gpu."]
  - [torch, "RuntimeError: HIP driver initialization failed. you might not have a HIP gpu."]
  - [PKU-YuanGroup/Video-LLaVA#22, "RuntimeError: Unexpected error from cudaGetDeviceCount(). Did you run some cuda functions before calling NumCudaDevices() that might have already set an error? Error 804: forward compatibility was attempted on non supported HW"]
  - [rocminfo, "hsa api call failure at: /src/rocminfo/rocminfo.cc:1102\nCall returned HSA_STATUS_ERROR_OUT_OF_RESOURCES: The runtime failed to allocate the necessary resources."]
container-gpus:
  - [orchestrator/node/startup.py, "clusterctl: error: this container has 0 of the 8 GPUs that dstack counted on gpu-2: /dev/kfd is missing"]
gpu-hang:
  - [ROCm/legacy-rocm-build#4021, "HW Exception by GPU node-1 (Agent handle: 0x1b0f) reason :GPU Hang"]
  - [ROCm/legacy-rocm-build#3265, "amdgpu 0000:03:00.0: amdgpu: GPU reset begin!"]
  - [Linux, "amdgpu 0000:03:00.0: GPU reset begin!. Source:  1"]
gpu-hardware:
  - [clr/hipamd/src/hip_error.cpp, "RuntimeError: HIP error: uncorrectable ECC error encountered"]
  - [ROCm/legacy-rocm-build#4021, "amdgpu 0000:dd:00.0: {1}uncorrectable hardware error(ERREVENT_ATHUB_INTERRUPT) detected!"]
gpu-kernel-fault:
  - [ROCR, "Queue 0x7f99 aborting with error : HSA_STATUS_ERROR_ILLEGAL_INSTRUCTION: The agent attempted to execute an illegal shader instruction."]
  - [vllm-project/vllm#20007, "Callback: Queue 0x7f45 aborting with error : HSA_STATUS_ERROR_EXCEPTION: An HSAIL operation resulted in a hardware exception."]
  - [verl-project/verl#2483, "RuntimeError: CUDA error: device-side assert triggered"]
  - [clr/hipamd/src/hip_error.cpp, "RuntimeError: HIP error: unspecified launch failure"]
no-kernels-for-gpu:
  - [clr/hipamd/src/hip_global.cpp, ":0:hip_global.cpp :114 : Cannot find Symbol with name: _Z6kernelv"]
  - [sgl-project/sglang#5775, "RuntimeError: HIP error: invalid device function"]
  - [clr/hipamd/src/hip_error.cpp, "RuntimeError: HIP error: no kernel image is available for execution on the device"]
  - [clr/hipamd/src/hip_error.cpp, "RuntimeError: HIP error: shared object initialization failed"]
  - [clr/hipamd/src/hip_code_object.cpp, '"hipErrorNoBinaryForGpu: Unable to find code object for all current devices!"']
  - [ROCm/rocBLAS#1339, "rocBLAS error: Cannot read /opt/rocm/lib/rocblas/library/TensileLibrary.dat: Illegal seek"]
  - [gpustack/gpustack#3345, 'KeyError: "Unknown GPU architecture: gfx1101."']
gpu-fork:
  - [torch/cuda/__init__.py, "RuntimeError: Cannot re-initialize CUDA in forked subprocess. To use CUDA with multiprocessing, you must use the 'spawn' start method"]

# ---- Models and data
data-missing:
  - [datasets/data_files.py, "FileNotFoundError: Unable to find '/data/gsm8k/train.parquet'"]
model-access:
  - [huggingface_hub/utils/_http.py, "Cannot access gated repo for url https://hub.example/a/b/resolve/main/config.json."]
  - [huggingface_hub/utils/_http.py, "Repository Not Found for url: https://hub.example/api/models/a/b."]
  - [transformers/utils/hub.py, "OSError: a/b is not a local folder and is not a valid model identifier listed on 'https://huggingface.co/models'"]
  - [huggingface_hub, "huggingface_hub.errors.HFValidationError: Repo id must be in the form 'repo_name' or 'namespace/repo_name': '/models/a/b'."]
  - [datasets/load.py, "datasets.exceptions.DatasetNotFoundError: Dataset 'org/data' doesn't exist on the Hub or cannot be accessed."]
hub-unavailable:
  - [allenai/OLMo#550, "huggingface_hub.errors.HfHubHTTPError: 429 Client Error: Too Many Requests for url: https://hub.example/api"]
  - [transformers/utils/hub.py, "OSError: We couldn't connect to 'https://huggingface.co' to load the files, and couldn't find them in the cached files."]
  - [huggingface_hub/_snapshot_download.py, "An error happened while trying to locate the files on the Hub, and we cannot find the appropriate snapshot folder"]
  - [huggingface/huggingface_hub#2375, "huggingface_hub.utils._errors.HfHubHTTPError: 504 Server Error: Gateway Time-out for url"]
  - [huggingface_hub/file_download.py, "huggingface_hub.errors.LocalEntryNotFoundError: Cannot find the requested files in the disk cache and outgoing traffic has been disabled."]
  - [acheong08/Diffusion-ColabUI#45, "requests.exceptions.HTTPError: 504 Server Error: Gateway Time-out for url: https://huggingface.co/org/model/resolve/main/vocab.json"]
model-unsupported:
  - [transformers/models/auto/configuration_auto.py, "KeyError: 'qwen9'", "transformers/models/auto/configuration_auto.py:__getitem__"]
  - [transformers/models/auto/configuration_auto.py, "ValueError: The checkpoint you are trying to load has model type `qwen9` but Transformers does not recognize this architecture."]
  - [vllm/model_executor/models/registry.py, "pydantic_core._pydantic_core.ValidationError: 1 validation error for ModelConfig\n  Value error, Model architectures ['Qwen9ForCausalLM'] are not supported for now."]
  - [sglang/srt/model_loader/utils.py, "ValueError: Qwen9ForCausalLM has no SGlang implementation and the Transformers implementation is not compatible with SGLang."]
  - [verl/utils/fsdp_utils.py, "Exception: Could not find the transformer layer class to wrap in the model."]
  - [StartHua/Comfyui_CXH_joy_caption#46, "ValueError: `rope_scaling` must be a dictionary with with two fields, `type` and `factor`, got {'factor': 8.0, 'rope_type': 'llama3'}"]
model-files:
  - [transformers/modeling_utils.py, "OSError: Error no file named model.safetensors found in directory /ckpt/actor."]
  - [vllm/model_executor/model_loader/default_loader.py, "RuntimeError: Cannot find any model weights with `/ckpt/actor`"]
  - [transformers/tokenization_utils_base.py, "OSError: Can't load tokenizer for '/ckpt/actor'."]
  - [shibing624/MedicalGPT#91, "ValueError: Can't find a valid checkpoint at /out/checkpoint-500"]
  - [hiyouga/LlamaFactory#3340, "FileNotFoundError: No such file or directory: \"/models/m/model-00001-of-00004.safetensors\""]
chat-template:
  - [transformers/tokenization_utils_base.py, "ValueError: Cannot use chat template functions because tokenizer.chat_template is not set and no template argument was passed!"]
image-tokens:
  - [verl-project/verl#3469, "ValueError: Image features and image tokens do not match: tokens: 79752, features 80436"]
data-empty:
  - [verl/trainer/ppo/ray_trainer.py, "AssertionError: Train dataloader is empty!"]
data-format:
  - [verl-project/verl#758, "KeyError: 'reward_model'"]
  - [datasets/arrow_dataset.py, "ValueError: Column name ['answer'] not in the dataset. Current columns in the dataset: ['q']"]
  - [pyarrow, "pyarrow.lib.ArrowInvalid: Could not open Parquet input source '<Buffer>': Parquet magic bytes not found in footer."]
  - [Python, "json.decoder.JSONDecodeError: Expecting value: line 1 column 1 (char 0)", "slime/utils/data.py:read_file"]

# ---- Kernels
jit-lock:
  - [ROCm/aiter#5266, "[aiter] waiting for baton release at /root/.aiter/build/lock_module_rmsnorm"]
kernel-build:
  - [torch/utils/cpp_extension.py, "RuntimeError: Error building extension 'fused_adam'"]
  - [Python, "subprocess.CalledProcessError: Command '['gcc', '/tmp/main.c']' returned non-zero exit status 1.", "triton/runtime/build.py:_build"]
  - [ROCm/legacy-rocm-build#5788, "ModuleNotFoundError: No module named 'aiter.jit.module_aiter_enum'"]
  - [apple/ml-cross-entropy#5, "RuntimeError: Failed to find C compiler. Please specify via CC environment variable."]
kernel-shared-memory:
  - [sgl-project/sglang#2384, "triton.runtime.errors.OutOfResources: out of resource: shared memory, Required: 131072, Hardware limit: 65536."]
aiter-kernel:
  - [ROCm/aiter#915, "RuntimeError: wrong! device_gemm with the specified compilation parameters does not support this GEMM problem"]
  - [ROCm/aiter#1395, "AttributeError: module 'torch._C' has no attribute '_PYBIND11_COMPILER_TYPE'", "aiter/jit/core.py:build_module"]
blas-error:
  - [Comfy-Org/ComfyUI#3698, "RuntimeError: CUDA error: HIPBLAS_STATUS_NOT_SUPPORTED when calling `HIPBLAS_STATUS_NOT_SUPPORTED`"]
  - [pytorch/pytorch#138067, "RuntimeError: Attempting to use hipBLASLt on a unsupported architecture!"]
  - [THUDM/slime#1622, "RuntimeError: cublaslt_gemm.cu:750 in function cublas_gemm: cuBLAS Error: the function failed to launch on the GPU"]
miopen-error:
  - [pytorch/pytorch#60477, "RuntimeError: miopenStatusInternalError"]
attention-backend:
  - [verl-project/verl#3381, "ValueError: No dot product attention backend is available for the provided inputs."]
  - [transformers/modeling_utils.py, "ImportError: FlashAttention2 has been toggled on, but it cannot be used due to the following error: the package is not installed"]
  - [vllm-project/vllm#3359, "ValueError: Head size 160 is not supported by PagedAttention. Supported head sizes are: [64, 80, 96, 112, 128, 256]."]
  - [transformers/modeling_utils.py, "ValueError: MyModel does not support Flash Attention 2 yet. Please request to add support where the model is hosted"]
  - [vllm-project/vllm#1455, "RuntimeError: Unsupported head size: 32"]
  - [modelscope/ms-swift#6617, "RuntimeError: Worker failed with error 'This flash attention build does not support headdim not being a multiple of 32.'"]
custom-all-reduce:
  - [THUDM/slime#1998, "RuntimeError: Runtime check failed at custom_all_reduce.cuh:37: CUDA error: invalid argument", "sglang/srt/custom_all_reduce_v2.py:share_graph_inputs"]
compile-error:
  - [vllm-project/vllm#30905, "torch._inductor.exc.InductorError: RuntimeError: Failed to run autotuning code block: name 'get_raw_stream' is not defined"]
  - [verl-project/verl#1633, "LLVM ERROR: Failed to compute parent layout"]

# ---- The rollout engines
rollout-stalled:
  - [an older SGLang, "[2025-04-03 20:06:34 DP1 TP0] Watchdog timeout (self.watchdog_timeout=300)"]
  - [sglang/srt/utils/watchdog.py, "Scheduler watchdog timeout (self.watchdog_timeout=300, self.soft=False)"]
  - [vllm-project/vllm#46611, "TimeoutError: RPC call to sample_tokens timed out."]
  - [slime/backends/sglang_utils/sglang_engine.py, "TimeoutError: Timeout while flushing cache."]
  - [vllm-project/vllm#37250, "INFO 03-08 17:27:28 [shm_broadcast.py:548] No available shared memory broadcast block found in 60 seconds."]
kv-cache-leak:
  - [sglang/srt/managers/scheduler_components/invariant_checker.py, "ValueError: pool memory leak detected! total=100, available=98"]
context-length:
  - [vllm/config/model.py, "ValueError: User-specified max_model_len (65536) is greater than the derived max_model_len (max_position_embeddings=32768"]
  - [vllm/config/scheduler.py, "ValueError: max_num_batched_tokens (8192) is smaller than max_model_len (16384)."]
  - [vllm/v1/engine/input_processor.py, "ValueError: The decoder prompt (length 5000) is longer than the maximum model length of 4096."]
  - [verl/utils/seqlen_balancing.py, "AssertionError: max_token_len must be greater than the sequence length. Got max_token_len=8192 and max_seq_len=9216"]
token-out-of-vocabulary:
  - [vllm/v1/engine/input_processor.py, "ValueError: Token id 151900 is out of vocabulary"]
sleep-mode:
  - [clr/hipamd/src/hip_error.cpp, "RuntimeError: CUDA Error: invalid argument at /app/csrc/cumem_allocator.cpp:97"]
  - [vllm/config/model.py, "ValueError: Sleep mode is not supported on current platform."]
vllm-engine-version:
  - [vllm 0.8, "ValueError: Using V1 LLMEngine, but envs.VLLM_USE_V1=False. This should not happen."]
quantization:
  - [vllm/platforms/interface.py, "ValueError: awq_marlin quantization is currently not supported in rocm."]
  - [vllm/model_executor/layers/quantization/fp8.py, "ValueError: The output_size of gate's and up's weight = 192 is not divisible by weight quantization block_n = 128."]
  - [vllm/platforms/rocm.py, "ValueError: Bfloat16 is only supported on GPUs with compute capability of at least 8.0."]
  - [vllm-project/vllm#5675, "ValueError: The input size is not aligned with the quantized weight shape. This can be caused by too large tensor parallel size."]
  - [vllm/config/model.py, "ValueError: Quantization method specified in the model config (gptq) does not match the quantization method specified in the `quantization` argument (awq)."]
rollout-server-gone:
  - [THUDM/slime#1391, "httpx.HTTPStatusError: Server error '503 Service Unavailable' for url 'http://10.0.0.1:3938/generate'"]
  - [Python, "ConnectionRefusedError: [Errno 111] Connection refused", "slime/backends/sglang_utils/sglang_engine.py:_make_request"]
  - [openai/_exceptions.py, "openai.APIConnectionError: Connection error."]
  - [THUDM/slime#1328, "http_utils.py:153 - Error: Server error '503 Service Unavailable' for url 'http://10.0.0.2:4100/generate'\nFor more information check: https://developer.mozilla.org/en-US/docs/Web/HTTP/Status/503, retrying... (attempt 51/60, url=http://10.0.0.2:4100/generate, response={\"error\":{\"type\":\"Service Unavailable\",\"code\":\"no_available_workers\",\"message\":\"No available workers (all circuits open or unhealthy)\"}})"]

# ---- Ray
ray-version-mismatch:
  - [ray/_private/utils.py, "RuntimeError: Version mismatch: The cluster was started with:\n    Ray: 2.46.0"]
ray-auth:
  - [ray/scripts/scripts.py, "Token authentication is enabled but no authentication token was found."]
  - [ray/_private/authentication/authentication_constants.py, "Token authentication is enabled on this client, but it has no token or the cluster has token authentication disabled."]
  - [ray/_private/authentication/http_token_authentication.py, "RuntimeError: Request failed with status code 401: Unauthorized: Missing authentication token"]
  - [ray/_private/authentication/http_token_authentication.py, "RuntimeError: Request failed with status code 403: Forbidden: Invalid authentication token"]
ray-duplicate-job:
  - [ray/dashboard/modules/job/job_manager.py, "ValueError: Job with submission_id first-1 already exists. Please use a different submission_id."]
ray-start-timeout:
  - [ray/_private/services.py, "RuntimeError: Timed out waiting for node info for node_id=01ab."]
  - [ray-project/ray#62883, "Exception: The current node timed out during startup. This could happen because some of the raylet failed to startup"]
  - [ray/_private/services.py, "TimeoutError: Timed out after 30 seconds while waiting for node to startup. Did not find socket name"]
  - [ray-project/ray#62883, "(raylet) node_manager.cc:3370: Check failed: statussetor3370.has_value() Timed out waiting for file /tmp/ray/session_1/metrics_export_port_bef5"]
host-oom:
  - [Slurm, "slurmstepd: error: Detected 1 oom_kill event in StepId=700.batch. Some of the step tasks have been OOM Killed."]
  - [ray/core/src/ray/raylet/raylet, "ray.exceptions.OutOfMemoryError: 2 worker(s) were killed due to the node running low on memory."]
  - [torch, "RuntimeError: [enforce fail at alloc_cpu.cpp:127] err == 0. DefaultCPUAllocator: can't allocate memory: you tried to allocate 4000000000000000 bytes."]
  - [NumPy, "numpy._core._exceptions._ArrayMemoryError: Unable to allocate 7.11 PiB for an array"]
  - [open-mmlab/mmdetection#3495, "RuntimeError: DataLoader worker (pid 128) is killed by signal: Killed."]
  - [equinor/ert#7797, "Out of memory: Killed process 4321 (python) total-vm:87000000kB, anon-rss:60000000kB, file-rss:0kB, shmem-rss:0kB, UID:1000 pgtables:170000kB oom_score_adj:0"]
  - [hafs-community/HAFS#101, "slurmstepd: error: Detected 1 oom-kill event(s) in step 1000.0 cgroup. Some of your processes may have been killed by the cgroup out-of-memory handler."]
open-files:
  - [Python, "RuntimeError: received 0 items of ancdata"]
  - [Python, "OSError: [Errno 24] Too many open files: '/tmp/a'"]
thread-limit:
  - [Python, "RuntimeError: can't start new thread"]
  - [MIC-DKFZ/nnUNet#1343, "OpenBLAS blas_thread_init: pthread_create failed for thread 50 of 64: Resource temporarily unavailable"]
  - [OpenMathLib/OpenBLAS#1668, "OpenBLAS blas_thread_init: pthread_create: Resource temporarily unavailable"]
  - [facebookresearch/detectron2#3900, "BlockingIOError: [Errno 11] Resource temporarily unavailable"]
  - [hiyouga/EasyR1#52, "[2025-03-03 00:06:39,045 E 7 7] logging.cc:108: Unhandled exception: N5boost10wrapexceptINS_6system12system_errorEEE. what(): thread: Resource temporarily unavailable [system:11]"]
  - [ray-project/ray#8546, "libgomp: Thread creation failed: Resource temporarily unavailable"]
  - [zekyll/OMPEval#16, "terminate called after throwing an instance of 'std::system_error'\n  what():  Resource temporarily unavailable"]
ray-worker-start:
  - [ray-project/ray#37982, "core_worker.cc:201: Failed to register worker 0100ff to Raylet. IOError: [RayletClient] Unable to register worker with raylet."]
  - [ray-project/ray#54263, "worker_pool.cc:586: Some workers of the worker process(3391) have not registered within the timeout."]
ray-agent:
  - [verl-project/verl#768, "RuntimeError: Request failed with status code 500: No available agent to submit job, please try again later.."]
  - [ray/core/src/ray/raylet/raylet, "The raylet exited immediately because one Ray agent failed, agent_name = dashboard_agent."]
  - [ray/core/src/ray/raylet/raylet, "The raylet fate shares with the agent. This can happen because"]
  - [ray/dashboard/modules/job/job_manager.py, "Job supervisor actor failed to start within 900 seconds. This timeout can be configured"]
ray-unreachable:
  - [ray/_private/services.py, "ConnectionError: Could not find any running Ray instance. Please specify the one to connect to"]
  - [ray/dashboard/modules/dashboard_sdk.py, "ConnectionError: Failed to connect to Ray at address: http://127.0.0.1:8265."]
  - [vllm-project/vllm#15385, "gcs_rpc_client.h:151: Failed to connect to GCS at address 10.0.0.1:6379 within 5 seconds."]
ray-resources:
  - [vllm/v1/executor/ray_utils.py, "ValueError: Cannot provide a placement group requiring 16 GPUs"]
  - [verl-project/verl#1144, "Waiting for register center actor abc_register_center to be ready. Elapsed time: 480 seconds out of 1000 seconds"]
  - [ray/autoscaler/v2/event_logger.py, "No available node types can fulfill resource requests {'GPU': 1.0}*8."]
ray-runtime-env:
  - [ray-project/ray#27962, "ray.exceptions.RuntimeEnvSetupError: Failed to setup runtime environment."]
  - [ray/_private/runtime_env/packaging.py, "ValueError: Package size (612.00MiB) exceeds the maximum size of 512.00MiB. To exclude large files, add them to '.gitignore'"]
ray-socket-path:
  - [ray/_private/utils.py, "OSError: validate_socket_filename failed: AF_UNIX path length cannot exceed 107 bytes: /a/long/path"]
ray-object-store:
  - [ray/exceptions.py, "ray.exceptions.ObjectStoreFullError: The local object store is full of objects that are still in scope and cannot be evicted."]
disk-nearly-full:
  - [ray/core/src/ray/raylet/raylet, "file_system_monitor.cc:116: /tmp/ray/session_1 is over 95% full, available space: 4.1 GB; capacity: 100 GB."]
ray-crash:
  - [verl-project/verl#2380, "task_receiver.cc:219: Check failed: objects_valid"]
  - [ray/_raylet.so, "An unexpected system state has occurred. You have likely discovered a bug in Ray. Please report this issue"]
node-lost:
  - [ray/core/src/ray/gcs/gcs_server, "GCS has missed too many heartbeats from it. This can happen when a (1) raylet crashes unexpectedly"]
  - [ray-project/ray#45570, "gcs_rpc_client.h:554: Failed to connect to GCS within 60 seconds. GCS may have been killed."]
  - [ray/_raylet.so, "ray.exceptions.ActorUnavailableError: The actor is temporarily unavailable: RpcError"]
  - [dstack/_internal/core/models/runs.py, "termination_reason: instance_unreachable"]
  - [dstack/_internal/cli/services/configurators/run.py, "Error (Instance unreachable)"]
  - [ray/core/src/ray/gcs/gcs_server, "The actor died because its node has died. Node Id: 56b9"]
  - [Ray, "The actor is dead because its node has died. Node Id: 56b9"]
native-crash:
  - [UCX, "[gpu-1:2497:0:2497] Caught signal 11 (Segmentation fault: address not mapped to object at address 0x49)"]
  - [bash, "run.sh: line 3:  4102 Segmentation fault      (core dumped) python3 train.py"]
  - [ray/dashboard/modules/job/job_supervisor.py, "Job entrypoint command failed with exit code 139, last available logs"]
  - [sgl-project/sglang#33356, "Fatal Python error: Segmentation fault"]
  - [ray/_raylet.so, "*** SIGSEGV received at time=1700000000 on cpu 3 ***"]
  - [ray/dashboard/modules/job/job_supervisor.py, "Job entrypoint command failed with exit code -11, last available logs"]
  - [Python, "Fatal Python error: Illegal instruction"]
  - [ray-project/ray#50418, "Fatal Python error: Floating point exception"]
  - [pytorch/pytorch#12857, "Illegal instruction (core dumped)"]
  - [torch/distributed/elastic/multiprocessing/errors/__init__.py, "  traceback : Signal 11 (SIGSEGV) received by PID 4321"]
  - [NVIDIA/nccl#817, "[node1:4321] Signal: Segmentation fault (11)"]
  - [vllm-project/vllm#4392, "Floating point exception (core dumped)"]
  - [NVIDIA/nccl#1419, "[node1:4321:0:4321] Caught signal 11 (Segmentation fault: address not mapped to object at address 0x10)"]
  - [NVIDIA/nccl-tests#218, "mpirun noticed that process rank 3 with PID 4321 on node 10.0.0.2 exited on signal 11 (Segmentation fault)."]
worker-died:
  - [torch/distributed/elastic/multiprocessing/errors/__init__.py, "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: "]
  - [ray/dashboard/modules/job/job_supervisor.py, "Job entrypoint command failed with exit code -6, last available logs"]
  - [ray/exceptions.py, "ray.exceptions.ActorDiedError: The actor died unexpectedly before finishing this task."]
  - [ray/exceptions.py, "ray.exceptions.WorkerCrashedError: The worker died unexpectedly while executing this task. Check python-core-worker-*.log files"]
  - [ray/core/src/ray/raylet/raylet, "A worker died or was killed while executing a task by an unexpected system error."]
  - [vllm/v1/executor/multiproc_executor.py, "Worker proc VllmWorker-0 died unexpectedly, shutting down executor."]
  - [ray/dashboard/modules/job/job_supervisor.py, "Job entrypoint command failed with exit code -9, last available logs"]
  - [torch/utils/data/dataloader.py, "RuntimeError: DataLoader worker (pid(s) 12) exited unexpectedly"]
  - [bash, "run.sh: line 3:  4102 Killed                  python3 train.py"]
  - [ray/dashboard/modules/job/job_supervisor.py, "Job entrypoint command failed with exit code 137. No logs available."]
  - [ray/dashboard/modules/job/job_supervisor.py, "Job entrypoint command failed with exit code 134. No logs available."]

# ---- The trainers
bad-override:
  - [hydra/_internal/config_loader_impl.py, "Could not append to config. An item is already at 'trainer.nnodes'."]
  - [hydra/_internal/defaults_list.py, "Cannot find primary config 'mine'. Check that it's in your config search path."]
  - [hydra/_internal/config_loader_impl.py, "Could not override 'trainer.foo'.\nTo append to your config use +trainer.foo=1"]
  - [OmegaConf, "omegaconf.errors.MissingMandatoryValue: Missing mandatory value: actor_rollout_ref.rollout.name"]
  - [verl/workers/config/critic.py, "ValueError: [critic] Please set at least one of 'critic.micro_batch_size' or 'critic.micro_batch_size_per_gpu'."]
  - [argparse, "train.py: error: unrecognized arguments: --foo"]
  - [argparse, "train.py: error: argument --lr: invalid float value: 'x'"]
  - [orchestrator/node/prepare/verl.py, "verl 0.9.1 in this image refuses the command: no such key"]
  - [slime/backends/megatron_utils/arguments.py, "AssertionError: hf_validate_args failed: hidden_size differs"]
  - [Hydra, "hydra.errors.OverrideParseException: LexerNoViableAltException: a b"]
  - [verl/workers/config/rollout.py, "TypeError: RolloutConfig.__init__() got an unexpected keyword argument 'max_lenn'"]
  - [orchestrator/node/lora/train.py, "/models/base has no chat template; use an instruction-tuned model"]
bad-batch-size:
  - [verl/protocol.py, "AssertionError: only support equal split. Got size of DataProto 10 and chunk 4."]
  - [verl/workers/config/actor.py, "ValueError: train_batch_size (16) must be >= actor.ppo_mini_batch_size (256)"]
  - [verl/workers/engine_workers.py, "AssertionError: rollout world_size: 6 is not divisible by infer_world_size: 4"]
  - [verl/utils/config.py, "AssertionError: real_train_batch_size (100) must be divisible by minimal possible batch size (16)"]
  - [verl/protocol.py, "AssertionError: only support equal chunk. Got size of DataProto 10 and chunk 8."]
  - [vllm/config/model.py, "ValueError: Total number of attention heads (14) must be divisible by tensor parallel size (4)."]
  - [verl/models/transformers/monkey_patch.py, "AssertionError: num_attention_heads 14 must be divisible by ulysses_sp_size 4"]
  - [megatron/training/arguments.py, "AssertionError: world size (8) is not divisible by total_model_size (total_model_size=16)"]
  - [verl-project/verl#833, "AssertionError: normalized ppo_mini_batch_size 6 should be divisible by ppo_micro_batch_size_per_gpu 4"]
prompt-too-long:
  - [verl-project/verl#544, "NotImplementedError: sequence_length=600 is larger than max_length=512"]
  - [verl/workers/rollout/vllm_rollout/vllm_async_server.py, "ValueError: Prompt length (2048) leaves no room to generate within the model's maximum context length (2048)"]
  - [verl/workers/rollout/sglang_rollout/async_sglang_server.py, "ValueError: Prompt length (2100) exceeds the model's maximum context length (2048)."]
  - [verl/experimental/agent_loop/agent_loop.py, "    prompt_ids = torch.cat([input.prompt_ids for input in inputs], dim=0)\nRuntimeError: Sizes of tensors must match except in dimension 0. Expected size 512 but got size 530"]
bad-rollout-engine:
  - [verl/workers/rollout/base.py, "AssertionError: Rollout hf with mode async not found"]
  - [verl/workers/config/rollout.py, "ValueError: Unknown rollout mode 'fast'. Only 'async' mode is supported."]
checkpoint-shard-missing:
  - [verl/utils/checkpoint/fsdp_checkpoint_manager.py, "FileNotFoundError: [Errno 2] No such file or directory: '/ckpt/actor/model_world_size_8_rank_0.pt'"]
storage-error:
  - [Python, "OSError: [Errno 116] Stale file handle"]
  - [Python, "OSError: [Errno 5] Input/output error"]
checkpoint-mismatch:
  - [pytorch/pytorch#136228, "size mismatch for weight: copying a param with shape torch.Size([2, 17]) from checkpoint"]
  - [torch/distributed/checkpoint/default_planner.py, "RuntimeError: Missing key in checkpoint state_dict: model.lm_head.weight."]
  - [vllm/model_executor/models/utils.py, "ValueError: There is no module or parameter named 'base_model' in Qwen2ForCausalLM."]
  - [vllm-project/vllm#15332, "RuntimeError: The expanded size of the tensor (264) must match the existing size (72) at non-singleton dimension 1.", "vllm/model_executor/layers/linear.py:weight_loader"]
  - [torch/optim/optimizer.py, "ValueError: loaded state dict contains a parameter group that doesn't match the size of optimizer's group"]
weights-only-load:
  - [torch, "_pickle.UnpicklingError: Weights only load failed. This file can still be loaded, to do so you have two options"]
checkpoint-corrupt:
  - [torch, "RuntimeError: PytorchStreamReader failed reading zip archive: failed finding central directory"]
  - [torch/serialization.py, "_pickle.UnpicklingError: unpickling stack underflow", "torch/serialization.py:_legacy_load"]
disk-full:
  - [Python, "OSError: [Errno 28] No space left on device"]
  - [Python, "OSError: [Errno 122] Disk quota exceeded"]
  - [torch/lib/libtorch_cpu.so, "RuntimeError: [enforce fail at inline_container.cc:659] . unexpected pos 704 vs 598"]
  - [torch, "RuntimeError: [enforce fail at inline_container.cc:778] . PytorchStreamWriter failed writing file data/387: file write failed"]
  - [safetensors, "safetensors._safetensors_rust.SafetensorError: Error while serializing: I/O error: No space left on device (os error 28)"]
non-finite:
  - [verl/workers/engine/veomni/transformer_impl.py, "WARN: grad_norm is not finite: nan"]
  - [megatron/training/losses.py, "RuntimeError: Rank 0, node gpu-1, device 0, iteration 7: Unexpected result nan (message='found NaN in local forward loss calculation')"]
  - [megatron/training/losses.py, "RuntimeError: Rank 0, node gpu-1, device 0, iteration 7: Unexpected result inf (message='found Inf in local forward loss calculation')"]
  - [torch, "RuntimeError: probability tensor contains either `inf`, `nan` or element < 0"]
  - [torch/lib/libtorch_cpu.so, "RuntimeError: Function 'SqrtBackward0' returned nan values in its 0th output."]
unknown-data-source:
  - [verl-project/verl#5558, "NotImplementedError: Reward function is not implemented for data_source='mine'"]
tracker-login:
  - [wandb/sdk/lib/wbauth/authenticate.py, "wandb.errors.errors.UsageError: No API key configured. Use `wandb login` to log in."]
megatron-setup:
  - [megatron/training/yaml_arguments.py, "RuntimeError: Using sequence parallelism requires setting the environment variable CUDA_DEVICE_MAX_CONNECTIONS to 1"]
  - [megatron/core/tensor_parallel/layers.py, "RuntimeError: ColumnParallelLinear was called with gradient_accumulation_fusion set to True but the custom CUDA extension fused_weight_gradient_mlp_cuda module is not found."]
resume-settings:
  - [megatron/core/optimizer_param_scheduler.py, "AssertionError: OptimizerParamScheduler: class input value 100 and checkpointvalue 200 for total number of iterations do not match"]
autograd:
  - [torch, "RuntimeError: element 0 of tensors does not require grad and does not have a grad_fn"]
  - [torch/utils/checkpoint.py, "torch.utils.checkpoint.CheckpointError: torch.utils.checkpoint: Recomputed values for the following tensors have different metadata"]
launcher-variables:
  - [torch, "ValueError: Error initializing torch.distributed using env:// rendezvous: environment variable RANK expected, but not set"]
  - [Python, "KeyError: 'LOCAL_RANK'"]

# ---- dstack
dstack-no-offers:
  - [dstack, "Failed to provision in fleet 'a': tried 2 of 2 offers, all failed."]
  - [dstack/_internal/cli/utils/common.py, "No matching instance offers available. Possible reasons:"]
  - [dstackai/dstack#1994, "Run failed with error code FAILED_TO_START_DUE_TO_NO_CAPACITY."]
  - [dstack/_internal/server/background/pipeline_tasks/jobs_submitted.py, "No matching fleet found. Possible reasons:"]
dstack-bad-name:
  - [dstack/_internal/core/services/__init__.py, "Resource name should match regex '^[a-z][a-z0-9-]{1,40}$'"]
dstack-ssh-key:
  - [dstack/_internal/server/services/fleets.py, "No ssh key specified for host 10.0.0.1"]
  - [dstack/_internal/server/services/fleets.py, "Unsupported key type. The key type should be RSA, ECDSA, or Ed25519 and should not be encrypted with passphrase."]
  - [dstack/api/_public/runs.py, "User SSH key doesn't match; default SSH key (/root/.dstack/ssh/id_rsa) doesn't exist"]
  - [dstack/_internal/core/models/instances.py, "Cannot parse private key, key type is not supported"]
image-pull:
  - [dstack/_internal/server/services/jobs/configurators/base.py, "Error pulling configuration for image 'a/b' from the docker registry: not found"]
  - [NVIDIA/data-science-stack#131, "docker: Error response from daemon: pull access denied for b, repository does not exist or may require 'docker login'"]
  - [ciiiii/cloudflare-docker-proxy#90, "Error response from daemon: manifest for org/image:v1 not found: manifest unknown: manifest unknown"]
  - [devcontainers/template-starter#50, "Error response from daemon: manifest unknown"]
image-pull-timeout:
  - [dstack/runner/internal/shim/docker.go, "image pull interrupted: downloaded 5 bytes out of 9 (1B/s): context deadline exceeded"]
image-pull-rate-limit:
  - [Docker, "Error response from daemon: toomanyrequests: You have reached your pull rate limit."]
image-pull-unauthorized:
  - [Docker, "Error response from daemon: unauthorized: authentication required"]
  - [navikt/mock-oauth2-server#8, "Error response from daemon: Get https://registry.example.com/v2/org/image/manifests/v1: no basic auth credentials"]
  - [korthout/camunda-platform-rest-api#106, "Error response from daemon: Head \"https://registry.example.com/v2/org/image/manifests/latest\": denied: denied"]
image-without-sshd:
  - [apt, "E: Unable to locate package openssh-server"]
  - [apt, "E: Package 'openssh-server' has no installation candidate"]
shim-no-docker:
  - [dstackai/dstack#1834, "panic: cannot get Docker info"]
  - [dstack/runner/internal/shim/docker.go, "get docker info: Cannot connect to the Docker daemon at unix:///var/run/docker.sock."]
dstack-secret-missing:
  - [dstack/_internal/server/background/pipeline_tasks/jobs_submitted.py, "Secrets interpolation error: Failed to interpolate due to missing vars: ['secrets.token']"]
dstack-log-quota:
  - [dstack/runner/internal/runner/executor/executor.go, "Job log output exceeded the hourly quota of 1000 bytes"]
  - [dstack/_internal/server/services/jobs/__init__.py, "Job status changed PROVISIONING -> TERMINATING. Termination reason: LOG_QUOTA_EXCEEDED"]
  - [dstack/_internal/cli/services/configurators/run.py, "Error (Log quota exceeded)"]
dstack-sentry:
  - [dstack with sentry-sdk 3, "AttributeError: module 'sentry_sdk' has no attribute 'start_transaction'"]
dstack-ssh-connect:
  - [dstackai/dstack#1994, "Deploy instance raised an error: SSH connection to the me@10.0.0.1:22 with keys ['SHA256:T59'] was unsuccessful"]
  - [dstack/_internal/server/background/pipeline_tasks/instances/ssh_deploy.py, "Failed to add SSH instance in 600s"]
  - [dstackai/dstack#2177, "Can't connect to the remote host"]
  - [dstackai/dstack#561, "ERROR Can't establish SSH tunnel with the container"]
  - ["OpenSSH, through dstack", "dstack._internal.core.errors.SSHError: ssh: connect to host 10.0.0.1 port 22: Network is unreachable"]
host-sudo:
  - [dstackai/dstack#1381, "sudo: a terminal is required to read the password; either use the -S option\nsudo: a password is required"]
dstack-network:
  - [dstack/_internal/server/background/pipeline_tasks/instances/ssh_deploy.py, "Failed to locate internal IP address on the given network"]
  - [dstack/_internal/server/background/pipeline_tasks/instances/ssh_deploy.py, "Specified internal IP not found among instance interfaces"]
dstack-shim:
  - [dstackai/dstack#1476, "systemd[1]: dstack-shim.service: Failed with result 'exit-code'."]
  - [dstack/_internal/server/services/ssh_fleets/provisioning.py, "The dstack-shim service doesn't start: Active: failed"]
  - [dstack/_internal/server/services/ssh_fleets/provisioning.py, "dstack._internal.core.errors.SSHProvisioningError: Cannot get host_info"]
  - [dstack/_internal/server/services/ssh_fleets/provisioning.py, "dstack._internal.core.errors.SSHProvisioningError: Cannot get HealthcheckResponse"]
dstack-start-timeout:
  - [dstack/_internal/server/background/pipeline_tasks/jobs_running.py, "Runner did not become available within 600.0s."]
  - [dstack/_internal/core/models/instances.py, "Provisioning timeout expired"]
  - [dstack/_internal/server/services/jobs/__init__.py, "Job status changed PROVISIONING -> TERMINATING. Termination reason: WAITING_RUNNER_LIMIT_EXCEEDED"]
  - [dstack/_internal/cli/services/configurators/run.py, "Error (Waiting runner limit exceeded)"]
  - [dstack/_internal/server/services/jobs/__init__.py, "Job status changed PROVISIONING -> TERMINATING. Termination reason: WAITING_INSTANCE_LIMIT_EXCEEDED"]
  - [dstack/_internal/cli/services/configurators/run.py, "Error (Waiting instance limit exceeded)"]
dstack-host-lost:
  - [dstackai/dstack#1060, "Run failed with error code JobErrorCode.INTERRUPTED_BY_NO_CAPACITY. Check CLI and server logs for more details."]
dstack-server:
  - [dstack/api/server/__init__.py, "Failed to connect to dstack server http://127.0.0.1:3000"]
  - [dstack/api/server/__init__.py, "Access to http://127.0.0.1:3000/api/runs is denied. Please check your access token"]
  - [dstack/_internal/server/utils/routers.py, "The client/CLI version (0.22.5) is incompatible with the server version (0.19.0)."]
dstack-server-error:
  - [dstackai/dstack#3068, "sqlite3.OperationalError: database is locked"]
  - [dstack/api/server/__init__.py, "Unexpected error: status code 500 when requesting http://127.0.0.1:3000/api/runs."]
dstack-volume:
  - [dstack/_internal/server/background/pipeline_tasks/jobs_submitted.py, "Failed to attach volume: Cannot attach a volume locked for processing"]
  - [dstack/_internal/server/services/jobs/__init__.py, "Job status changed PROVISIONING -> TERMINATING. Termination reason: VOLUME_ERROR"]
  - [dstack/_internal/cli/services/configurators/run.py, "Error (Volume error)"]
  - [dstack 0.18, "Run failed with error code VOLUME_ERROR."]
dstack-time-limit:
  - [dstack/runner/internal/runner/executor/executor.go, 'level=error msg="Max duration exceeded" max_duration=3600']
  - [dstack/_internal/server/services/jobs/__init__.py, "Job status changed PROVISIONING -> TERMINATING. Termination reason: MAX_DURATION_EXCEEDED"]
  - [dstack/_internal/cli/services/configurators/run.py, "Terminated (Max duration exceeded)"]
container-start:
  - [dstackai/dstack#1855, "Error response from daemon: failed to create task for container: failed to create shim task: OCI runtime create failed: runc create failed"]
  - [dstack/_internal/server/services/jobs/__init__.py, "Job status changed PROVISIONING -> TERMINATING. Termination reason: CREATING_CONTAINER_ERROR"]
  - [dstack/_internal/cli/services/configurators/run.py, "Error (Runner error)"]
  - [npsvip/begger#3, "exec /bin/sh: exec format error"]

# ---- Broad kinds
missing-package:
  - [Python, "ModuleNotFoundError: No module named 'transfer_queue'"]
  - [Python, "ModuleNotFoundError: No module named 'flash_attn'"]
  - [verl/docs/faq/faq.rst, "ERROR: No matching distribution found for tensordict==0.6.2"]
remote-code:
  - [transformers/dynamic_module_utils.py, "ModuleNotFoundError: No module named 'transformers_modules'"]
binary-mismatch:
  - [vllm-project/vllm#4163, "ImportError: /site-packages/vllm/_C.cpython-38-x86_64-linux-gnu.so: undefined symbol: _ZN2at4_ops15to_dtype_layout4call"]
  - [verl-project/verl#1084, "AttributeError: '_OpNamespace' '_C' object has no attribute 'rms_norm'"]
  - [vllm-project/vllm#5736, "RuntimeError: operator torchvision::nms does not exist"]
  - [vllm-project/vllm#31789, "ModuleNotFoundError: No module named 'vllm._C'"]
  - [QwenLM/Qwen3-VL#51, "AttributeError: '_OpNamespace' '_C' object has no attribute 'gelu_quick'"]
  - [ZQPei/deep_sort_pytorch#189, "RuntimeError: No such operator torchvision::nms"]
  - [sunsmarterjie/yolov12#96, "ValueError: greenlet.greenlet size changed, may indicate binary incompatibility. Expected 152 from C header, got 40 from PyObject"]
missing-library:
  - [Python, "OSError: libamdhip64.so.6: cannot open shared object file: No such file or directory"]
package-shadowed:
  - [sgl-project/sglang#14398, "ImportError: cannot import name 'ServerArgs' from 'sglang' (unknown location)"]
package-versions:
  - [verl-project/verl#3638, "ImportError: cannot import name 'get_tcp_uri' from 'vllm.utils'"]
  - [vllm-project/vllm#16475, "ModuleNotFoundError: No module named 'vllm.vllm_flash_attn.fa_utils'"]
  - [vllm-project/vllm#9398, "TypeError: EngineArgs.__init__() got an unexpected keyword argument 'num_scheduler_steps'"]
  - [sgl-project/sglang#32754, "AttributeError: 'runtime_knobs' object has no attribute 'kernel_load_start_hook'"]
  - [vllm/model_executor/models/registry.py, "ValueError: Model architectures ['MyModelForCausalLM'] failed to be inspected. Please check the logs for more details."]
  - [tokenizers, "Exception: data did not match any variant of untagged enum ModelWrapper at line 1000 column 3"]
  - [transformers/models/auto/configuration_auto.py, "ValueError: 'my_model' is already used by a Transformers config, pick another name."]
  - [axolotl-ai-cloud/axolotl#514, "TypeError: varlen_fwd(): incompatible function arguments. The following argument types are supported:"]
reward-function:
  - [Python, "ValueError: signal only works in main thread of the main interpreter"]
  - [Python, "TypeError: compute_score() got an unexpected keyword argument 'data_source'"]
  - [Python, "IndexError: list index out of range", "reward.py:compute_score"]
not-picklable:
  - [Python, "TypeError: cannot pickle '_thread.lock' object"]
tensor-device:
  - [torch, "NotImplementedError: Cannot copy out of meta tensor; no data!"]
  - [torch, "RuntimeError: setStorage: sizes [2], strides [1], storage offset 0, and itemsize 4 requiring a storage size of 8 are out of bounds for storage of size 0"]
tensor-dtype:
  - [torch, "RuntimeError: expected m1 and m2 to have the same dtype, but got: float != c10::BFloat16"]
  - [torch, "RuntimeError: Input type (c10::BFloat16) and bias type (float) should be the same"]
tensor-shape:
  - [huggingface/trl#3375, "RuntimeError: The size of tensor a (17016944) must match the size of tensor b (896) at non-singleton dimension 1"]
  - [torch, "RuntimeError: shape '[2, 2]' is invalid for input of size 3"]
  - [verl/protocol.py, "AssertionError: key uid length 8 is not equal to batch size 16"]
  - [torch, "RuntimeError: stack expects each tensor to be equal size, but got [1] at entry 0 and [2] at entry 1"]
graph-capture:
  - [sglang/srt/model_executor/runner/decode_cuda_graph_runner.py, "Exception: Capture cuda graph failed: HIP error: operation failed due to a previous error during capture"]
  - [torch, "torch.AcceleratorError: CUDA error: operation not permitted when stream is capturing\nSearch for `cudaErrorStreamCaptureUnsupported' in https://docs.nvidia.com/cuda/cuda-runtime-api/group__CUDART__TYPES.html for more information."]
  - [torch, "torch.AcceleratorError: CUDA error: capturing stream has unjoined work\nSearch for `cudaErrorStreamCaptureUnjoined'"]
gpu-runtime-error:
  - [ROCm/pytorch#1276, "RuntimeError: HIP error: the operation cannot be performed in the present state"]
  - [THUDM/slime#2188, "torch.AcceleratorError: CUDA error: invalid argument"]
permission-denied:
  - [dstackai/dstack#1719, "PermissionError: [Errno 13] Permission denied: '/home/me/.dstack/ssh/config'"]
command-missing:
  - [bash, "bash: torchrun: command not found"]
file-missing:
  - [Python, "FileNotFoundError: [Errno 2] No such file or directory: '/data/x.jsonl'"]
network:
  - [Python, "socket.gaierror: [Errno -2] Name or service not known"]
  - [requests, "requests.exceptions.ReadTimeout: HTTPConnectionPool(host='10.0.0.1', port=4520): Read timed out. (read timeout=10)"]
unsupported-setting:
  - [verl/docs/faq/faq.rst, "NotImplementedError: TensorDict does not support membership checks with the `in` keyword."]
bad-setting:
  - [pydantic, "pydantic_core._pydantic_core.ValidationError: 1 validation error for ModelConfig\nseed\n  Input should be a valid integer"]
  - [vllm/lora/peft_helper.py, "ValueError: LoRA rank 64 is greater than max_lora_rank 16."]
  - [Python, "AssertionError", "megatron/training/arguments.py:validate_args"]
  - [PyYAML, "yaml.scanner.ScannerError: mapping values are not allowed here"]
  - [pydantic, "  Input should be a valid integer, unable to parse string as an integer [type=int_parsing, input_value='x', input_type=str]"]
kernel-launch:
  - [clr/hipamd/src/hip_error.cpp, "RuntimeError: HIP error: invalid configuration argument"]
file-race:
  - [Python, "OSError: [Errno 39] Directory not empty: '/shared/tmp'"]
timeout:
  - [ray/exceptions.py, "ray.exceptions.GetTimeoutError: Get timed out: some object(s) not ready."]
library-error:
  - [verl-project/verl#4308, "AttributeError: 'NoneType' object has no attribute 'result'", "vllm/v1/engine/core.py:step"]
  - [THUDM/slime#1221, "AssertionError: (torch.Size([]), 0, 77856768)", "megatron/core/optimizer/distrib_optimizer.py:sharded_param_state_dp_reshardable"]
interrupted:
  - [torch/distributed/elastic/multiprocessing/api.py, "torch.distributed.elastic.multiprocessing.api.SignalException: Process 12 got signal: 1"]
  - [galaxyproject/pulsar#408, "slurmstepd: error: *** JOB 1000 ON node1 CANCELLED AT 2025-08-19T17:09:34 DUE TO TIME LIMIT ***"]
  - [SystemsGenetics/GEMmaker#242, "slurmstepd: error: *** JOB 1000 ON node1 CANCELLED AT 2021-06-18T13:05:36 DUE TO PREEMPTION ***"]
connection-lost:
  - [gpustack/gpustack#5568, "EOFError"]
  - [torch/lib/libtorch_cpu.so, "torch.distributed.DistNetworkError: Failed to recv, got 0 bytes. Connection was likely closed."]
engine-died:
  - [vllm/v1/engine/utils.py, "RuntimeError: Engine core initialization failed. See root cause above. Failed core proc(s): {}"]
  - [THUDM/slime#1998, "Exception: Server process terminated unexpectedly."]
  - [sglang/srt/entrypoints/engine.py, "RuntimeError: Rank 0 scheduler died during initialization (exit code: -9)."]
  - [vllm-project/vllm#42362, "vllm.v1.engine.exceptions.EngineDeadError: EngineCore encountered an issue. See stack trace (above) for the root cause."]

# ---- What healthy jobs print, and go on
harmless:
  - [verl-project/verl#4370, "Warning: Failed to set NUMA affinity: libnuma.so: cannot open shared object file: No such file or directory"]
  - [ROCm/aiter#1395, "ERROR 11-12 15:30:30 [config.py:306] Error retrieving safetensors: Repo id must be in the form 'repo_name' or 'namespace/repo_name': '/models/a'., retrying 1 of 2"]
  - [torch_memory_saver, "[torch_memory_saver.cpp] cuMemCreate CUDA_ERROR_OUT_OF_MEMORY (may not be an issue e.g. torch allocator will free cache and retry)"]
  - [AMDResearch/hpcfund#86, "a.py:4: UserWarning: bgemm_internal_cublaslt error: HIPBLAS_STATUS_INTERNAL_ERROR when calling hipblasLtMatmul. Will attempt to recover by calling cublas instead."]
  - [ROCm/rccl#1683, "NCCL WARN HSA_NO_SCRATCH_RECLAIM is not set with rocm older than 6.4, this has perf impact!"]
  - [ROCm/aiter#5266, "[aiter] waiting for baton release at /root/.aiter/build/lock_module_rmsnorm"]
  - [vllm-project/vllm#37250, "INFO 03-08 17:27:28 [shm_broadcast.py:548] No available shared memory broadcast block found in 60 seconds."]
  - [vllm/utils/network_utils.py, "INFO 03-08 17:27:28 [network_utils.py:9] Port 8000 is already in use, trying port 8001"]
  - [vllm/platforms/rocm.py, "WARNING 03-08 17:27:28 [rocm.py:39] Failed to import from vllm._C with ImportError('libcuda.so.1: cannot open shared object file')"]
  - [verl-project/verl#4057, "WARNING 11-08 04:43:11 [block_pool.py:304] Failed to reset prefix cache because some blocks (512) are not freed yet"]
  - [sglang/srt/utils/watchdog.py, "Scheduler watchdog timeout (self.watchdog_timeout=300, self.soft=True)"]
  - [sgl-project/sglang#5775, "[2025-04-27 07:30:56 TP0] The following error message 'operation scheduled before its operands' can be ignored."]
  - [sglang/srt/managers/scheduler.py, "[2025-08-14 23:22:40 TP7] KV cache pool is full. Retract requests. #retracted_reqs: 1"]
  - [ray/_private/utils.py, "WARNING utils.py:1 -- Python patch version mismatch: The cluster was started with:"]
  - [pytorch/pytorch#60477, "MIOpen(HIP): Warning [FindWinogradSolutions] sqlite_db.cpp:109: open memvfs: unable to open database file"]
  - [Dao-AILab/flash-attention#2580, "[aiter] Current hipcc not support: -mllvm -amdgpu-coerce-illegal-types=1, skip it."]
  - [vllm-project/aibrix#927, "INFO 04-01 02:46:00 ray_utils.py:214] Waiting for creating a placement group of specs for 10 seconds."]
  - [takuseno/d3rlpy#42, "torch/autograd/__init__.py:130: UserWarning: CUDA initialization: Found no NVIDIA driver on your system. Please check that you have an NVIDIA GPU and installed a driver"]
  - [libibverbs, "libibverbs: Warning: RLIMIT_MEMLOCK is 32768 bytes.\n    This will severely limit memory registrations."]
