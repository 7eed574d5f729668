"""What every reader gives: a matrix of ranks by bottlenecks."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from shoalkit.errors import InputError
from shoalkit.io.files import listed
from shoalkit.io.tables.columns import Finder
from shoalkit.resources import memory_bytes

MAX_RANKS = 2**24
MAX_FLOAT64_RANKS = 2**13  # larger runs are held as float32, to halve their memory
PEAK_COPIES = 3  # peak memory over the matrix's size; the profiles benchmark measures 2.2 to 2.5


class Bottleneck(NamedTuple):
    """A property or function (`name`) at a place in the code."""

    name: str
    region: str = ""  # a call path, a signature, or a table's region
    source: str = ""  # file:line
    within: str = ""  # what tells it from others of its name, such as its caller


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

    def __init__(self, name: str, merge: np.ufunc) -> None:
        self.name, self.merge, self.rows = name, merge, 0
        self.columns: dict[Bottleneck, np.ndarray] = {}

    def add(self, bottleneck: Bottleneck, rows: Any, values: Any) -> None:
        self.rows = max(self.rows, 1 + (rows if isinstance(rows, int) else int(rows.max())))
        column = self.columns.get(bottleneck, np.zeros(0))
        if len(column) < self.rows:
            check_size(self.name, self.rows, len(self.columns) + 1)
            longer = np.zeros(self.rows + len(column) // 8, precision(self.rows))
            longer[: len(column)] = column
            column = self.columns[bottleneck] = longer
        # `at` is slow if it has to convert, and overflow is refused in `findings`.
        with np.errstate(over="ignore"):
            self.merge.at(column, rows, np.asarray(values, column.dtype))

    def findings(self, owners: np.ndarray, format: str) -> Profile:
        """`owners` gives each row's rank. A rank of several rows takes the worst of them."""
        ranks, rows = np.unique(owners, return_inverse=True)
        check_size(self.name, len(ranks), len(self.columns))
        bottlenecks = list(self.columns)
        values = np.zeros((len(bottlenecks), len(ranks)), precision(len(ranks)))
        for merged, bottleneck in zip(values, bottlenecks, strict=True):
            column = self.columns.pop(bottleneck)[: len(rows)].astype(values.dtype, copy=False)
            if not np.isfinite(column).all():
                raise InputError(f"{self.name}: {bottleneck.name!r} has a value that is not finite")
            np.maximum.at(merged, rows[: len(column)], column)
        return Profile(values.T, ranks, bottlenecks, format)

    def shares(self, owners: np.ndarray, format: str, metric: str, unit: str = "") -> Profile:
        """Rows are threads, and their values become percentages of the largest thread's total."""
        totals = np.zeros(len(owners))
        for column in self.columns.values():
            totals[: len(column)] += column[: len(totals)]
        profile = self.findings(owners, format)
        profile.metric, profile.unit, profile.whole = metric, unit, float(totals.max())
        profile.values *= 100 / profile.whole if profile.whole > 0 else 0
        if len(owners) > len(profile.ranks):
            profile.notes.append(f"{len(owners):,} threads; each rank counts with its worst one")
        return profile


def precision(ranks: int) -> type[np.floating]:
    return np.float64 if ranks <= MAX_FLOAT64_RANKS else np.float32


def check_size(name: str, ranks: int, bottlenecks: int) -> None:
    if ranks > MAX_RANKS:
        raise InputError(f"{name} has {ranks:,} ranks; the limit is {MAX_RANKS:,}")
    if (needed := PEAK_COPIES * 4 * ranks * bottlenecks) > 2**28 and needed > memory_bytes():
        raise InputError(
            f"{name} has at least {ranks:,} ranks and {bottlenecks:,} bottlenecks, which need "
            f"{needed / 1e9:,.1f} GB; this job has {memory_bytes() / 1e9:,.1f} GB"
        )


def choose_metric(name: str, wanted: str, offered: Sequence[str]) -> str:
    if (found := Finder(offered).named(wanted)) is None:
        raise InputError(
            f"{name} has no metric {wanted!r}; --metric takes {listed(offered, 40) or 'none'}"
        )
    return found


def call_path(name: str, caller: Bottleneck | None, source: str = "") -> Bottleneck:
    """A library call has no position of its own, and is found by its caller's."""
    short = short_name(name)
    if caller is None:
        return Bottleneck(short, name, source)
    return Bottleneck(short, f"{caller.region} > {name}", source or caller.source, caller.name)


def short_name(signature: str) -> str:
    """A function's name without its result type and parameters."""
    found = re.fullmatch(r"(?:[\w:*&]+ +)*[*&]*([\w:~.]+)\(.*\)(?: const| C)?", signature)
    return found[1] if found else signature


def position(file: str | None, line: str | None) -> str:
    return f"{file}:{line}" if file and line and line not in ("0", "-1") else file or ""


def base_name(source: str) -> str:
    return source.rpartition("/")[2]
