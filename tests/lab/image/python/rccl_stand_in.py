"""Stands in for RCCL's choice of transport, from the settings that a process really has."""

import json
import os
import socket
from pathlib import Path

FAULTS = Path("/opt/truth")
TRUTH = json.loads((FAULTS / "host.json").read_text())
NICS = Path("/sys/class/infiniband")
HOST = socket.gethostname()


def debug(level, message):
    if os.environ.get("NCCL_DEBUG") not in (level, "INFO"):
        return
    place = "transport/net_ib.cc:1 " if level == "WARN" else ""
    name = os.environ.get("NCCL_DEBUG_FILE", "/dev/stdout").replace("%p", str(os.getpid()))
    with Path(name).open("a") as file:
        file.write(f"{HOST}:{os.getpid()}:{os.getpid()} [0] {place}NCCL {level} {message}\n")


def fail(message):
    debug("WARN", message)
    print(f"{HOST}: Test NCCL failure common.cu:1 'unhandled system error / '", flush=True)
    os._exit(3)


def selects(variable, name):
    """RCCL's lists: prefixes, or whole names after "=". An empty list takes everything."""
    spec = os.environ.get(variable, "")
    entries = spec.lstrip("=").split(",")
    return any(name == e if spec.startswith("=") else name.startswith(e) for e in entries)


def port_file(nic, name):
    return (NICS / nic / "ports/1" / name).read_text().strip()


def usable_nics(in_training=False):
    is_off = os.environ.get("NCCL_IB_DISABLE") == "1" or os.environ.get("NCCL_NET") == "Socket"
    if is_off or not NICS.is_dir():
        return []
    # The image's own provider does not fit this kernel driver.
    if "/mnt/host/usr/local/lib/libbnxt_re" not in Path("/proc/self/maps").read_text():
        return []
    if in_training and (FAULTS / "image-provider").exists():
        print(
            "libibverbs: Warning: Driver bnxt_re does not support the kernel ABI of 8 "
            "(supports 1 to 1) for device /sys/class/infiniband/bnxt_re0"
        )
        return []
    names = sorted(path.name for path in NICS.iterdir())
    return [n for n in names if selects("NCCL_IB_HCA", n) and "ACTIVE" in port_file(n, "state")]


def connect_over(nics):
    """This host's line rate to the others, in GB/s."""
    if not nics:
        debug("INFO", "NET/IB : No device found.")
        debug("INFO", "Channel 00/0 : 0[0] -> 8[0] [send] via NET/Socket/0")
        return 2.5
    # As in a virtual machine without its topology file, where every NIC seems far from its GPU.
    staged = (FAULTS / "no-gpudirect").exists()
    for number, nic in enumerate(nics):
        gid = os.environ.get("NCCL_IB_GID_INDEX", str(TRUTH["gid_index"]))
        if nic not in TRUTH["rails"] or gid != str(TRUTH["gid_index"]):
            fail(f"Call to ibv_modify_qp failed with 110 Connection timed out, on dev {nic}:1")
        if staged:
            debug("INFO", f"GPU Direct RDMA Disabled for GPU 0 / HCA {number} (distance 7 > 5)")
        way = f"NET/IB/{number}{'' if staged else '/GDRDMA'}"
        debug("INFO", f"Channel 0{number}/0 : 0[0] -> 8[0] [send] via {way}")
    # Each NIC carries an equal share, so the slowest sets the pace.
    return len(nics) * min(map(rate_of, nics)) / (64 if staged else 8)


def rate_of(nic):
    lossy = (FAULTS / "slow-rail").exists() and (FAULTS / "slow-rail").read_text().strip() == nic
    return float(port_file(nic, "rate").split()[0]) / (2 if lossy else 1)
