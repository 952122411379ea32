"""Checks a job's inputs here, and builds the command that readies them on the nodes."""

from orchestrator.errors import BadInput
from orchestrator.frameworks.common.data import columns_json, contents, folder_of
from orchestrator.models.framework import Request, Source
from orchestrator.models.recipe import Checkout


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
        # That of the first set, which is the one to train on.
        self.row_format: str | None = None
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
        found = contents(self._request, data, row_format)
        counts = found.rows if found else None
        if counts and min(counts["train"], max_rows or counts["train"]) < min_rows:
            message = f"the {counts['train']} rows in {data} do not fill one batch of {min_rows}"
            raise BadInput(message, "lower the batch size, or add rows")
        # The nodes take a later set's test split, and it may be the same set as the first.
        uses = [] if self.row_format is None else ["test"]
        file = f"{folder_of(self._request, data, row_format, max_rows, *uses)}/train{suffix}"
        if self.row_format is None:
            self.row_format = row_format
            self.command += ["--columns", columns_json(self._request)]
        self.command += ["--data", row_format, data.kind, data.location, file]
        self.command += [f"--most-rows={max_rows}"] if max_rows else []
        return file
