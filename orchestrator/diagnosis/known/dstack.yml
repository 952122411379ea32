# dstack, Docker and SSH. docs/diagnosis.md explains the format.

- category: dstack-no-offers
  rank: error
  phrases:
    - No matching fleet found
    - No matching instance offers available
    - failed_to_start_due_to_no_capacity
    - "Failed to provision in fleet*offers, all failed"
  cause: dstack found no free hosts that fit the task.
  fix: >-
    The fleet needs `placement: cluster` and enough idle hosts that match the task's `resources`, disk
    included; see `clusterctl fleet status`.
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
    - Unsupported key type. The key type should be
    - Cannot parse private key, key type is not supported
    - User SSH key doesn't match
  cause: >-
    The dstack server lacks a host's SSH key or cannot read it, or this machine has a stale copy of
    the user's.
  fix: >-
    Apply the fleet with `clusterctl fleet up` and an RSA, ECDSA or Ed25519 key with no passphrase;
    remove a stale key from ~/.dstack/ssh.
  retryable: false

- category: image-pull
  rank: error
  phrases:
    - Error pulling configuration for image
    - pull access denied for
    - "manifest for*not found: manifest unknown"
    - "Error response from daemon: manifest unknown"
  cause: The image does not exist under that name, or its registry cannot be reached.
  fix: Check the name. An image built on the hosts needs a tag other than `latest`.
  retryable: false

- category: image-pull-timeout
  rank: error
  phrases:
    - image pull interrupted*context deadline exceeded
  cause: The pull ran out of time. dstack allows 20 minutes, unpacking included.
  fix: >-
    Try again, or run `sudo docker pull IMAGE` on the hosts first. dstack pulls the tag `latest`
    every time.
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
    - "Error response from daemon*: denied: denied"
  cause: The registry wants a login for this image.
  fix: Run `sudo docker login REGISTRY` on each host. A task for plain dstack needs `registry_auth`.
  retryable: false

- category: image-without-sshd
  rank: error
  phrases:
    - Unable to locate package openssh-server
    - Package 'openssh-server' has no installation candidate
  cause: >-
    The image has no sshd, which dstack needs, and the container cannot reach a package mirror to
    install one.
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

- category: dstack-ssh-connect
  rank: error
  phrases:
    - SSH connection to the*with keys*was unsuccessful
    - "Failed to add SSH instance in #s"
  last_error:
    - 'SSH\w*Error|SSH tunnel|Can.t connect to the remote host|Permission denied \(publickey'
    - 'ssh: connect to host|Host key verification failed|Error reading SSH protocol banner'
  last_words:
    - SSH tunnel failed|Can.t connect to the remote host
  cause: >-
    SSH to the host or its container failed. The address, port, user or key is wrong, or a firewall
    is between.
  fix: >-
    Try `ssh -i KEY USER@HOST` from the dstack server's machine. The user needs sudo with no password,
    and sshd needs AllowTcpForwarding; `clusterctl doctor` checks the hosts.
  retryable: true

- category: host-sudo
  rank: error
  phrases:
    - "sudo: a password is required"
    - "sudo: a terminal is required to read the password"
  cause: The SSH user cannot use sudo without a password, which dstack needs.
  fix: Give that user NOPASSWD in /etc/sudoers.d on each host.
  retryable: false

- category: dstack-network
  rank: error
  phrases:
    - Failed to locate internal IP address on the given network
    - Specified internal IP not found among instance interfaces
  cause: The host has no address in the fleet's `network`, or not the `internal_ip` that is given.
  fix: Correct it to an address that `ip addr` shows on the host.
  retryable: false

- category: dstack-shim
  rank: error
  phrases:
    - The dstack-shim service doesn't start
    - "dstack-shim.service: Failed with result"
    - Cannot get host_info
    - Cannot get HealthcheckResponse
  cause: dstack's shim does not start on the host.
  fix: >-
    Read `journalctl -u dstack-shim` there. It needs Docker running, a working GPU driver, and a way to
    download its binaries.
  retryable: false

- category: dstack-start-timeout
  rank: lost-contact
  phrases:
    - waiting_runner_limit_exceeded
    - waiting_instance_limit_exceeded
    - (Waiting runner limit exceeded)
    - (Waiting instance limit exceeded)
    - Runner did not become available within
    - Provisioning timeout expired
  cause: The host or the job's container did not answer in time.
  fix: >-
    Check that the server reaches the host by SSH, read `journalctl -u dstack-shim` there, and pull
    a large image beforehand.
  retryable: true

- category: dstack-host-lost
  rank: lost-contact
  phrases:
    - interrupted_by_no_capacity
  cause: dstack lost its connection to the host. It was taken back or restarted, or its shim failed.
  fix: Check the host and `journalctl -u dstack-shim` there, and try again.
  retryable: true

- category: dstack-server
  rank: error
  phrases:
    - Failed to connect to dstack server
    - is denied. Please check your access token
    - The client/CLI version*is incompatible with the server version
  cause: >-
    The dstack server is not running at that address, refuses the token, or is of another release
    than the client.
  fix: Start the server, check the URL and token in ~/.dstack/config.yml, and use one release for both.
  retryable: false

- category: dstack-server-error
  rank: unknown
  last_error:
    - 'database is locked|QueuePool limit of size|Unexpected error: status code 5'
  cause: >-
    The dstack server failed on a request. If its database is locked, SQLite has more writers than
    it can bear.
  fix: Read the server's log, try again, and use its newest release. For many hosts or runs, give it Postgres.
  retryable: true

- category: dstack-volume
  rank: error
  phrases:
    - error code VOLUME_ERROR
    - "Termination reason: VOLUME_ERROR"
    - (Volume error)
    - Failed to attach volume
  cause: A volume of the task does not exist, is in another region, or is attached to another run.
  fix: See `dstack volume list`, and stop the run that holds it.
  retryable: true

- category: dstack-time-limit
  rank: error
  phrases:
    - max_duration_exceeded
    - Max duration exceeded
  cause: The job ran for longer than its `max_duration`.
  fix: "Raise it, or give `max_duration: off`."
  retryable: false

- category: container-start
  rank: lost-contact
  phrases:
    - OCI runtime create failed
    - creating_container_error
    - Error (Runner error)
    - ": exec format error"
  cause: Docker could not create or start the container.
  fix: >-
    The rest of the message, or `journalctl -u dstack-shim` on the host, says why. Check the image's
    architecture and entry point, the mounts, and the host's GPU runtime.
  retryable: true
