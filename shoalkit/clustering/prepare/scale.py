"""The units in which each column is measured."""

import warnings

import numpy as np

from shoalkit.errors import InputError, SpreadWarning
from shoalkit.runtime.data.rows import Data, Layout

# With this many times the median column's spread, a column counts 400 times as much.
MAX_SPREAD_RATIO = 20
MIN_STEPS_IN_SPREAD = 1000  # of float64; rounding then adds under a millionth to the variance


def column_scale(
    standardize: bool | str, quiet: bool, variance: np.ndarray, layout: Layout
) -> tuple[np.ndarray, bool]:
    """The factor on each column, and whether that is one over its standard deviation.

    "auto" standardises named quantities if one of them would decide the clusters alone. Features
    along a coordinate are one quantity, whose spread means something.
    """
    spread, features = np.sqrt(variance), layout.features
    varying = np.sort(spread[spread > 0])
    ratio = varying[-1] / varying[(len(varying) - 1) // 2] if len(varying) else 1.0
    uneven = ratio > MAX_SPREAD_RATIO
    if standardize == "auto":
        standardize = bool(uneven and features.named_quantities)
    if standardize:
        return 1 / np.where(spread > 0, spread, 1), True
    if uneven and not quiet and (features.named_quantities or features.numbered):
        message = (
            f"{layout.column(int(spread.argmax()))} has {ratio:,.0f} times the median "
            "column's spread, so it all but decides the clusters; if the columns are in "
            "different units, use standardize=True (--standardize)"
        )
        warnings.warn(message, SpreadWarning, stacklevel=6)
    return np.ones_like(spread), False


def refuse_rounded_integers(mean: np.ndarray, variance: np.ndarray, data: Data) -> None:
    """Integers beyond 2**53 are rounded in float64, which matters if they lie close together."""
    steps = np.spacing(np.abs(mean))
    rounded = data.integers & (steps > 1) & (np.sqrt(variance) < MIN_STEPS_IN_SPREAD * steps)
    if rounded.any():
        at = int(rounded.argmax())
        raise InputError(
            f"{data.layout.column(at)} holds integers near {mean[at]:.3g}, which floating "
            f"point rounds to multiples of {steps[at]:.0f}; subtract its minimum, or leave it out"
        )
