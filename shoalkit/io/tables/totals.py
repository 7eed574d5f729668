"""Telling a row of totals from a last row that only has such a name, as the company Total has."""

import re
from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from shoalkit.io.tables.cells import BadCell, Batch

_GAP = rb"[,;|\t ]"
# "All", as pandas calls its margins, is too common a word to count in any cell but the first.
TOTALS = re.compile(
    rb'(?m)(?:^"?All|(?:^|%b)"?(?i:totals?|sum|summe|gesamt)):?"?(?:%b|$)' % (_GAP, _GAP)
)
MAX_ERROR = 0.005  # of a sum, since the cells and their total are rounded to a few digits
# A published total may include rows that are not listed. So a cell over MIN_TIMES_LARGEST times
# its column's largest value counts as the total if it is within MAX_UNLISTED of the sum.
MAX_UNLISTED, MIN_TIMES_LARGEST = 0.2, 4


def holds_totals(last: Batch, above: Iterable[Batch]) -> bool:
    """Whether one cell of `last` is its column's sum, and half are sums or means."""
    found = dict.fromkeys(last.columns, np.zeros((0, 4)))
    for batch in above:
        for name in found if batch.rows else ():
            with suppress(BadCell):  # which is reported later, if the column is wanted
                values = batch.numbers(name)
                sizes = np.abs(values := values[np.isfinite(values)])
                row = values.sum(), len(values), sizes.sum(), sizes.max(initial=0)
                found[name] = np.vstack([found[name], row])
    cells = sums = means = 0
    for name, facts in found.items():
        (total, count, size, _), largest = facts.sum(axis=0), facts[:, 3].max(initial=0)
        with suppress(BadCell):
            if np.isnan(cell := last.numbers(name)[0]) or not size:
                continue
            share = MAX_UNLISTED if abs(cell) > MIN_TIMES_LARGEST * largest else MAX_ERROR
            is_sum = abs(cell - total) <= share * abs(total) + 1e-9 * size
            is_mean = not is_sum and abs(cell * count - total) <= MAX_ERROR * abs(total)
            cells, sums, means = cells + 1, sums + is_sum, means + is_mean
    return bool(sums > 0 and 2 * (sums + means) > cells - (sums > 1))
