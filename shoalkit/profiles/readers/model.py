"""What every reader gives: a matrix of ranks by bottlenecks."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from shoalkit.budget import Budget
from shoalkit.errors import InputError
from shoalkit.io.files import listed
from shoalkit.io.tables.columns import Finder

# Limits on any profile, set far above real runs.
MAX_RANKS = 2**24
MAX_BOTTLENECKS = 2**20
MAX_DEPTH = 1000  # of XML elements and of call paths; Score-P stops at 100 calls by default
MAX_FLOAT64_RANKS = 2**13  # larger runs are held as float32, to halve their memory
# Allowances for reading and grouping: copies of the matrix (the profiles benchmark measures 2.2
# to 2.5), and bytes for each rank and each bottleneck.
PEAK_COPIES, RANK_BYTES, BOTTLENECK_BYTES = 3, 200, 5000
MAX_PATH_CHARACTERS = 2**28  # of all call paths, each of which repeats its callers' names

# Calls of MPI, OpenSHMEM and NCCL. Fortran's MPI calls may be in any case, so they are known by
# their verbs: a program's own `mpi_solver` is no communication.
COMMUNICATION = re.compile(
    r"P?MPIX?[_ ][A-Z][a-z]|p?shmem_|nccl[A-Z]|(?i:p?mpi_i?(?:[bsr]?send|m?recv|wait|test|m?probe"
    r"|barrier|bcast|(?:all)?(?:reduce|gather)|scatter|alltoall|(?:ex)?scan|neighbor_|start|init"
    r"|finalize|(?:comm|cart|type|group|file|win)_|(?:put|get|accumulate)_*$))"
)


class Bottleneck(NamedTuple):
    """A property or function (`name`) at a place in the code."""

    name: str
    region: str = ""  # a call path, a signature, or a table's region
    source: str = ""  # file:line
    within: str = ""  # what tells it from others of its name, such as its caller

    @property
    def communicates(self) -> bool:
        return bool(COMMUNICATION.match(self.name))


@dataclass
class Profile:
    values: np.ndarray  # ranks x bottlenecks; 0 where there is no finding
    ranks: np.ndarray
    bottlenecks: list[Bottleneck]
    format: str
    metric: str = "severity"
    whole: float | None = None  # the metric's amount at 100%; None for a list of findings
    unit: str = ""
    notes: list[str] = field(default_factory=list)
    # If the values are all of the run's time: each rank's total, and the part in communication.
    elapsed: np.ndarray | None = None
    waiting: np.ndarray | None = None

    def titles(self) -> list[str]:
        """A short name for each bottleneck, each one different."""
        uses = Counter(b.name for b in self.bottlenecks)
        titles = [
            f"{b.name} in {b.within}"
            if b.within and (uses[b.name] > 1 or b.name.startswith("MPI_") or not self.whole)
            else b.name
            for b in self.bottlenecks
        ]
        uses, taken = Counter(titles), Counter[str]()
        for j, bottleneck in enumerate(self.bottlenecks):
            if uses[titles[j]] > 1 and bottleneck.source:
                titles[j] += f" at {base_name(bottleneck.source)}"
            title = titles[j]
            while taken[titles[j]]:
                taken[title] += 1
                titles[j] = f"{title} #{taken[title]}"
            taken[titles[j]] = 1
        return titles


class MatrixBuilder:
    """Collects values by row and bottleneck, when the number of neither is known beforehand."""

    def __init__(self, name: str, merge: np.ufunc, budget: Budget) -> None:
        self.name, self.merge, self.budget, self.rows = name, merge, budget, 0
        self.columns: dict[Bottleneck, np.ndarray] = {}

    def add(self, bottleneck: Bottleneck, rows: Any, values: Any) -> None:
        self.rows = max(self.rows, 1 + (rows if isinstance(rows, int) else int(rows.max())))
        column = self.columns.get(bottleneck, np.zeros(0))
        if len(column) < self.rows:
            check_size(self.name, self.rows, len(self.columns) + 1, self.budget)
            longer = np.zeros(self.rows + len(column) // 8, precision(self.rows))
            longer[: len(column)] = column
            column = self.columns[bottleneck] = longer
        # `at` is slow if it has to convert, and overflow is refused in `findings`.
        with np.errstate(over="ignore"):
            self.merge.at(column, rows, np.asarray(values, column.dtype))

    def findings(self, owners: np.ndarray, format: str) -> Profile:
        """`owners` gives each row's rank. A rank of several rows takes the worst of them."""
        ranks, rows = np.unique(owners, return_inverse=True)
        check_size(self.name, len(ranks), len(self.columns), self.budget)
        bottlenecks = list(self.columns)
        values = np.zeros((len(bottlenecks), len(ranks)), precision(len(ranks)))
        for merged, bottleneck in zip(values, bottlenecks, strict=True):
            column = self.columns.pop(bottleneck)[: len(rows)].astype(values.dtype, copy=False)
            if not np.isfinite(column).all():
                raise InputError(f"{self.name}: {bottleneck.name!r} has a value that is not finite")
            np.maximum.at(merged, rows[: len(column)], column)
        return Profile(values.T, ranks, bottlenecks, format)

    def shares(
        self, owners: np.ndarray, format: str, metric: str, unit: str, timed: bool
    ) -> Profile:
        """Rows are threads, and their values become percentages of the largest thread's total."""
        totals, waits = np.zeros((2, len(owners)))
        for bottleneck, column in self.columns.items():
            for sums in (totals, waits) if bottleneck.communicates else (totals,):
                sums[: len(column)] += column[: len(sums)]
        profile = self.findings(owners, format)
        profile.metric, profile.unit, profile.whole = metric, unit, float(totals.max())
        if timed and profile.whole > 0:
            # A rank runs as long as its longest thread, and waits while its MPI thread does.
            profile.elapsed, profile.waiting = split = np.zeros((2, len(profile.ranks)))
            for by_rank, sums in zip(split, (totals, waits), strict=True):
                np.maximum.at(by_rank, profile.ranks.searchsorted(owners), sums)
            split *= 100 / profile.whole
        profile.values *= 100 / profile.whole if profile.whole > 0 else 0
        if len(owners) > len(profile.ranks):
            profile.notes.append(f"{len(owners):,} threads; each rank counts with its worst one")
        return profile


def precision(ranks: int) -> type[np.floating]:
    return np.float64 if ranks <= MAX_FLOAT64_RANKS else np.float32


def check_size(name: str, ranks: int, bottlenecks: int, budget: Budget) -> None:
    if ranks > MAX_RANKS:
        raise InputError(f"{name} has {ranks:,} ranks; the limit is {MAX_RANKS:,}")
    if bottlenecks > MAX_BOTTLENECKS:
        raise InputError(f"{name} has more bottlenecks than the limit of {MAX_BOTTLENECKS:,}")
    matrix = np.dtype(precision(ranks)).itemsize * ranks * bottlenecks
    needed = PEAK_COPIES * matrix + RANK_BYTES * ranks + BOTTLENECK_BYTES * bottlenecks
    budget.check(needed, f"{name} has at least {ranks:,} ranks and {bottlenecks:,} bottlenecks")


def choose_metric(name: str, wanted: str, offered: Sequence[str]) -> str:
    if (found := Finder(offered).named(wanted)) is None:
        raise InputError(
            f"{name} has no metric {wanted!r}; --metric takes {listed(offered, 40) or 'none'}"
        )
    return found


class CallTree:
    """Call paths, numbered as they are added."""

    def __init__(self, name: str, budget: Budget) -> None:
        self.name, self.budget, self.characters = name, budget, 0
        self.paths: list[Bottleneck] = []
        self._depths: list[int] = []

    def add(self, function: str, caller: int | None, source: str = "") -> int:
        """A library call has no position of its own, and takes its caller's."""
        path, depth = Bottleneck(short_name(function), function, source), 1
        if caller is not None:
            above, depth = self.paths[caller], self._depths[caller] + 1
            region = f"{above.region} > {function}"
            path = Bottleneck(path.name, region, source or above.source, above.name)
        self.characters += len(path.region)
        if depth > MAX_DEPTH:
            raise InputError(f"{self.name} nests its calls deeper than the limit of {MAX_DEPTH:,}")
        if self.characters > (limit := min(MAX_PATH_CHARACTERS, self.budget.spare // 8)):
            raise InputError(f"{self.name}: its call paths pass the limit of {limit:,} characters")
        self.paths.append(path)
        self._depths.append(depth)
        return len(self.paths) - 1


def short_name(signature: str) -> str:
    """A function's name without its result type and parameters."""
    found = re.fullmatch(r"(?:[\w:*&]+ +)*[*&]*([\w:~.]+)\(.*\)(?: const| C)?", signature)
    return found[1] if found else signature


def position(file: str | None, line: str | None) -> str:
    return f"{file}:{line}" if file and line and line not in ("0", "-1") else file or ""


def base_name(source: str) -> str:
    return source.rpartition("/")[2]
