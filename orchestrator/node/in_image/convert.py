"""Makes a Hugging Face folder of a checkpoint's files, and proves that it loads."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..container import with_python_path
from ..lora.served import CONFIG, WEIGHTS, ServedNames, served_class
from ..remote_call import report_progress

# Within the work folder: the checkpoint's files, what the merger writes, and the proven result.
INPUT, MERGED, RESULT = "run", "merged", "model"


@dataclass(frozen=True)
class Merger:
    """How one checkpoint becomes a model."""

    # Those of the checkpoint that it reads, by path from the run's folder.
    files: list[str]
    # It runs in the work folder. With none, the files are the model as they are.
    command: list[str] = field(default_factory=list)
    # The result's size, and the memory that it takes, for each byte that is read.
    size_ratio: float = 1
    memory_ratio: float = 1
    is_adapter: bool = False
    # An adapter's model, unless the merger writes that too.
    base_folder: str | None = None
    adapter_settings: dict[str, Any] = field(default_factory=dict)
    trust_remote_code: bool = False
    warning: str | None = None


class _Refusal(Exception):
    pass


def convert(
    work: str, plan: dict[str, Any], python_path: list[str], *, merges: bool = False
) -> str | None:
    """What went wrong. The result gets its name only once it has loaded."""
    os.chdir(work)
    os.nice(10)  # a run may be training on this host
    os.environ.update(HF_HUB_OFFLINE="1", TQDM_DISABLE="1", TRANSFORMERS_VERBOSITY="error")
    threading.Thread(target=_show_life, daemon=True).start()
    sys.path[:0] = python_path  # the run may have a newer transformers than its image
    merger = Merger(**plan)
    try:
        folder = _merge(merger, python_path)
        report_progress("loading the result")
        if merger.is_adapter:
            folder = _finish_adapter(folder, merger, merges=merges)
        elif any(folder.rglob(CONFIG)):
            raise _Refusal("the checkpoint holds an adapter, of which its command says nothing")
        if merges or not merger.is_adapter:
            _load(folder, merger)
        _tokenizer(folder, merger)
    except _Refusal as refusal:
        return str(refusal)
    except Exception as error:  # transformers and safetensors share no base class
        return f"the result does not load: {type(error).__name__}: {str(error)[-1000:]}"
    folder.rename(RESULT)
    return None


def convert_and_merge(work: str, plan: dict[str, Any], python_path: list[str]) -> str | None:
    return convert(work, plan, python_path, merges=True)


def _show_life() -> None:
    began = time.monotonic()
    while True:
        time.sleep(60)
        report_progress(f"still at work, after {(time.monotonic() - began) / 60:.0f}m")


def _merge(merger: Merger, python_path: list[str]) -> Path:
    shutil.rmtree(MERGED, ignore_errors=True)
    if not merger.command:
        Path(MERGED).mkdir()
        for name in merger.files:
            shutil.copyfile(Path(INPUT, name), Path(MERGED, Path(name).name))
        return Path(MERGED)
    report_progress("merging the shards")
    done = subprocess.run(
        merger.command,
        env=with_python_path(python_path, os.environ),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    if done.returncode == -9:
        raise _Refusal("the merger was killed, as when the memory runs out")
    if done.returncode:
        raise _Refusal(f"the merger failed: {done.stdout.strip()[-1500:]}")
    return Path(MERGED)


def _tokenizer(folder: Path, merger: Merger) -> Any:
    from transformers import AutoTokenizer

    if not (folder / "tokenizer_config.json").exists():
        raise _Refusal("the result has no tokenizer")
    return AutoTokenizer.from_pretrained(folder, trust_remote_code=merger.trust_remote_code)


def _load(folder: Path, merger: Merger) -> Any:
    import transformers

    model, found = (served_class(folder) or transformers.AutoModelForCausalLM).from_pretrained(
        folder,
        torch_dtype="auto",
        output_loading_info=True,
        trust_remote_code=merger.trust_remote_code,
    )
    # transformers fills a missing weight with random numbers, and only logs that.
    _require_none(found["missing_keys"], "are missing")
    _require_finite(model)
    return model


def _require_finite(model: Any) -> None:
    weights = model.state_dict().items()
    _require_none([name for name, each in weights if not each.isfinite().all()], "are not finite")


def _require_none(names: Any, what: str) -> None:
    if names:
        raise _Refusal(f"{len(names)} weights {what}, such as {min(names)}")


def _finish_adapter(merged: Path, merger: Merger, *, merges: bool) -> Path:
    import peft
    from safetensors import safe_open

    # verl's merger writes the untrained model, with the adapter in a folder of it.
    adapter = next(merged.rglob(CONFIG), merged / CONFIG).parent
    base_folder = Path(merger.base_folder or merged)
    ServedNames(base_folder).rewrite(adapter, merger.adapter_settings)
    tokenizer = _tokenizer(merged, merger)
    model = peft.PeftModel.from_pretrained(_load(base_folder, merger), adapter)
    with safe_open(adapter / WEIGHTS, "pt") as file:
        saved = set(file.keys())
    wanted = set(peft.get_peft_model_state_dict(model, save_embedding_layers=False))
    _require_none(wanted - saved, "are missing from the adapter")
    _require_none([key for key in saved - wanted if ".lora_" in key], "would have no effect")
    _require_finite(model)
    result = adapter
    if merges:
        result = merged / "whole"
        model.merge_and_unload().save_pretrained(result)
        # A server does not start a model that also sees without these.
        for file in base_folder.glob("*processor_config.json"):
            shutil.copyfile(file, result / file.name)
    tokenizer.save_pretrained(result)
    return result
