import pytest

from orchestrator.errors import BadInput, Failed
from orchestrator.hosts.network import choose_addresses, parse_network
from orchestrator.node.host.probe import HostFacts, Interface


def choose(*interfaces, network=None):
    """Each interface is (name, address with {} for the host's number); eth0 has the route."""
    hosts = {
        f"gpu-{n}": HostFacts(
            interfaces=[
                Interface(name, [cidr.format(n)], default_route=name == "eth0")
                for name, cidr in interfaces
            ]
        )
        for n in (1, 2)
    }
    return list(choose_addresses(hosts, {}, network and parse_network(network)).values())


def test_a_shared_private_network_outranks_the_public_route_and_docker():
    interfaces = [("docker0", "172.17.0.1/16"), ("eth0", "11.0.0.{}/24"), ("eth1", "10.1.0.{}/24")]
    assert choose(*interfaces) == ["10.1.0.1", "10.1.0.2"]


def test_the_users_network_wins():
    interfaces = [("eth0", "10.0.0.{}/24"), ("eth1", "10.1.0.{}/24")]
    assert choose(*interfaces) == ["10.0.0.1", "10.0.0.2"]
    assert choose(*interfaces, network="10.1.0.0/24") == ["10.1.0.1", "10.1.0.2"]
    with pytest.raises(BadInput, match="gpu-1 does not have an address in"):
        choose(*interfaces, network="10.9.0.0/24")


def test_public_addresses_do_only_where_dstack_would_pick_them():
    assert choose(("eth0", "11.0.0.{}/24")) == ["11.0.0.1", "11.0.0.2"]
    with pytest.raises(Failed, match="share no private network"):
        choose(("docker0", "172.17.0.1/16"), ("eth0", "11.0.0.{}/24"))
