"""Images for the test hosts to pull, written into the folder that Docker's registry serves.

An image holds its /etc and its environment. Its programs are this machine's, which the hosts' runc
mounts, so a pull takes a moment and not an hour.
"""

import gzip
import hashlib
import io
import json
import os
import tarfile
from pathlib import Path

# What a program in a container reads of /etc.
ETC = (
    *("alternatives", "environment", "group", "ld.so.cache", "libibverbs.d", "login.defs"),
    *("nsswitch.conf", "openmpi", "os-release", "pam.d", "passwd", "protocols", "security"),
    *("services", "ssh/ssh_config"),
)
FILES = {
    "etc/shadow": "root:*:19000:0:99999:7:::\n",
    # Without this file Ray's dashboard asks cloud metadata addresses where it is.
    "root/ray_bootstrap_config.yaml": "{}\n",
    # As images built for other launchers have it. dstack appends its port, so this one wins.
    "root/.ssh/config": "Host *\n  Port 2222\n",
}


def layer(files=None, links=None, folders=None, copied=()):
    """An uncompressed tar. `folders` maps each to its mode."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, mode in (folders or {}).items():
            archive.addfile(_entry(name, type=tarfile.DIRTYPE, mode=mode))
        for name, target in (links or {}).items():
            archive.addfile(_entry(name, type=tarfile.SYMTYPE, linkname=target))
        for name, text in (files or {}).items():
            data = text.encode()
            archive.addfile(_entry(name, size=len(data)), io.BytesIO(data))
        for path in filter(os.path.lexists, copied):
            archive.add(path)
    return buffer.getvalue()


def _entry(name, **fields):
    entry = tarfile.TarInfo(name)
    for field, value in fields.items():
        setattr(entry, field, value)
    return entry


def base_layer():
    return layer(
        FILES,
        links={name: f"usr/{name}" for name in ("bin", "sbin", "lib", "lib64")},
        folders={"tmp": 0o1777, "var/tmp": 0o1777, "root/.ssh": 0o700, "run": 0o755},
        copied=[f"/etc/{name}" for name in ETC],
    )


def programs_layer(without):
    """/programs/bin, for the PATH of an image that lacks some of this machine's programs."""
    paths = [*Path("/usr/sbin").iterdir(), *Path("/usr/bin").iterdir()]
    links = {f"programs/bin/{path.name}": str(path) for path in paths if path.name not in without}
    return layer(links=links)


def store(folder, name, env, layers):
    """Files the image under `name`, which has a tag, and returns its digest."""
    repository, tag = name.split(":")
    root = folder / "docker/registry/v2"
    links = root / "repositories" / repository

    def blob(data, media_type, linked_in="_layers"):
        digest = _digest(data)
        hexed = digest.removeprefix("sha256:")
        _write(root / "blobs/sha256" / hexed[:2] / hexed / "data", data)
        _write(links / linked_in / "sha256" / hexed / "link", digest.encode())
        return {
            "mediaType": f"application/vnd.docker.{media_type}",
            "size": len(data),
            "digest": digest,
        }

    config = {
        "architecture": "amd64",
        "os": "linux",
        "config": {"Env": [f"{variable}={value}" for variable, value in env.items()]},
        "rootfs": {"type": "layers", "diff_ids": [_digest(each) for each in layers]},
    }
    manifest = {
        "schemaVersion": 2,
        "mediaType": "application/vnd.docker.distribution.manifest.v2+json",
        "config": blob(json.dumps(config).encode(), "container.image.v1+json"),
        "layers": [
            blob(gzip.compress(each, 1, mtime=0), "image.rootfs.diff.tar.gzip") for each in layers
        ],
    }
    digest = blob(json.dumps(manifest).encode(), "", "_manifests/revisions")["digest"]
    _write(links / "_manifests/tags" / tag / "current/link", digest.encode())
    return digest


def _digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def _write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
