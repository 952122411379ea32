# Ray, and the host's limits that it runs into. docs/diagnosis.md explains the format.

- category: ray-version-mismatch
  rank: error
  phrases:
    # Not "Python patch version mismatch", which Ray only warns of.
    - "Error: Version mismatch: The cluster was started with"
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
    - "Detected # oom-kill event"
    - "Detected # oom_kill event"
    - "DefaultCPUAllocator: can't allocate memory"
  last_error:
    - '^(\w+\.)*_?(Array)?MemoryError|\[Errno 12\] Cannot allocate memory|std::bad_alloc|is killed by signal: Killed'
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
  cause: >-
    A process reached its limit on open files. Ray needs several for each CPU, and so does each data
    loader worker.
  fix: >-
    clusterctl gives a job its container's hard limit, `ulimit -Hn`; raise that with "default-ulimits"
    in /etc/docker/daemon.json. Elsewhere, run `ulimit -n $(ulimit -Hn)` before `ray start`.
  # Late in a run it is a leak, which a restart clears.
  retryable: true

- category: thread-limit
  rank: error
  phrases:
    - "pthread_create failed*Resource temporarily unavailable"
    - "pthread_create: Resource temporarily unavailable"
    - "thread: Resource temporarily unavailable"
    - "Thread creation failed: Resource temporarily unavailable"
    - "RuntimeError: can't start new thread"
  last_error:
    - Resource temporarily unavailable
  cause: >-
    The limit on processes and threads is reached. Ray starts a worker for each CPU, and each starts
    threads for each CPU.
  fix: >-
    Raise `ulimit -u` and the container's pids limit, give Ray fewer CPUs (verl:
    ray_kwargs.ray_init.num_cpus), or give --env OMP_NUM_THREADS=1.
  retryable: true

- category: ray-worker-start
  rank: lost-contact
  phrases:
    - Failed to register worker*to Raylet
    - Unable to register worker with raylet
  last_words:
    - have not registered within the timeout
  cause: >-
    Ray's workers could not register with their raylet. It has died, or it started more workers than
    the CPUs and limits of this container can bear.
  fix: >-
    Give Ray no more CPUs than the job has (verl: ray_kwargs.ray_init.num_cpus), raise `ulimit -n` and
    `ulimit -u`, and read raylet.out and dashboard_agent.log in /tmp/ray/session_latest/logs.
  retryable: true

- category: ray-agent
  rank: lost-contact
  phrases:
    - No available agent to submit job
    - The raylet fate shares with the agent
    - The raylet exited immediately because*agent
    - Job supervisor actor failed to start within
  cause: Ray's agent on a node is dead or out of reach, so Ray cannot start jobs there.
  fix: >-
    Read dashboard_agent.log in /tmp/ray/session_latest/logs. The usual causes are a taken port, a
    proxy, a low `ulimit -u`, and an install without `ray[default]`. Then start Ray afresh.
  retryable: true

- category: ray-unreachable
  rank: lost-contact
  last_error:
    - Could not find any running Ray instance|Failed to connect to Ray at address|ray client connection timeout
    - Failed to connect to GCS|Unable to connect to GCS|Timed out while waiting for GCS|Could not read .* from GCS
  last_words:
    - Failed to connect to GCS at address|Timed out while waiting for GCS|Unable to connect to GCS
  cause: >-
    No Ray head answers at that address. It is not running, a firewall or proxy is between, or the
    address is stale.
  fix: >-
    Start the head first, check RAY_ADDRESS and no_proxy, and open Ray's ports between the hosts. To
    forget a dead cluster, stop Ray on that host and remove /tmp/ray/ray_current_cluster.
  retryable: true

- category: ray-resources
  rank: unknown
  last_error:
    - 'register_center|cannot be satisfied in this ray cluster|(Actor|Task)UnschedulableError'
    - 'Cannot provide a placement group|number of required GPUs exceeds|has no GPU available'
  last_words:
    - No available node types can fulfill|cannot be scheduled right now|Waiting for creating a placement group
    - Waiting for register center actor
  cause: The job asks Ray for more GPUs or CPUs than are free, so its workers are never placed.
  fix: >-
    Compare `ray status` with the job's nodes and GPUs per node. Every node must have joined, and no
    earlier job may hold its GPUs: `clusterctl ray down` starts afresh.
  retryable: true

- category: ray-runtime-env
  rank: unknown
  last_error:
    - RuntimeEnvSetupError|runtime_env setup failed|Failed to (set ?up|upload) (runtime env|package|working_dir)
    - Package size .* exceeds the maximum|Request failed with status code 413
  cause: Ray could not upload the working folder or install the job's runtime environment.
  fix: >-
    Read runtime_env_agent.log on the node. Put packages in the image, and keep data and checkpoints
    out of the working folder.
  retryable: true

- category: ray-socket-path
  rank: error
  last_error:
    - AF_UNIX path (length cannot exceed|too long)
  cause: The path of the temporary folder is too long for a socket's name.
  fix: Set RAY_TMPDIR and TMPDIR to a short path, such as /tmp.
  retryable: false

- category: ray-object-store
  rank: error
  last_error:
    - ObjectStoreFullError|object store is full of objects
  cause: Ray's object store is full of objects that are still in use.
  fix: Use smaller batches, or give Ray more with --object-store-memory and a larger /dev/shm.
  retryable: true

- category: disk-nearly-full
  rank: warning
  phrases:
    - "is over #% full, available space:"
  cause: The disk that holds Ray's temporary folder is nearly full, so Ray cannot spill objects to it.
  fix: Free space there, or point RAY_TMPDIR at a larger disk.
  retryable: false

- category: ray-crash
  rank: lost-contact
  phrases:
    - An unexpected system state has occurred. You have likely discovered a bug in Ray
    - "Check failed: objects_valid"
  cause: One of Ray's own checks failed, which ends the process.
  fix: Try again. If it stays, use another release of Ray; its tracker has the text after "Check failed".
  retryable: true

- category: node-lost
  rank: lost-contact
  phrases:
    - has missed too many heartbeats
    - The actor died because its node has died
    - The actor is dead because its node has died
    - Failed to connect to GCS within
    - instance_unreachable
    - (instance unreachable)
  last_error:
    - 'NodeDiedError|LocalRayletDiedError|OwnerDiedError|ObjectLostError|its owner has died|ActorUnavailableError'
  cause: A host, or Ray on it, stopped answering. It died, ran out of RAM, or is too busy to answer in time.
  fix: >-
    Look at that host's `dmesg` and at the raylet's and GCS's logs in /tmp/ray. Run `clusterctl doctor`;
    `submit --exclude HOST` leaves a bad host out.
  retryable: true

- category: native-crash
  rank: lost-contact
  phrases:
    - "Fatal Python error: Segmentation fault"
    - "Fatal Python error: Illegal instruction"
    - "Fatal Python error: Floating point exception"
    - Segmentation fault (core dumped)
    - Illegal instruction (core dumped)
    - Floating point exception (core dumped)
    - exited on signal 11 (Segmentation fault)
    - SIGSEGV received at time=
    - "Caught signal 11 (Segmentation fault"
    - "Signal 11 (SIGSEGV) received by PID"
    - "Signal: Segmentation fault (11)"
    - Job entrypoint command failed with exit code -11
    - Job entrypoint command failed with exit code 139
  last_error:
    - (signal |Signals.)SIGSEGV|Segmentation fault|Segfault encountered|double free or corruption|invalid pointer$
  cause: Compiled code crashed. Most often a library was built for another torch, ROCm or CPU, or has a bug.
  fix: >-
    The top frame of the stack names the library (--env PYTHONFAULTHANDLER=1 prints one). Use an image
    whose packages were built together, or another release of that library.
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
    - Job entrypoint command failed with exit code -6
    - Job entrypoint command failed with exit code 134
  last_error:
    - 'DataLoader worker .* exited unexpectedly|BrokenProcessPool|terminated with signal SIGKILL|died with <Signals.SIGKILL'
  last_words:
    - '(^|\d )Killed( {2,}|$)'
  cause: A process was killed or crashed without leaving an error of its own, most often for lack of RAM.
  fix: >-
    Look in that host's `dmesg` for the kernel's out-of-memory killer or a GPU reset. For RAM, offload
    less to the CPU, or use smaller batches or fewer data loader workers.
  retryable: true
