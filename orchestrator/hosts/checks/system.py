"""A host's login, kernel and disks."""

from collections.abc import Iterator

from orchestrator.models.cluster import Host
from orchestrator.models.finding import Finding, unknown
from orchestrator.node.host.runtime import RuntimeFacts
from orchestrator.util.durations import format_duration

# clusterctl's own floors: two ROCm images, a 7B model with its data, and two PPO checkpoints of it.
_NEEDED_GB = {"images": 100, "models": 50, "checkpoints": 350}


def check(host: Host) -> Iterator[Finding]:
    yield from _iommu(host)
    yield from _numa_balancing(host)
    yield from _acs(host)
    if host.live:
        yield from _access(host.live)
        yield from _disks(host.live)
        yield from _kernel_log(host.live)
    else:
        yield unknown("disk", "free disk space", "df -h")
        yield unknown("clock", "the clock", "timedatectl")


def _access(access: RuntimeFacts) -> Iterator[Finding]:
    if access.sudo_problem:
        yield Finding(
            "sudo",
            "error",
            f"sudo does not run silently and without a password: {access.sudo_problem}",
            "dstack needs both; install sudo, and give this user NOPASSWD in /etc/sudoers.d",
        )
    if access.docker_problem:
        yield Finding(
            "docker",
            "error",
            f"Docker does not work: {access.docker_problem}",
            "install Docker Engine, then: sudo systemctl enable --now docker",
        )
    if not access.has_curl:
        yield Finding("curl", "error", "curl is missing, and dstack needs it", "install curl")
    if access.login_noise:
        yield Finding(
            "login",
            "error",
            f"logging in prints {access.login_noise!r}, which dstack takes for a failed install",
            "let ~/.bashrc and its like print only in interactive shells",
        )
    if not access.allows_forwarding:
        message = "sshd forbids port forwarding, by which dstack reaches its jobs"
        yield Finding("forwarding", "error", message, "set AllowTcpForwarding yes in sshd_config")


def _iommu(host: Host) -> Iterator[Finding]:
    health = host.health
    if health.is_virtual:
        return  # the IOMMU that matters is the hypervisor's
    if health.command_line is None:
        yield unknown("iommu", "the kernel's command line", "cat /proc/cmdline")
    elif not {"iommu=pt", "iommu.passthrough=1"} & set(health.command_line.split()):
        yield Finding(
            "iommu",
            "warning",
            "iommu=pt is not on the kernel's command line, so RCCL can hang",
            "add iommu=pt to GRUB_CMDLINE_LINUX in /etc/default/grub, sudo update-grub, and reboot",
        )


def _numa_balancing(host: Host) -> Iterator[Finding]:
    health = host.health
    if health.numa_balancing is None:
        yield unknown("numa-balancing", "NUMA balancing", "sysctl kernel.numa_balancing")
    elif health.numa_balancing:
        yield Finding(
            "numa-balancing",
            "warning",
            "NUMA balancing is on, which makes RCCL's speed uneven",
            "sudo sysctl kernel.numa_balancing=0, and keep it in /etc/sysctl.d",
        )


def _kernel_log(live: RuntimeFacts) -> Iterator[Finding]:
    """Never an error: the log tells of the past, and the other checks of what is left of it."""
    if live.kernel_events is None:
        yield unknown("kernel-log", "the kernel's log", "sudo dmesg")
    for event in live.kernel_events or []:
        times = f" {event.count} times, last" if event.count > 1 else ""
        yield Finding(
            "kernel-log",
            "warning",
            f"the kernel reported {event.kind}{times} "
            f"{format_duration(event.age_seconds)} ago: {event.line}",
            "read `sudo dmesg -T` around it; if it comes again, tell the provider",
        )


def _acs(host: Host) -> Iterator[Finding]:
    bridges = host.health.bridges_with_acs
    if host.health.is_virtual:
        return  # a virtual machine needs ACS, and its bridges are the hypervisor's
    if bridges is None:
        yield unknown("acs", "PCIe ACS", "sudo lspci -vvv | grep ACSCtl")
    elif bridges:
        yield Finding(
            "acs",
            "warning",
            f"ACS is on at {', '.join(bridges)}, which sends GPUDirect traffic through the CPU",
            "turn ACS off in the BIOS, or for each of them until the next boot: "
            f"sudo setpci -s {bridges[0]} ECAP_ACS+0x6.w=0000",
            device=bridges[0],
        )


def _disks(live: RuntimeFacts) -> Iterator[Finding]:
    uses: dict[int, list[str]] = {}
    for use, disk in live.disks.items():
        if disk is None:
            yield unknown("disk", f"free disk space for {use}", "df -h")
        else:
            uses.setdefault(disk.device, []).append(use)
    for sharing in uses.values():
        disks = [disk for use in sharing if (disk := live.disks[use])]
        free, needed = disks[0].free_bytes / 1e9, sum(_NEEDED_GB[use] for use in sharing)
        if free < needed:
            yield Finding(
                "disk",
                "error" if free < 1 else "warning",
                f"{free:.0f} GB are free for {' and '.join(sharing)} in "
                f"{', '.join(disk.folder for disk in disks)}; a 7B run needs about {needed}",
                "free some, or name a larger disk with --cache-dir, --checkpoint-dir or "
                "Docker's data-root",
            )
