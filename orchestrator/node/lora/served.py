"""Names an adapter's weights as the class in config.json's `architectures` has them.

The script trains what `AutoModelForCausalLM` gives. For a model that also sees, such as Qwen3.5,
that is its text part, with `model.layers`. It is served whole, with `model.language_model.layers`,
and vLLM and PEFT skip the weights that they find no layer for.
"""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
_KEY = re.compile(r"(base_model\.model\.)(.+?)(\.(?:lora_|base_layer\.).*|\.weight)")


def served_class(model: Path) -> Any:
    """None where the folder names none that transformers has."""
    import transformers

    named = json.loads((model / "config.json").read_text()).get("architectures") or [""]
    return getattr(transformers, named[0], None)


class ServedNames:
    """A name that the served class has already stays, so a second renaming changes nothing."""

    def __init__(self, model: Path) -> None:
        import torch
        from transformers import AutoConfig

        self._modules: dict[str, Any] = {}
        served = served_class(model)
        if served is None:
            return
        with torch.device("meta"):
            skeleton = served(AutoConfig.from_pretrained(model))
        self._class, self._modules = served.__name__, dict(skeleton.named_modules())
        decoder = skeleton.get_decoder()
        self._decoder = next(name for name, each in self._modules.items() if each is decoder)

    def key(self, key: str) -> str:
        parts = _KEY.fullmatch(key)
        if not self._modules or parts is None or parts[2] in self._modules:
            return key
        moved = f"{self._decoder}.{parts[2].partition('.')[2]}".lstrip(".")
        if moved not in self._modules:
            raise ValueError(f"{self._class} has no layer for the adapter's {parts[2]}")
        return parts[1] + moved + parts[3]

    def _targets(self, keys: list[str]) -> list[str]:
        """Their last names, unless one of those also occurs elsewhere, as in a vision tower."""
        whole = {parts[2] for parts in map(_KEY.fullmatch, keys) if parts and "lora_" in parts[3]}
        short = {name.rpartition(".")[2] for name in whole}
        matched = {name for name in self._modules if name.rpartition(".")[2] in short}
        return sorted(short if matched == whole else whole)

    def rewrite(self, adapter: Path, settings: dict[str, Any]) -> None:
        """Renames the weights in this folder, and adds `settings` to its configuration."""
        from safetensors.torch import load_file, save_file

        config = {**json.loads((adapter / CONFIG).read_text()), **settings}
        weights = load_file(adapter / WEIGHTS)
        renamed = {self.key(key): each for key, each in weights.items()}
        draft = adapter / ".draft"
        if renamed.keys() != weights.keys():
            config["target_modules"] = self._targets(list(renamed))
            save_file(renamed, draft, metadata={"format": "pt"})
            draft.replace(adapter / WEIGHTS)
        draft.write_text(json.dumps(config, indent=2))
        draft.replace(adapter / CONFIG)
