"""Requests in time order, however they arrived and however many there are."""

from collections.abc import Iterator
from itertools import pairwise
from uuid import uuid4

import numpy as np

from shoalkit.io.files import Scratch

RUN = 2**21  # requests that are sorted, and later read, at once
MARKS = 1024  # requests that one remembered time stands for

# Seconds since 1970, the service's number, and the cost.
Columns = tuple[np.ndarray, np.ndarray, np.ndarray]


class Requests:
    """Sorted runs; all but the last wait on the disk. Call `close` after the last `add`."""

    def __init__(self, scratch: Scratch) -> None:
        self.services: dict[str, int] = {}
        self.count = self.unreadable = 0
        self.first_unreadable: tuple[str, str] | None = None  # where it is, and its text
        self._scratch = scratch
        self._runs: list[Columns] = []
        self._waiting: list[Columns] = []

    def add(
        self, times: np.ndarray, codes: np.ndarray, names: list[str], costs: np.ndarray
    ) -> None:
        """`codes` are places in `names`."""
        known = self.services
        numbers = np.array([known.setdefault(name, len(known)) for name in names], np.int32)
        self._waiting.append((times, numbers[codes], costs))
        self.count += len(times)
        if sum(len(part[0]) for part in self._waiting) >= RUN:
            stored = []
            for column in _in_order(self._waiting):
                np.save(path := self._scratch() / f"{uuid4().hex}.npy", column)
                stored.append(np.load(path, mmap_mode="r"))
            self._runs.append((stored[0], stored[1], stored[2]))
            self._waiting = []

    def close(self) -> None:
        if self._waiting:
            self._runs.append(_in_order(self._waiting))
            self._waiting = []

    def sample(self) -> np.ndarray:
        """Sorted times at even steps through the requests."""
        step = min(max(self.count // MARKS**2 * 16, 1), MARKS)
        return np.sort(np.concatenate([times[::step] for times, _, _ in self._runs]))

    def between(self, start: float = -np.inf, stop: float = np.inf) -> Iterator[Columns]:
        """The requests from `start` until before `stop`, in slices of bounded size."""
        cuts = np.quantile(self.sample(), np.linspace(0, 1, len(self._runs) + 1)[1:-1])
        for span in pairwise([start, *cuts[(cuts > start) & (cuts < stop)], stop]):
            parts = []
            for times, codes, costs in self._runs:
                rows = slice(*np.searchsorted(times, span))
                parts.append((times[rows], codes[rows], costs[rows]))
            if any(len(part[0]) for part in parts):
                yield _in_order(parts)


def _in_order(parts: list[Columns]) -> Columns:
    times, codes, costs = map(np.concatenate, zip(*parts, strict=True))
    if (times[1:] >= times[:-1]).all():
        return times, codes, costs
    order = np.argsort(times, kind="stable")
    return times[order], codes[order], costs[order]
