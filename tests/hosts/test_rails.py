"""Which NICs are the rails, in virtual machines and beside other NICs."""

import subprocess
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.errors import Failed
from orchestrator.hosts.checks import examine, reachability
from orchestrator.models.cluster import ClusterSpec
from orchestrator.node.host import runtime
from orchestrator.node.host.probe import HostFacts, PciDevice, RdmaNic
from orchestrator.node.host.rails import find_rails
from orchestrator.node.host.site_settings import Setting
from orchestrator.provision import host_check
from orchestrator.rccl.threshold import cluster_threshold
from tests.builders import host_of
from tests.hosts.conftest import kinds, known
from tests.lab.sysfs import Machine, Nic

IPV6, LINK_LOCAL = "fc01:0000:0000:0007:0000:0000", "fe80:0000:0000:0000:0000:0000"


def virtual_machine(flat_pci=True, gpus=2, **of_nics):
    nics = [Nic(f"mlx5_{n}", f"eth{n + 2}", n, "mlx5", "101e", **of_nics) for n in range(gpus)]
    return Machine(gpus=gpus, gpu_id="75b0", nics=nics, flat_pci=flat_pci, virtual=True)


def two(host):
    return [host, host.model_copy(update={"name": "gpu-2"})]


@pytest.mark.parametrize("flat_pci", [True, False])
@pytest.mark.parametrize(
    ("fault", "check"),
    [({"active": False}, "rdma-port"), ({"has_rdma_device": False}, "rdma-driver")],
)
def test_dead_or_undriven_rails_are_a_broken_fabric(flat_pci, fault, check):
    hosts = two(host_of(virtual_machine(flat_pci, **fault)))
    assert {each.check for each in known(*hosts) if each.severity == "error"} == {check}
    cluster = ClusterSpec("f", 2, hosts[0].gpu_models[0], 2, hosts)
    assert cluster.uses_rdma
    assert cluster_threshold(cluster).busbw > 40
    with pytest.raises(Failed) as refusal:
        host_check.require_usable(examine(hosts, {}), with_fabric=True)
    assert "NCCL_IB_DISABLE=1" in refusal.value.problems[-1].hint
    assert "--skip-check" in refusal.value.problems[-1].hint
    assert not host_check.errors_in(examine(hosts, {"NCCL_IB_DISABLE": "1"}))


@pytest.mark.parametrize(
    ("machine", "env", "reason"),
    [
        (Machine(gpus=1), {}, "no back-end NIC was found"),
        (virtual_machine(), {"NCCL_IB_DISABLE": "1"}, "NCCL_IB_DISABLE=1 is set"),
        (virtual_machine(), {"NCCL_NET": "Socket"}, "NCCL_NET=Socket is set"),
        (virtual_machine(active=False), {}, "none of its back-end NICs works"),
    ],
)
def test_several_hosts_without_rdma_are_told_so(caplog, machine, env, reason):
    hosts = two(host_of(machine))
    host_check.require_usable(examine(hosts[:1], env), with_fabric=False)
    assert "TCP" not in caplog.text
    host_check.require_usable(examine(hosts, env), with_fabric=False)
    assert (
        f"gpu-1, gpu-2: no RDMA: {reason}, so traffic between the hosts goes over TCP"
        in caplog.text
    )


def test_an_infiniband_port_with_a_link_lacks_a_subnet_manager():
    host = host_of(virtual_machine(flat_pci=False, gpus=1, link_layer="InfiniBand", active=False))
    assert "cable" in known(host)[0].fix
    host.health.nics["mlx5_0"].physical_state = "5: LinkUp"
    assert "subnet manager" in known(host)[0].fix


@pytest.mark.parametrize(
    ("prefix", "index", "family", "found"),
    [(IPV6, "3", "AF_INET6", []), (LINK_LOCAL, "1", None, [("rdma-gid", "warning")])],
)
def test_rails_without_ipv4_get_their_slot(prefix, index, family, found):
    host = host_of(virtual_machine(flat_pci=False, gid_prefix=prefix))
    env = host.fabric.env
    assert (env["NCCL_IB_GID_INDEX"], env.get("NCCL_IB_ADDR_FAMILY")) == (index, family)
    assert kinds(known(host)) == found


def test_a_host_whose_rails_have_no_addresses_yet_is_the_odd_one():
    bare = host_of(replace(virtual_machine(flat_pci=False, gid_prefix=LINK_LOCAL), name="bare"))
    found = examine([bare, host_of(virtual_machine(flat_pci=False))], {})
    assert [(name, each.check) for name, each in host_check.errors_in(found)] == [
        ("bare", "rdma-gid")
    ]


def test_ipv6_rails_are_pinged_by_place_with_packets_of_roces_size():
    machine = virtual_machine(flat_pci=False, gid_prefix=IPV6)
    hosts = [host_of(replace(machine, name=name)) for name in ("a", "b")]
    for host in hosts:
        for each in host.facts.interfaces:
            each.ipv6_addresses = ["fe80::1/64", f"fc01:{host.name}:{each.name[-1]}::1/64"]
    paths = [path for path in reachability.paths_to_try(hosts) if path.source.host == "a"]
    assert [(str(p.source.address.ip), str(p.target.address.ip), p.source.mtu) for p in paths] == [
        (f"fc01:a:{n}::1", f"fc01:b:{n}::1", 4200) for n in (2, 3)
    ]


@pytest.mark.parametrize(
    ("source", "target", "size_and_target"),
    [
        ("10.1.0.1", "10.1.0.2", ("4172", "10.1.0.2")),
        ("fc01::1", "fc01::2", ("4152", "fc01::2")),
        ("fe80::1", "fe80::2", ("4152", "fe80::2%eth2")),
    ],
)
def test_a_ping_with_its_headers_fills_the_packet(monkeypatch, source, target, size_and_target):
    sent = []

    def ping(*argv):
        sent.append(argv[-2:])
        return subprocess.CompletedProcess(argv, 0, b"", b"")

    monkeypatch.setattr(runtime, "run", ping)
    assert runtime.ping_rails([("eth2", source, target, 4200)]) == ["full"]
    assert sent == [size_and_target]


def test_a_port_that_reports_100_runs_at_its_netdevs_speed(sysroot):
    for number in range(4):
        sysroot.put(f"sys/class/infiniband/bnxt_re{number}/ports/1/rate", "100 Gb/sec (4X EDR)")
    host = sysroot.host()
    assert ([nic.rate_gbps for nic in host.fabric.rails], known(host)) == ([400] * 4, [])
    for number in range(4):
        sysroot.put(f"sys/class/net/ens{number + 1}np0/speed", "100000")
    assert kinds(known(sysroot.host())) == [("rdma-speed", "warning")]


def test_a_flat_pci_tree_needs_a_topology_file_and_a_virtual_machine_no_iommu_setting():
    host = host_of(virtual_machine())
    host.health.command_line = "ro quiet"
    assert kinds(known(host)) == [("rdma-topology", "warning")]
    assert known(host, env={"NCCL_TOPO_FILE": "/topo.xml"}) == []


@pytest.mark.parametrize(("lost", "named"), [(range(5), "is missing"), ([1], "for bnxt_re2")])
def test_containers_need_the_rails_device_files(sysroot, lost, named):
    for number in lost:
        sysroot.put(f"dev/infiniband/uverbs{number}", None)
    (found,) = known(sysroot.host())
    assert (found.check, found.severity) == ("rdma-device-files", "error")
    assert named in found.message


def pci(gpu, slot, device, flat, function=0):
    bus = 16 * gpu
    switch = [f"0000:{bus:02x}:01.1", f"0000:{bus + 1:02x}:00.0", f"0000:{bus + 2:02x}:0{slot}.0"]
    above = ["pci0000:00"] if flat else [f"pci0000:{bus:02x}", *switch]
    vendor = "1002" if device == "74a5" else "15b3"
    return PciDevice(f"0000:{bus + 3 + slot:02x}:00.{function}", vendor, device, above)


def facts_of(gpus, nics, flat):
    cards = [nic.pci for nic in nics]
    return HostFacts("", "", [pci(n, 0, "74a5", flat) for n in range(gpus)], cards, nics)


def port(name, device, rate=400, active=True):
    return RdmaNic(name, device, name, active, rate, "Ethernet", [3])


@given(data=st.data(), gpus=st.sampled_from([2, 4, 8]), flat=st.booleans())
def test_no_other_nic_takes_a_rails_place_unnoticed(data, gpus, flat):
    places = st.integers(0, gpus - 1)
    down = data.draw(st.sets(places, max_size=gpus - 1))
    rails = [port(f"rail{n}", pci(n, 1, "1021", flat), active=n not in down) for n in range(gpus)]
    storage = data.draw(st.sampled_from([(), (400,), (200,), (200, 200)]))
    beside = data.draw(places)
    others = [
        port(f"storage{n}", pci(beside, 2, "1021", flat, n), rate) for n, rate in enumerate(storage)
    ]
    for n in range(gpus * data.draw(st.integers(0, 2))):
        slice_of = rails[n % gpus].pci.address
        device = pci(n % gpus, 1, "101e", flat, 1 + n // gpus)
        others.append(port(f"vf{n}", replace(device, physical_function=slice_of)))
    found = find_rails(facts_of(gpus, data.draw(st.permutations([*rails, *others])), flat))
    chosen, right = {nic.name for nic in found.nics}, {nic.name for nic in rails}
    if flat and storage == (400,):  # nothing tells it from a rail
        assert (len(chosen), chosen | set(found.doubtful)) == (gpus, right | {"storage0"})
    else:
        assert (chosen, found.doubtful) == (right, [])


@pytest.mark.parametrize("is_up", [True, False])
def test_the_sites_list_tells_a_rail_from_a_storage_nic_that_looks_the_same(is_up):
    storage = port("storage", pci(0, 1, "1021", flat=True))
    rails = [
        port(f"rail{n}", pci(n, 2, "1021", flat=True), active=is_up or n == 0) for n in range(2)
    ]
    facts = facts_of(2, [storage, *rails], flat=True)
    assert find_rails(facts).doubtful == ["rail1"]
    facts.site.env["NCCL_IB_HCA"] = Setting("rail", "/etc/rccl.conf")
    found = find_rails(facts)
    assert (found.nics, found.doubtful) == (rails, [])


def test_spare_cards_without_a_cable_are_no_fabric():
    spares = [port(f"spare{n}", pci(n, 1, "1021", flat=True), active=False) for n in range(2)]
    assert find_rails(facts_of(8, spares, flat=True)).nics == []


@pytest.mark.parametrize(
    ("pci_id", "name", "found"),
    [("75b3", "MI355X", []), ("75ff", "Instinct-75ff", [("gpu-model", "warning")])],
)
def test_a_virtual_function_and_an_unknown_instinct_are_usable(pci_id, name, found):
    host = host_of(Machine(gpus=2, gpu_id=pci_id))
    assert [(model.name, model.target) for model in host.gpu_models] == [(name, "gfx950")] * 2
    assert kinds(known(host)) == found


def test_a_radeon_is_no_instinct(new_host):
    host = new_host()
    host.facts.gpus = [replace(host.facts.gpus[0], device="164e", is_accelerator=False)]
    host.facts.gpu_targets = {"164e": "gfx1036"}
    assert ("gpu", "error") in kinds(known(host))
