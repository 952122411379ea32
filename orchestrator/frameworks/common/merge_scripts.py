"""The mergers of `node/in_image/`, which run in the container of an export."""

from pathlib import Path

from orchestrator.node import in_image


def merge_script(name: str) -> list[str]:
    """The command that runs it as a text, since that container has none of `node/` as files."""
    return ["python3", "-c", Path(in_image.__file__).with_name(name).read_text()]
