"""Each injected fault is named, through the command line, on two hosts and on five."""

import pytest

from tests.end_to_end.conftest import open_lab
from tests.lab.cluster import machines

pytestmark = pytest.mark.slow
HIDE_PROVIDER = ("mv /usr/local/lib/libbnxt_re* /root", "mv /root/libbnxt_re* /usr/local/lib")


def culprits(lab, *words):
    result = lab.clusterctl("rccl-check", "--json", *words, expect=1).json
    assert result["verdict"] == "fail"
    assert result["bad_hosts"] == [each["host"] for each in result["culprits"]]
    return [(each["host"], each["fault"], each["device"]) for each in result["culprits"]]


class EachFault:
    @pytest.fixture(scope="class")
    @classmethod
    def lab(cls):
        with open_lab(machines(cls.hosts, gpus=4)) as lab:
            lab.start_dstack_server()
            lab.clusterctl("fleet", "up", *lab.machines)
            yield lab

    @pytest.mark.thorough
    def test_a_slow_host(self, lab):
        with lab.fault("gpu-2", "slow"):
            assert culprits(lab) == [("gpu-2", "slow", None)]

    def test_a_slow_rail(self, lab):
        with lab.fault("gpu-2", "slow-rail", "rocep3"):
            assert culprits(lab, "--html=page.html") == [("gpu-2", "slow", "rocep3")]
        assert "rocep3 ✗" in (lab.work / "page.html").read_text()

    @pytest.mark.thorough
    def test_a_port_down(self, lab):
        with lab.port_down("gpu-1", "bnxt_re2"):
            assert culprits(lab) == [("gpu-1", "rdma-port", "bnxt_re2")]

    @pytest.mark.thorough
    def test_a_hanging_host(self, lab):
        with lab.fault("gpu-1", "hang"):
            assert culprits(lab, "--time-limit=20") == [("gpu-1", "hang", None)]

    @pytest.mark.thorough
    def test_wrong_results(self, lab):
        with lab.fault("gpu-2", "wrong-results"):
            assert culprits(lab) == [("gpu-2", "wrong", None)]

    @pytest.mark.thorough
    def test_a_missing_provider(self, lab):
        with lab.changed("gpu-2", *HIDE_PROVIDER):
            assert culprits(lab) == [("gpu-2", "tcp", None)]


@pytest.mark.thorough
class TestTwoHosts(EachFault):
    hosts = 2

    def test_a_deep_check_of_a_healthy_fleet_passes(self, lab):
        result = lab.clusterctl("rccl-check", "--deep", "--json").json
        assert [len(each["nics"]) for each in result["measurements"]] == [0, 0, 2, 2, 2, 2]

    def test_a_drop_that_clears_the_mark_fails_and_two_hosts_may_not_tell_whose_it_is(self, lab):
        lab.clusterctl("rccl-check")
        with lab.fault("gpu-2", "slow-network", "0.77"):
            result = lab.clusterctl("rccl-check", "--json", expect=1).json
        assert result["judged_busbw"] > result["threshold"]
        assert "these hosts have reached" in result["reasons"][0]
        assert "cannot be told whether gpu-1 or gpu-2" in result["reasons"][1]
        assert result["bad_hosts"] == []


class TestFiveHosts(EachFault):
    hosts = 5

    def test_doctor_names_the_rail_whose_switch_port_has_a_small_mtu(self, lab):
        def errors(**expect):
            hosts = lab.clusterctl("doctor", "--json", **expect).json["hosts"]
            found = [(host["name"], f) for host in hosts for f in host["findings"]]
            return [(n, f["device"]) for n, f in found if f["check"] == "rdma-reach"]

        assert errors() == []
        lab.run("ip", "link", "set", "gpu-3-r1", "mtu", "1500", check=True)
        try:
            assert errors(expect=1) == [("gpu-3", "bnxt_re2")]
        finally:
            lab.run("ip", "link", "set", "gpu-3-r1", "mtu", "9000", check=True)

    @pytest.mark.thorough
    def test_healthy_hosts_are_picked(self, lab):
        with lab.cut_off("gpu-3"), lab.port_down("gpu-4", "rocep1"):
            checked = lab.clusterctl("rccl-check", "--nodes=2", "--exclude=gpu-2")
            assert "gpu-3: cannot reach" in lab.clusterctl("doctor", expect=3).err
        assert "skipping gpu-3" in checked.err
        assert "skipping gpu-4: the port of rocep1" in checked.err
        newest = lab.clusterctl("rccl-check", "--history", "--json").json["checks"][0]
        assert newest["hosts"] == ["gpu-1", "gpu-5"]
