"""Requests counted into one curve for each service."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from shoalkit.errors import InputError
from shoalkit.resources import parse_seconds
from shoalkit.services.logs.requests import RequestArrays, Requests

MINUTE, HOUR, DAY = 60, 3600, 86400
WIDTHS: tuple[float, ...] = (
    *(1, 2, 5, 10, 30),
    *(MINUTE * n for n in (1, 2, 5, 10, 15, 30)),
    *(HOUR * n for n in (1, 2, 3, 6, 12)),
    *(DAY * n for n in (1, 2, 7, 28, 364)),
)
MIN_DEFAULT_BINS, MAX_DEFAULT_BINS = 20, 250  # enough to show a shape, and few enough to plot
MAX_BINS, MAX_VALUES = 100_000, 2**27  # the curves take at most 1 GB
FINE_PERIODS = 96  # for plans and peaks: the quarters of an hour in a day
TRIAL_PERIODS = 24  # the hours of a day
CURVE_COPIES = 6  # an allowance for the copies that clustering, planning and writing make
# A request is left out, as its clock must be wrong, if it lies more than this many spans outside
# the 1% to 99% quantiles of time. The span is their distance, and at least a day. Not tuned.
MAX_STRAY_SPANS = 10


def parse_duration(text: str, option: str) -> float:
    """Seconds in a text such as "10min"."""
    if not (seconds := parse_seconds(str(text))):
        raise InputError(
            f"--{option} takes a time such as 500ms, 30s, 10min or 1h, not {text!r}", option
        )
    return float(seconds)


def spread(times: np.ndarray) -> np.ndarray:
    """Requests that a log stamps with the same whole second arrive evenly within it."""
    if (times % 1).any():
        return times
    starts = np.flatnonzero(np.diff(times, prepend=-np.inf))
    counts = np.diff(starts, append=len(times))
    return times + (np.arange(len(times)) - starts.repeat(counts)) / counts.repeat(counts)


@dataclass
class Demand:
    """What a log asks of each service, and when. Times are seconds since 1970."""

    requests: Requests
    first: float
    last: float
    counts: np.ndarray
    totals: np.ndarray  # of the costs

    @classmethod
    def of(cls, requests: Requests) -> Demand:
        low, high = np.quantile(requests.sample(), [0.01, 0.99], method="nearest")
        margin = MAX_STRAY_SPANS * max(high - low, DAY)
        return cls.between(requests, low - margin, high + margin)

    @classmethod
    def between(cls, requests: Requests, start: float, stop: float) -> Demand:
        found = cls(requests, np.inf, -np.inf, *np.zeros((2, len(requests.services))))
        for times, codes, costs in requests.between(start, stop):
            found.first, found.last = min(found.first, times[0]), max(found.last, times[-1])
            found.counts += np.bincount(codes, minlength=len(found.counts))
            found.totals += np.bincount(codes, costs, len(found.counts))
        return found

    @property
    def span(self) -> float:
        """Seconds, counting the last one whole."""
        return self.last - self.first + 1

    def split(self, later_share: float) -> tuple[Demand, Demand] | None:
        """The earlier requests and the later ones; None if they cannot be told apart in time."""
        cut = np.quantile(self.requests.sample(), 1 - later_share, method="nearest")
        if not (later_share and self.first < cut <= self.last):
            return None
        ranges = (self.first, cut), (cut, np.nextafter(self.last, np.inf))
        earlier, later = (self.between(self.requests, *times) for times in ranges)
        return earlier, later

    def interleaved(self, later_share: float) -> tuple[Demand, Demand] | None:
        """The earlier and the later part of each of `TRIAL_PERIODS`, each stretched to fill it.

        Costs grow by the same factor, which keeps the load. That is the same as playing the parts
        back to back, on a clock that runs faster by this factor.
        """
        step, names = self.span / TRIAL_PERIODS, list(self.requests.services)
        parts = []
        for start, length in ((0, 1 - later_share), (1 - later_share, later_share)):
            part = Requests(self.requests.scratch, self.requests.budget)
            for times, codes, costs in self.slices():
                period, phase = np.divmod((spread(times) - self.first) / step, 1)
                phase = (phase - start) / length
                inside = (phase >= 0) & (phase < 1)
                moved = self.first + step * (period + phase)[inside]
                part.add(moved, codes[inside], names, costs[inside] / length)
            part.close()
            parts.append(part)
        if not all(part.count for part in parts):  # such as jobs that all run on the hour
            return None
        earlier, later = (self.between(part, -np.inf, np.inf) for part in parts)
        return earlier, later

    def slices(self) -> Iterator[RequestArrays]:
        return self.requests.between(self.first, np.nextafter(self.last, np.inf))

    def starts(self, width: float) -> np.ndarray:
        """When each bin starts, in UTC."""
        first, last = self.first // width, self.last // width
        if last - first >= MAX_BINS:
            raise InputError(
                f"the log would have {last - first + 1:,.0f} bins, and the limit is "
                f"{MAX_BINS:,}; choose a wider --bin"
            )
        return (np.arange(first, last + 1) * width * 1000).round().astype("M8[ms]")

    def default_width(self, kept: np.ndarray) -> float:
        """The finest round width with 75% of bins in use, and 4 requests a bin for the median."""
        span, sample = self.last - self.first, self.requests.sample()
        widths = [width for width in WIDTHS if span / width <= MAX_DEFAULT_BINS] or [
            span / MAX_DEFAULT_BINS
        ]
        for width, wider in zip(widths, [*widths[1:], np.inf], strict=True):
            bins = span / width
            busy = len(np.unique(sample // width)) >= 0.75 * bins
            if span / wider < MIN_DEFAULT_BINS or (
                busy and np.median(self.counts[kept]) >= 4 * bins
            ):
                break
        return width

    def rows(self, kept: np.ndarray) -> np.ndarray:
        """Each service's position in `kept`. The others share one more row."""
        rows = np.full(len(self.counts), len(kept))
        rows[kept] = np.arange(len(kept))
        return rows

    def of_services(self, kept: np.ndarray, width: float) -> np.ndarray:
        return self.curves(self.rows(kept), len(kept) + 1, width)[:-1]

    def curves(self, rows: np.ndarray, n_rows: int, width: float) -> np.ndarray:
        """Cost in each bin, with each service added to the row that `rows` gives it."""
        bins = len(self.starts(width))
        return self._summed(rows, n_rows, bins, lambda times: times // width - self.first // width)

    def periods(self, rows: np.ndarray, n_rows: int, daily: bool) -> np.ndarray:
        """Cost in each of `FINE_PERIODS` equal parts of the log, or with `daily` of a mean day."""
        n, step = FINE_PERIODS, DAY // FINE_PERIODS
        if not daily:
            return self._summed(rows, n_rows, n, lambda times: (times - self.first) * n / self.span)
        first, last = self.first // step, self.last // step
        days = (last - np.arange(n)) // n - (first - 1 - np.arange(n)) // n  # that have each period
        return self._summed(rows, n_rows, n, lambda times: times // step % n) / days

    def _summed(
        self, rows: np.ndarray, n_rows: int, bins: int, bin_of: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        if n_rows * bins > MAX_VALUES:
            raise InputError(
                f"{n_rows:,} curves of {bins:,} bins exceed the limit of {MAX_VALUES:,} values; "
                "raise --bin or --min-requests, or lower --depth"
            )
        what, advice = f"there are {n_rows:,} curves of {bins:,} bins", "raise --bin or --memory"
        self.requests.budget.check(CURVE_COPIES * 8 * n_rows * bins, what, advice)
        curves = np.zeros(n_rows * bins)
        for times, codes, costs in self.slices():
            places = np.minimum(bin_of(times), bins - 1).astype(np.intp)
            np.add.at(curves, rows[codes] * bins + places, costs.astype(np.float64))
        return curves.reshape(n_rows, bins)
