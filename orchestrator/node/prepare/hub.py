"""Models and data sets from the Hugging Face hub, with a limit on every wait.

The hub's libraries can wait on a silent server for ever, in threads that cannot be stopped. So each
download is a process of its own, which ends itself when nothing arrives any more.
"""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Any

ANSWER_SECONDS = 15.0
STALL_SECONDS = 300.0
_WEIGHTS_NOT_USED = ["*.gguf", "*.h5", "*.msgpack", "*.onnx", "*.ot", "*.tflite", "original/*"]
_FIX = "check the name, HF_TOKEN and this host's way to the hub, or give a path"


class HubError(Exception):
    pass


def newest_revision(name: str, kind: str = "model") -> str:
    from huggingface_hub import HfApi

    try:
        return str(HfApi().repo_info(name, repo_type=kind, timeout=ANSWER_SECONDS).sha)
    except Exception as error:  # the library's releases differ in their HTTP clients
        raise HubError(f"the hub did not give {name} ({_describe(error)}); {_FIX}") from error


def cached_snapshot(name: str, revision: str | None = None) -> Path | None:
    """The folder of a whole download, found with no request. By default, that of `main`."""
    from huggingface_hub import snapshot_download

    try:
        folder = snapshot_download(
            name, revision=revision, ignore_patterns=_WEIGHTS_NOT_USED, local_files_only=True
        )
    except OSError:
        return None
    return Path(folder) if _has_weights(Path(folder)) else None


def cached_revisions(name: str) -> list[str]:
    """Those that this host has whole, the latest download first."""
    folders = _cache_folder(name, "model").glob("snapshots/*")
    latest_first = sorted(folders, key=lambda folder: folder.stat().st_mtime, reverse=True)
    return [folder.name for folder in latest_first if cached_snapshot(name, folder.name)]


def _has_weights(folder: Path) -> bool:
    """Older releases of the library take an interrupted download for a whole one."""
    for weights in ("model.safetensors", "pytorch_model.bin"):
        index = folder / f"{weights}.index.json"
        files = (
            json.loads(index.read_text())["weight_map"].values() if index.exists() else [weights]
        )
        if all((folder / file).exists() for file in {"config.json", *files}):
            return True
    return False


def download_model(name: str, revision: str | None = None, folder: Path | None = None) -> Path:
    """Into the hub's cache, or into `folder`."""
    newest_revision(name)  # a silent hub is noticed here in seconds, and not after a stall
    request = {"revision": revision, "local_dir": folder and str(folder)}
    return Path(_run_download("model", name, request))


def download_config(name: str, folder: Path) -> None:
    """The model's config.json alone."""
    newest_revision(name)
    _run_download("model", name, {"allow_patterns": ["config.json"], "local_dir": str(folder)})


def load_data_set(name: str) -> dict[str, Any]:
    """Its splits by name. Without the hub, those that an earlier run left in the cache."""
    import datasets

    try:
        newest_revision(name, "dataset")
    except HubError as no_hub:
        try:
            files = _run_download("dataset", name, {}, offline=True)
        except HubError:
            raise no_hub from None
    else:
        files = _run_download("dataset", name, {})
    return {
        split: datasets.concatenate_datasets([datasets.Dataset.from_file(file) for file in own])
        for split, own in files.items()
    }


def _cache_folder(name: str, kind: str) -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE, f"{kind}s--{name.replace('/', '--')}")


def _describe(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())}"


def _run_download(kind: str, name: str, request: dict[str, Any], offline: bool = False) -> Any:
    done = subprocess.run(
        [sys.executable, "-m", __name__, kind, name, json.dumps(request), str(STALL_SECONDS)],
        env={**os.environ, **({"HF_HUB_OFFLINE": "1"} if offline else {})},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
    )
    last_line = done.stdout.strip().rpartition("\n")[2]
    if done.returncode:
        cause = last_line or f"exit status {done.returncode}"
        raise HubError(f"downloading {name} failed ({cause}); {_FIX}")
    return json.loads(last_line)


def _bytes_in(folders: list[Path]) -> int:
    """Blocks count too, since a download may fill a file that has its full size from the start."""
    total = 0
    for top in folders:
        for folder, _, names in os.walk(top):
            for name in names:
                with contextlib.suppress(FileNotFoundError):  # renamed when it was complete
                    facts = Path(folder, name).lstat()
                    total += facts.st_size + 512 * facts.st_blocks
    return total


def _exit_on_stall(folders: list[Path], limit: float) -> None:
    parent, size, grew = os.getppid(), 0, time.monotonic()
    while os.getppid() == parent and time.monotonic() - grew < limit:
        time.sleep(1)
        now = _bytes_in(folders)
        if now != size:
            size, grew = now, time.monotonic()
    with contextlib.suppress(BrokenPipeError):
        print(f"nothing arrived for {limit:.0f} s", flush=True)
    os._exit(1)


def _download(kind: str, name: str, request: dict[str, Any], limit: float) -> object:
    def watch(other: str | Path | None) -> None:
        folders = [_cache_folder(name, kind), *([Path(other)] if other else [])]
        threading.Thread(target=_exit_on_stall, args=(folders, limit), daemon=True).start()

    if kind == "model":
        from huggingface_hub import snapshot_download

        watch(request["local_dir"])
        return snapshot_download(name, ignore_patterns=_WEIGHTS_NOT_USED, **request)
    import datasets

    watch(datasets.config.HF_DATASETS_CACHE)
    configs = datasets.get_dataset_config_names(name)
    loaded = datasets.load_dataset(name, "main" if "main" in configs else None)
    return {split: [each["filename"] for each in own] for split, own in loaded.cache_files.items()}


def main() -> None:
    kind, name, request, limit = sys.argv[1:]
    try:
        print(json.dumps(_download(kind, name, json.loads(request), float(limit))))
    except Exception as error:  # the hub and arrow libraries share no base class
        print(_describe(error))
        sys.exit(1)


if __name__ == "__main__":
    main()
