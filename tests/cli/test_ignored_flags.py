"""A flag that does nothing beside another is named, and changes nothing else."""

from pathlib import Path

from tests.fake.world import open_world
from tests.lab.sysfs import broadcom_host, build_sysroot

LOGIN = "--user=ops --port=2 --key=none --jump=door"
IGNORED = {
    "rccl-check --history": "--gpu=MI300X --min-busbw=1 --allow-tcp --force",
    "rccl-check --dry-run": "--html=page.html",
    "rccl-check --from-log=empty.log": "--force",
    "doctor": LOGIN,
    "doctor --sysroot=copy": LOGIN,
    "doctor gpu-1": "--fleet=other",
}


def test_each_gets_a_warning(tmp_path, monkeypatch):
    Path("empty.log").touch()
    build_sysroot(Path("copy"), broadcom_host("gpu-1", 1))
    with open_world(tmp_path / "world", monkeypatch, hosts=1) as world:
        world.clusterctl("fleet", "up", "gpu-1")
        for command, flags in IGNORED.items():
            expect = int("--from-log" in command)
            plain = world.clusterctl(*command.split(), expect=expect)
            given = world.clusterctl(*command.split(), *flags.split(), expect=expect)
            names = ", ".join(flag.partition("=")[0] for flag in flags.split())
            assert given.err.startswith(f"warning: {names} ha"), command
            assert "no effect" not in plain.err
            assert given.out == plain.out
