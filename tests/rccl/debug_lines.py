"""RCCL's debug lines, in the formats of its source."""


def said(host, message):
    return f"{host}:70:90 [0] NCCL INFO {message}\n"


def channels(host, off=(), network="IB", first_rank=0):
    """A host's eight NICs and a channel over each. Those in `off` have no GPUDirect."""
    nics = " ".join(f"[{nic}]bnxt_re{nic}:1/RoCE" for nic in range(8))
    lines = [f"NET/IB : Using {nics} [RO]; OOB eth0:10.0.0.11<0>"]
    for nic in range(8):
        ends = f"{first_rank + nic}[{nic}] -> {(first_rank + nic + 8) % 16}[{nic}]"
        way = f"NET/{network}/{nic}{'' if nic in off else '/GDRDMA'}"
        lines.append(f"Channel 0{nic}/0 : {ends} [send] via {way} comm 0x3a61 nRanks 16")
    return "".join(said(host, line) for line in lines)


def far(host):
    """What RCCL says of every GPU and NIC that are not neighbours."""
    return "".join(
        said(host, f"GPU Direct RDMA Disabled for GPU {gpu}5000 / HCA {nic} (distance {far} > 5)")
        for gpu in range(8)
        for nic in range(8)
        if gpu != nic and (far := 7 if gpu // 4 == nic // 4 else 8)
    )
