"""The messages between a command and the controller, which have the same code."""

import copyreg
import dataclasses
import io
import pickle
from pathlib import Path
from typing import IO, Any

from pydantic import BaseModel

from orchestrator.errors import ClusterctlError

GREETING = b"clusterctl-controller "
PING_SECONDS = 20
_PLAIN_MODULES = ("datetime", "ipaddress")
_PLAIN_NAMES = {
    *(("builtins", name) for name in ("dict", "list", "set", "frozenset", "TimeoutError")),
    *(("collections", name) for name in ("Counter", "OrderedDict", "defaultdict")),
    ("pydantic_core._pydantic_core", "TzInfo"),
    (__name__, "local_path"),
}


def local_path(text: str) -> Path:
    return Path(text)


class _Writer(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Path):  # whose class is in another module from Python 3.13 on
            return local_path, (str(value),)
        if not isinstance(value, ClusterctlError):
            return NotImplemented
        # Its kinds take different arguments, so it is restored without them.
        new = copyreg.__newobj__  # type: ignore[attr-defined]
        return new, (type(value),), {**vars(value), "args": value.args}


class _RecordsOnly(pickle.Unpickler):
    """Whoever has sudo on the controller must not thereby run code on everybody's machine."""

    def find_class(self, module: str, name: str) -> Any:
        top = module.partition(".")[0]
        if (module, name) in _PLAIN_NAMES:
            return super().find_class(module, name)
        if top in ("orchestrator", *_PLAIN_MODULES) and "__main__" not in module:
            found = None if "." in name else super().find_class(module, name)
            if isinstance(found, type) and found.__module__ == module and _is_record(found):
                return found
        raise pickle.UnpicklingError(f"{module}.{name} is no record")


def _is_record(kind: type) -> bool:
    is_plain = not kind.__module__.startswith("orchestrator")
    kinds = (BaseModel, tuple, ClusterctlError)
    return is_plain or dataclasses.is_dataclass(kind) or issubclass(kind, kinds)


def pack(message: object) -> bytes:
    data = io.BytesIO()
    _Writer(data, protocol=5).dump(message)
    return data.tell().to_bytes(8, "big") + data.getvalue()


def _read(stream: IO[bytes]) -> bytes:
    header = stream.read(8)
    data = stream.read(size := int.from_bytes(header, "big"))
    if len(header) < 8 or len(data) < size:
        raise EOFError
    return data


def read_request(stream: IO[bytes]) -> Any:
    """It names the function to call. Its sender has logged in, and has sudo."""
    return pickle.loads(_read(stream))


def read_answer(stream: IO[bytes]) -> Any:
    return _RecordsOnly(io.BytesIO(_read(stream))).load()
