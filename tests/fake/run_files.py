"""A fake host's part in taking results home: its files, copies between hosts, and `docker run`."""

import ast
import dataclasses
import io
import json
import shutil
from pathlib import PurePosixPath

from orchestrator.clients.ssh.connection import Output
from orchestrator.node.host import file_stream, run_folder, samples


def called_by(script):
    """The script's last line names a module of `node/`, a function and its arguments."""
    text = script.decode()
    start = max(text.rfind("}, 'host."), text.rfind("}, 'in_image."))
    module, function, arguments = ast.literal_eval(f"({text[start + 3 :]}")
    return module.partition(".")[2], function, arguments


def _placed(host, value):
    if isinstance(value, list):
        return [_placed(host, each) for each in value]
    return str(host.path(value)) if isinstance(value, str) and value.startswith("/") else value


def call(host, module, function, arguments):
    if function == "present":
        return [path for path in arguments[0] if host.path(path).exists()]
    if function == "offer":
        folder, names, address, token = arguments
        assert address == host.address
        host.offers[token] = str(host.path(folder)), names
        return 40000
    if function == "fetch":
        return _fetch(host, *arguments)
    real = getattr({"run_folder": run_folder, "samples": samples}[module], function)
    answer = real(*_placed(host, arguments))
    if function == "room":
        return run_folder.Room(host.free_bytes, 4 * 10**12, host.memory_bytes)
    return answer


def _fetch(host, folder, names, address, _port, token):
    source, target, stream = host.world.host_at(address), str(host.path(folder)), io.BytesIO()
    offered_folder, offered = source.offers.pop(token)
    assert names == offered
    file_stream.send(offered_folder, file_stream.held_parts(target, names), stream)
    stream.seek(0)
    file_stream.receive(target, names, stream, print)


def in_image(host, argv, script):
    """It sees only what is mounted, has a network only if it asks, and gets no GPU."""
    world, image = host.world, argv[-2]
    assert image in host.images or any(image in each for each in host.images.values())
    assert not any(word.startswith(("--device", "--privileged")) for word in argv)
    mounts = [word.rpartition(":")[2] for word in argv if word.startswith("--volume=")]

    def mounted(path):
        assert any(PurePosixPath(path).is_relative_to(each) for each in mounts), path
        return host.path(path)

    _, function, arguments = called_by(script)
    world.ran_in_image.append((host.name, function, arguments))
    if function == "present":
        answer = [path for path in arguments[0] if path in world.image_paths]
    elif function in ("resolve", "install"):
        assert "--network=host" in argv
        pins = [f"{name}=={world.newest_version}" for name in arguments[0]]
        if function == "install":
            pins = arguments[0]
            mounted(arguments[2]).parent.mkdir(parents=True, exist_ok=True)
            mounted(arguments[2]).write_text(" ".join(pins))
        answer = {"pins": pins}
    else:
        answer = world.merger_problem or _merge(mounted(arguments[0]), arguments[1])
    text = json.dumps(answer, default=dataclasses.asdict)
    return Output(0, f"clusterctl-answer {text}\n".encode(), "")


def _merge(work, plan):
    """As verl's, it needs every rank's shard in one folder."""
    actor = work / plan["command"][plan["command"].index("--local_dir") + 1]
    size = json.loads((actor / "fsdp_config.json").read_text())["world_size"]
    (work / "model").mkdir()
    for rank in range(size):
        shard = actor / f"model_world_size_{size}_rank_{rank}.pt"
        shutil.copyfile(shard, work / f"model/part-{rank}")
