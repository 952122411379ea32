"""Which environment variables bear on the fabric. The check gets these exactly as the job does."""

from __future__ import annotations

import re
from typing import Mapping

# What RCCL, its network plugins and the libraries below them read.
RCCL_PREFIXES = ("NCCL_", "RCCL_", "HSA_", "IONIC_", "BNXT_", "MLX5_", "IBV_", "RDMAV_")
_FABRIC_PREFIXES = (*RCCL_PREFIXES, "GLOO_", "HIP_", "ROCM_", "UCX_", "OMPI_", "LD_")
# AMD's ANP plugin reads this one, which has no prefix.
ANP_VARIABLE = "NET_OPTIONAL_RECV_COMPLETION"
# A comma-separated list of the variables that the user set, which nothing else may change.
KEEP_VARIABLE = "CLUSTERCTL_KEEP"

_SECRET_NAME = re.compile(
    r"(^|_)(TOKEN|SECRET|PASSWORD|PASSWD|(API|ACCESS|PRIVATE)_?KEY)($|_)", re.I
)


def fabric_env(env: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in env.items()
        if name.startswith(_FABRIC_PREFIXES) or name in (ANP_VARIABLE, "PATH")
    }


def looks_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def variable_forcing_tcp(env: Mapping[str, str]) -> str | None:
    if env.get("NCCL_NET", "").lower() == "socket":
        return "NCCL_NET"
    return None if env.get("NCCL_IB_DISABLE", "0") in ("0", "") else "NCCL_IB_DISABLE"


def selects_nic(hca_list: str, name: str) -> bool:
    """NCCL_IB_HCA as RCCL reads it: "^" excludes, "=" asks for whole names, ":" adds a port."""
    excludes = hca_list.startswith("^")
    entries = hca_list[1:] if excludes else hca_list
    whole = entries.startswith("=")
    wanted = [entry.partition(":")[0] for entry in entries.lstrip("=").split(",") if entry]
    listed = any(name == entry if whole else name.startswith(entry) for entry in wanted)
    return (listed or not wanted) != excludes
