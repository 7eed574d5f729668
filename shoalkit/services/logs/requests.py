"""Requests in time order, however they arrived and however many there are."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from uuid import uuid4

import numpy as np

from shoalkit.budget import Budget
from shoalkit.errors import InputError
from shoalkit.io.files import Scratch

RUN_REQUESTS = 2**21  # in one sorted run of the external sort: 32 MB
SAMPLE_STEP = 64  # of a log with several runs, every 64th time stays in memory as an index
MAX_SERVICES = 2**22
# Allowances of memory, for a request while its run is sorted or replayed, and for a service.
REQUEST_BYTES, SERVICE_BYTES = 400, 500

# Seconds since 1970, the service's number, and the cost.
RequestArrays = tuple[np.ndarray, ...]


@dataclass
class _Run:
    sample: np.ndarray  # some of its times, from the first
    last: float
    open: Callable[[], RequestArrays]  # files stay closed between uses, as there may be thousands


class Requests:
    """An external sort: all runs but the last are on disk. Call `close` after the last `add`."""

    def __init__(self, scratch: Scratch, budget: Budget | None = None) -> None:
        self.services: dict[str, int] = {}
        self.count = self.unreadable = 0
        self.first_unreadable: tuple[str, str] | None = None  # where it is, and its text
        self.notes: list[str] = []
        self.budget = budget or Budget()
        self.scratch, self._name_bytes = scratch, 0
        self._run_size = min(RUN_REQUESTS, self.budget.spare // REQUEST_BYTES)
        self._runs: list[_Run] = []
        self._waiting: list[RequestArrays] = []

    def add(
        self, times: np.ndarray, codes: np.ndarray, names: list[str], costs: np.ndarray
    ) -> None:
        """`codes` are places in `names`."""
        known, numbers = self.services, np.zeros(len(names), np.int32)
        used = np.flatnonzero(np.bincount(codes))  # `names` also has those on unreadable lines
        for code in used.tolist():
            if (name := names[code]) not in known:
                self._name_bytes += SERVICE_BYTES + 4 * len(name)
            numbers[code] = known.setdefault(name, len(known))
        if len(known) > MAX_SERVICES:
            raise InputError(
                f"the log passes the limit of {MAX_SERVICES:,} services; lower --depth"
            )
        advice = "lower --depth or raise --memory"
        self.budget.check(self._name_bytes, f"the log names over {len(known):,} services", advice)
        self._waiting.append((times, numbers[codes], costs))
        self.count += len(times)
        if sum(len(part[0]) for part in self._waiting) >= self._run_size:
            run, self._waiting = _in_order(self._waiting), []
            paths = [self.scratch() / f"{uuid4().hex}.npy" for _ in run]
            for path, column in zip(paths, run, strict=True):
                np.save(path, column)
            self._keep(run, lambda: tuple(np.load(path, mmap_mode="r") for path in paths))

    def close(self) -> None:
        if any(len(part[0]) for part in self._waiting):
            run, self._waiting = _in_order(self._waiting), []
            self._keep(run, lambda: run)

    def _keep(self, run: RequestArrays, open: Callable[[], RequestArrays]) -> None:
        step = SAMPLE_STEP if self.count >= self._run_size else 1
        self._runs.append(_Run(run[0][::step].copy(), run[0][-1], open))

    def sample(self) -> np.ndarray:
        """Times at even steps through the requests."""
        return np.concatenate([run.sample for run in self._runs])

    def between(self, start: float = -np.inf, stop: float = np.inf) -> Iterator[RequestArrays]:
        """The requests from `start` until before `stop`, in slices of bounded size."""
        cuts = np.quantile(self.sample(), np.linspace(0, 1, len(self._runs) + 1)[1:-1])
        for low, high in pairwise([start, *cuts[(cuts > start) & (cuts < stop)], stop]):
            parts = []
            for run in self._runs:
                if run.sample[0] < high and run.last >= low:
                    columns = run.open()
                    rows = slice(*np.searchsorted(columns[0], [low, high]))
                    parts.append(tuple(np.array(column[rows]) for column in columns))
            if any(len(part[0]) for part in parts):
                yield _in_order(parts)


def _in_order(parts: list[RequestArrays]) -> RequestArrays:
    times, codes, costs = map(np.concatenate, zip(*parts, strict=True))
    if (times[1:] >= times[:-1]).all():
        return times, codes, costs
    order = np.argsort(times, kind="stable")
    return times[order], codes[order], costs[order]
