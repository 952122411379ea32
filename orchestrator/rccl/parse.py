"""Reads the output of rccl-tests or nccl-tests, in any of the layouts seen since 2020."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from orchestrator.models.gpus import GpuModel, gpu_named_in
from orchestrator.node.rccl.measure import OUT_OF_TIME_MESSAGE
from orchestrator.rccl.network import Channel, GpuDirectOff, NetworkLog, Transport
from orchestrator.util.log_prefixes import strip_prefixes
from orchestrator.util.text import strip_colours

_LIBRARY_LINE = re.compile(r"(?P<host>[\w.-]{1,255}):\d+:\d+ \[\d+\] (?:\S+ )?NCCL (?:INFO|WARN) ")
_ROW_START = re.compile(r"\s*\d{1,20}\s+\d{1,20}\s+(?:u?int|b?float|half|double|b?fp?8)\w*(\s|$)")
_RANK = re.compile(
    r"Rank\s+(?P<rank>\d{1,7})\s.{0,40}?\bon\s+(?P<host>\S+)"
    r"\s+device\s+(?P<device>\d+\s+\[[^\]]*\])\s*(?P<gpu>.*)"
)
_HEADER = re.compile(
    r"Collective test starting|\bnThread \d|#\s*Using devices|#\s*Rank\s+0\s"
    r"|out-of-place\s+in-place|#\s+in-place|#\s*size\s+count\s"
)
_TRAILER = re.compile(r"Out of bounds values\s*:\s*(\d{1,20})\s*(OK|FAILED)?")
_ERROR = re.compile(
    r"Test (?:\w+ )?(?:failure|timeout)|Memory access fault|Segmentation fault"
    r"|exited with non-zero status|exited on signal|non-zero exit code"
    r"|NCCL WARN (?:NET/IB ?: Got completion|Call to \w+ failed|(?:Cuda|HIP) failure)"
)
_USUAL_COLUMNS = ("time", "algbw", "busbw", "wrong")


@dataclass(frozen=True)
class Timing:
    algbw: float
    busbw: float
    # None when the results were not checked.
    wrong: int | None


@dataclass(frozen=True)
class Row:
    size_bytes: int
    reduces: bool
    out_of_place: Timing | None
    in_place: Timing | None

    @property
    def timings(self) -> list[Timing]:
        return [timing for timing in (self.out_of_place, self.in_place) if timing]

    @property
    def wrong(self) -> int | None:
        counts = [timing.wrong for timing in self.timings if timing.wrong is not None]
        return sum(counts) if counts else None


@dataclass
class PerfOutput:
    rows: list[Row] = field(default_factory=list)
    # Lines that begin like a row and then cannot be read.
    torn_rows: int = 0
    finished: bool = False
    out_of_time: bool = False
    checking_off: bool = False
    out_of_bounds: int = 0
    collectives: set[str] = field(default_factory=set)
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    gpu: GpuModel | None = None
    rank_hosts: dict[int, str] = field(default_factory=dict)
    rank_devices: dict[int, str] = field(default_factory=dict)
    # A run has one of each. More mean that the output of separate runs is mixed.
    rank_zero_hosts: list[str] = field(default_factory=list)
    trailers: int = 0
    network: NetworkLog = field(default_factory=NetworkLog)

    @property
    def is_all_reduce(self) -> bool:
        # Only all_reduce moves each byte more than once, or exactly once between two ranks.
        return self.collectives <= {"all_reduce"} and all(
            row.reduces and not 0 < timing.busbw < timing.algbw - 0.011
            for row in self.rows
            for timing in row.timings
        )

    @property
    def ranks(self) -> int | None:
        """People cut the list of ranks when they share a log, so the bandwidths get a say."""
        listed = max(self.rank_hosts, default=-1) + 1
        possible = self._ranks_that_fit_the_bandwidths()
        if listed and (not possible or listed in possible):
            return listed
        if len(possible) > 1:
            possible = range(-(-possible.start // 8) * 8, possible.stop, 8)
        return possible[0] if len(possible) == 1 else None

    def _ranks_that_fit_the_bandwidths(self) -> range:
        """busbw = algbw x 2(n-1)/n, and both are printed with two decimals."""
        timings = [timing for row in self.rows for timing in row.timings]
        best = max(timings, key=lambda timing: timing.algbw, default=None)
        if best is None or best.algbw < 0.1 or not self.is_all_reduce:
            return range(0)
        low = (best.busbw - 0.0051) / (best.algbw + 0.0051)
        high = (best.busbw + 0.0051) / (best.algbw - 0.0051)
        if low >= 2:
            return range(0)
        return range(math.ceil(2 / (2 - low)), math.floor(2 / max(2 - high, 1e-6)) + 1)

    @property
    def nodes(self) -> int | None:
        ranks, listed = self.ranks, len(set(self._hosts_by_rank().values()))
        if ranks and len(self.rank_hosts) == ranks:
            return max(listed, self.network.stated_nodes)
        seen = max(self.network.stated_nodes, len(self.network.hosts), listed)
        # No Instinct host has more than eight GPUs.
        return max(seen, math.ceil(ranks / 8)) if ranks else (seen if seen > 1 else None)

    def _hosts_by_rank(self) -> dict[int, tuple[str, int]]:
        """The name, and which host of that name: a GPU that is listed again is on the next."""
        devices = defaultdict(set)
        for rank, name in self.rank_hosts.items():
            devices[name].add(self.rank_devices[rank])
        # Hosts may differ in their GPUs' PCI addresses, but each numbers its eight alike.
        in_eights = {
            name for name, own in devices.items() if len({each.split()[0] for each in own}) == 8
        }
        seen = Counter[tuple[str, str]]()
        hosts = {}
        for rank, name in sorted(self.rank_hosts.items()):
            device = self.rank_devices[rank]
            gpu = name, device.split()[0] if name in in_eights else device
            # Ranks that each see one GPU may all list the same one, which tells nothing.
            hosts[rank] = name, seen[gpu] if len(devices[name]) > 1 else seen[gpu] // 8
            seen[gpu] += 1
        return hosts

    @property
    def transport(self) -> Transport:
        return self.network.transport

    def gpudirect_off(self, names: Mapping[str | None, str]) -> list[GpuDirectOff]:
        """`names` maps what the log calls a host to what the user does."""
        hosts = self._hosts_by_rank()
        shared_names = {name for name, number in hosts.values() if number}
        first_ranks = {host: rank for rank, host in reversed(hosts.items())}

        def name_of(channel: Channel) -> str:
            if channel.host in shared_names and channel.rank in hosts:
                return f"the {channel.host} with rank {first_ranks[hosts[channel.rank]]}"
            return names.get(channel.host, channel.host)

        return self.network.gpudirect_off(name_of)


def _plain_lines(text: str) -> list[str]:
    return strip_prefixes(strip_colours(text)).split("\n")


def split_runs(text: str) -> list[str]:
    """A run ends where its table is followed by a header, or its trailer by a row."""
    runs: list[list[str]] = [[]]
    has_rows = has_trailer = False
    for line in _plain_lines(text):
        is_row = bool(_ROW_START.match(line))
        if (has_trailer and is_row) or (has_rows and _HEADER.search(line)):
            runs.append([])
            has_rows = has_trailer = False
        runs[-1].append(line)
        has_rows |= is_row
        has_trailer |= has_rows and bool(_TRAILER.search(line))
    return ["\n".join(lines) for lines in runs]


def parse_output(text: str) -> PerfOutput:
    output = PerfOutput()
    columns: tuple[str, ...] = _USUAL_COLUMNS
    in_place_only = False
    unfinished_runs = 0
    for line in _lines(text, output):
        words = line.replace("#", " ").split()
        if _ROW_START.match(line):
            row = _parse_row(words, columns, in_place_only)
            if row:
                output.rows.append(row)
            output.torn_rows += row is None
            output.finished = False
        elif {"size", "time", "algbw", "busbw"} <= set(words):
            measured = words[words.index("time") :]
            ends = [at for at, word in enumerate(measured) if word in ("wrong", "error")]
            columns = tuple(measured[: ends[0] + 1]) if ends else _USUAL_COLUMNS
            unfinished_runs += bool(output.rows) and not output.finished
            output.finished = False
        elif "in-place" in words:
            in_place_only = "out-of-place" not in words
        elif trailer := _TRAILER.search(line):
            output.finished = not unfinished_runs
            output.trailers += 1
            output.out_of_bounds += max(int(trailer[1]), trailer[2] == "FAILED")
        else:
            _read_remark(line, output)
    return output


def _lines(text: str, output: PerfOutput) -> Iterator[str]:
    """Takes the library's own lines out, and rejoins the table rows that they broke."""
    begun = ""
    for line in _plain_lines(text):
        if _ERROR.search(line):
            output.errors.append(line.strip())
        library = _LIBRARY_LINE.search(line) if "NCCL " in line else None
        if library:
            before = line[: library.start()]
            glued = bool(before.strip()) and not before[-1].isspace()
            torn = bool(begun or _ROW_START.match(before))
            _read_library_line("" if torn or glued else library["host"], line, output)
            if torn:
                # The host name runs straight on from the row's last number.
                last = re.match(r"N/A|-?\d+(\.\d+)?", line[library.start() :])
                begun += before + (last[0] if last else "")
        elif "NCCL INFO" in line or "NCCL WARN" in line:
            _read_library_line("", line, output)
        elif begun and _ROW_START.match(line):
            yield begun
            yield line
            begun = ""
        elif line.strip():
            yield begun + line
            begun = ""
    if begun:
        yield begun


def _read_library_line(host: str, line: str, output: PerfOutput) -> None:
    output.network.read(host, line)
    if "NCCL WARN" in line:
        output.warnings.append(line.strip())


def _read_remark(line: str, output: PerfOutput) -> None:
    if rank := _RANK.search(line):
        number = int(rank["rank"])
        output.rank_hosts[number] = rank["host"]
        output.rank_devices[number] = rank["device"]
        if number == 0:
            output.rank_zero_hosts.append(rank["host"])
        output.gpu = output.gpu or gpu_named_in(rank["gpu"])
    elif name := re.search(r"Collective test (starting|concluded): (\w+?)_perf", line):
        output.collectives.add(name[2])
        output.finished &= name[1] == "concluded"
    elif OUT_OF_TIME_MESSAGE in line or "time limit for job execution has been reached" in line:
        output.out_of_time = True
    elif validation := re.search(r"\bvalidation: (\d)", line):
        output.checking_off |= validation[1] == "0"
        output.finished = False


def _parse_row(words: list[str], columns: tuple[str, ...], in_place_only: bool) -> Row | None:
    # Older releases leave out the operation, the root or both, and the header does not always say.
    values = words[3:]
    operation = values.pop(0) if values and values[0].isalpha() else "none"
    numbers = next(
        (at for at, word in enumerate(values) if word != "N/A" and _number(word) is None),
        len(values),
    )
    placements = 1 if in_place_only else 2
    has_root = numbers > placements * len(columns) or values[:1] == ["-1"]
    root = values.pop(0) if has_root else "-1"
    timings = [
        _parse_timing(dict(zip(columns, values[at * len(columns) :], strict=False)), columns[-1])
        for at in range(placements)
    ]
    if None in timings:
        return None
    out_of_place, in_place = (None, *timings) if in_place_only else timings
    return Row(int(words[0]), operation != "none" and root == "-1", out_of_place, in_place)


def _number(word: str) -> float | None:
    try:
        return float(word.rstrip("*"))
    except ValueError:
        return None


def _parse_timing(cells: dict[str, str], check_column: str) -> Timing | None:
    time, algbw, busbw = (_number(cells.get(name, "")) for name in ("time", "algbw", "busbw"))
    check = cells.get(check_column, "")
    if time is None or algbw is None or busbw is None or not math.isfinite(algbw + busbw):
        return None
    if check == "N/A":
        return Timing(algbw, busbw, None)
    amount = _number(check)
    if amount is None:
        return None
    if check.endswith("*") or not math.isfinite(amount):
        return Timing(algbw, busbw, 1)
    # Older releases print the largest rounding error, and star it when it is too large.
    return Timing(algbw, busbw, 0 if amount < 1 else int(amount))
