"""What stops a read: undeclared marks for missing values, too many gaps, and lost digits."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from shoalkit.errors import InputError
from shoalkit.words import first_few

# What instruments, archives and programs customarily write for "no value", with either sign.
_SIZES = (
    *(99, 99.9, 99.99, 999, 999.9, 999.99, 9999, 9999.9, 9999.99, 99999, 99999.9, 999999),
    *(999.25, 888, 6999, 7777, 7999, 8888, 9900, 9998),  # well logs, loggers, weather years
    *(32767, 32768, 65535, 2**31, 2**32, 2**63),  # the ends of integer types
    *(9.99e8, 1e15, 1e20, 2e20, 9.999e20, 1e30, 1e31, 9e33, 9.99e33, 1e34, 1e35, 1e36, 1e37, 1e38),
    *(9.969209968386869e36, 3.4e38, 3.40282e38, 3.4028235e38, float(np.finfo(float).max)),
)
SENTINELS = np.sort([sign * size for size in _SIZES for sign in (-1.0, 1.0)])
TOLERANCE = 2e-7  # relative; a mark may have been rounded to float32

# How far a sentinel must lie from the other values, in multiples of their range. Counts and
# prices really reach 99 or 999, so positive marks need more. Chosen by judgement, not tuned.
MIN_GAP_BELOW, MIN_GAP_ABOVE = 0.5, 2
HUGE = 1e8  # no measurement equals a sentinel this large by chance
MAX_ROUNDING = 1e-4  # of a column's spread; a float type that rounds by more is too narrow
FLOAT32_INTEGERS = 2**24  # float32 holds every integer up to this
FOLD = 1024  # values that a reduction takes at once, so that NumPy can use vector instructions


def is_sentinel(values: Any) -> np.ndarray:
    values = np.asarray(values, np.float64)
    if values.size > FOLD:  # most data has none within its whole range
        ends = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
        if len(set(np.searchsorted(SENTINELS, ends))) == 1 and not is_sentinel(ends).any():
            return np.zeros(values.shape, bool)
    at = np.searchsorted(SENTINELS, values).clip(1, len(SENTINELS) - 1)
    nearest = SENTINELS[np.stack([at - 1, at])]
    with np.errstate(over="ignore"):
        return (np.abs(values - nearest) <= TOLERANCE * np.abs(nearest)).any(axis=0)


def _extremes(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's least and greatest value, NaN aside."""
    fold = FOLD // rows.shape[1] if rows.size and rows.flags.c_contiguous else 0
    whole = len(rows) // fold * fold if fold > 1 else 0
    found = []
    for best in (np.fmin, np.fmax):
        parts = [rows[whole:]]
        if whole:
            folded = best.reduce(rows[:whole].reshape(whole // fold, -1))
            parts.append(folded.reshape(fold, -1))
        found.append(best.reduce(np.concatenate(parts) if whole else rows).astype(np.float64))
    return found[0], found[1]


@dataclass
class Extremes:
    """Each column's range without the sentinels at its ends, and how often each of those occurs.

    Those of two sets of rows add up to that of all, so batch edges change nothing.
    """

    low: np.ndarray
    high: np.ndarray
    rows: int
    piles: Counter[tuple[float, int]] = field(default_factory=Counter)  # by mark and column

    @classmethod
    def of(cls, rows: np.ndarray) -> Self:
        self = cls(*_extremes(rows), len(rows))
        at = np.arange(rows.shape[1])
        while (ends := is_sentinel(both := np.stack([self.low[at], self.high[at]]))).any():
            hit = ends.any(axis=0)
            marks = np.where(ends[0], both[0], both[1])[hit]
            rows, at = rows[:, hit].astype(np.float64), at[hit]
            equal = rows == marks
            keys = zip(marks.tolist(), at.tolist(), strict=True)
            self.piles.update(dict(zip(keys, equal.sum(axis=0).tolist(), strict=True)))
            rows[equal] = np.nan
            self.low[at], self.high[at] = _extremes(rows)
        return self

    def __add__(self, other: Self) -> Self:
        low, high = np.fmin(self.low, other.low), np.fmax(self.high, other.high)
        return type(self)(low, high, self.rows + other.rows, self.piles + other.piles)

    def refuse_sentinels(self, names: Sequence[str], not_na: Sequence[float] = ()) -> None:
        """Stop at a mark that recurs far outside its column, or far outside all the columns."""
        if not self.piles:
            return
        overall = np.fmin.reduce(self.low), np.fmax.reduce(self.high)
        by_mark: dict[float, dict[int, int]] = {}
        for (mark, column), count in sorted(self.piles.items()):
            by_mark.setdefault(mark, {})[column] = count
        for mark, counts in by_mark.items():
            if np.isclose(mark, not_na, rtol=TOLERANCE).any():
                continue
            far = {j: n for j, n in counts.items() if _is_far(mark, self.low[j], self.high[j])}
            scattered = len(far) > 1 and _is_far(mark, *overall)
            # One row that is huge in every column is an outlier, for the fit to keep apart.
            scattered &= abs(mark) < HUGE or len(far) < len(names)
            if not (piled := [j for j, count in far.items() if count > 1 or scattered]):
                continue
            with np.errstate(over="ignore"):
                text = str(np.float32(mark) if float(np.float32(mark)) == mark else mark)
            text = str(int(mark)) if mark % 1 == 0 and abs(mark) < 2**53 else text
            shown = first_few(
                [f"{names[j]!r} ({far[j]:,} of {self.rows:,})" for j in piled], 8, str
            )
            raise InputError(
                f"{text}, a usual mark for missing values, lies far outside the other values in "
                f"{shown}; pass --na {text} if it means missing, or --not-na {text} if it is "
                "a real value"
            )


def _is_far(mark: float, low: float, high: float) -> bool:
    if mark < 0:
        return bool(low >= 0 or low - mark > MIN_GAP_BELOW * (high - low))
    # A column of only 0 and 65535, say, is a mask.
    return bool(mark - high > MIN_GAP_ABOVE * (high - low) and (high > low or mark > HUGE))


def refuse_rounding(low: np.ndarray, high: np.ndarray, names: Sequence[str]) -> None:
    """Stop at a column of 64-bit integers that lie closer together than float64 can tell."""
    low, high = np.asarray(low, np.float64), np.asarray(high, np.float64)
    size = np.fmax(np.abs(low), np.abs(high))
    for j in np.flatnonzero((size > 2**53) & (size < 2**64)).tolist():
        if np.spacing(size[j]) > MAX_ROUNDING * (high[j] - low[j]):
            raise InputError(
                f"column {names[j]!r} has values near {size[j]:.3g}, which float64 rounds to "
                f"multiples of {np.spacing(size[j]):.0f}, too coarse for their spread; subtract "
                "a constant from it, or leave it out with --drop or --id"
            )


def loses_digits(exact: np.ndarray, rounded: np.ndarray) -> bool:
    """Whether rounding changed large integers, or values that lie close together far from 0."""
    if exact is rounded:
        return False
    if max(np.fmax.reduce(exact, axis=None), -np.fmin.reduce(exact, axis=None)) > FLOAT32_INTEGERS:
        large = np.abs(exact) > FLOAT32_INTEGERS
        if (exact[large] != rounded[large]).any():
            return True
    step = max(len(exact) // 64, 1)
    sample = np.sort(exact[::step], axis=0)  # NaN goes last
    error = np.fmax.reduce(np.abs(exact[::step] - rounded[::step]), axis=0)
    last = np.maximum((~np.isnan(sample)).sum(axis=0) - 1, 0)
    low, lower, upper, high = np.take_along_axis(sample, last * np.c_[[0, 1, 3, 4]] // 4, axis=0)
    spread = np.where(upper > lower, upper - lower, high - low)
    return bool(((spread > 0) & (error > MAX_ROUNDING * spread)).any())


def refuse_mostly_missing(
    rows: int, incomplete: int, missing: np.ndarray, name: Callable[[int], str]
) -> None:
    """Stop if missing values would exclude most rows; `missing` counts them by column."""
    if 2 * incomplete > rows:
        worst = [j for j in np.argsort(-missing, kind="stable") if missing[j] > missing.max() / 10]
        shares = first_few(worst, 8, lambda j: f"{name(int(j))!r} ({missing[int(j)] / rows:.0%})")
        raise InputError(
            f"missing values would exclude {incomplete:,} of {rows:,} rows, because of {shares}; "
            "--drop those columns, fill them in with --encode, or pass --allow-missing"
        )
