"""Checks a job's inputs here, and builds the command that readies them on the nodes."""

from pathlib import Path

from orchestrator.errors import BadInput
from orchestrator.models.cluster import digest
from orchestrator.models.framework import Request, Source
from orchestrator.models.recipe import Checkout
from orchestrator.node.prepare import cache, formats, readers

_FORMATS_HINT = "see 'Your own data' in docs/recipes.md"


def count_rows(data: Source, row_format: str) -> dict[str, int] | None:
    """Reads every row of a set on this machine as the nodes will. None for any other set."""
    if data.local_path is None:
        return None
    try:
        splits = cache.read_splits("path", str(data.local_path), row_format)
        return {name: sum(1 for _ in own) for name, own in splits.items()}
    except (readers.DataError, OSError) as error:
        raise BadInput(str(error), _FORMATS_HINT) from error


def data_folder(request: Request, data: Source, *variant: object) -> str:
    """A change to the conversion gives another folder too."""
    conversion = [Path(str(module.__file__)).read_text() for module in (readers, formats)]
    return f"{request.cache_dir}/data/{digest([data.kind, data.version, variant, conversion])}"


def source_of(request: Request) -> tuple[str | None, list[str]]:
    """Where the trainer's code will be, and the flags that have it fetched."""
    source = request.recipe.source
    if not isinstance(source, Checkout):
        return request.source.location if request.source else None, []
    folder = f"{request.cache_dir}/sources/{source.commit}"
    return folder, ["--source", source.repository, source.commit, folder]


def python_path(request: Request, *first: str | None) -> list[str]:
    return list(filter(None, [*first, request.packages_dir]))


def torchrun(request: Request) -> list[str]:
    """Each node gives it the rest, its own rank and the first node's address, as PET_ variables."""
    return ["torchrun", f"--nnodes={request.nodes}", f"--nproc-per-node={request.gpus_per_node}"]


class Preparation:
    """Each method adds a step, and returns the path that its result will have on the nodes."""

    def __init__(self, request: Request, through_ray: bool) -> None:
        self._request = request
        self.command = ["python3", "-m", "clusterctl_node.prepare"]
        self.command += ["--through-ray"] if through_ray else []

    def source(self) -> str | None:
        folder, words = source_of(self._request)
        self.command += words
        return folder

    def model(self) -> str:
        model = self._request.model
        assert model is not None
        in_cache = f"{self._request.cache_dir}/models/{model.location.replace('/', '--')}"
        folder = in_cache if model.kind == "hub" else model.location
        self.command += ["--model", model.kind, model.location, folder]
        return folder

    def data(
        self,
        data: Source | None,
        row_format: str,
        suffix: str,
        min_rows: int = 1,
        max_rows: int | None = None,
    ) -> str:
        assert data is not None
        counts = count_rows(data, row_format)
        if counts and min(counts["train"], max_rows or counts["train"]) < min_rows:
            message = f"the {counts['train']} rows in {data} do not fill one batch of {min_rows}"
            raise BadInput(message, "lower the batch size, or add rows")
        file = f"{data_folder(self._request, data, row_format, max_rows)}/train{suffix}"
        self.command += ["--data", row_format, data.kind, data.location, file]
        self.command += [f"--most-rows={max_rows}"] if max_rows else []
        return file
