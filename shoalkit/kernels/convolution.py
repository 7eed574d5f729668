"""How often short convolutions of a series exceed their biases."""

import numpy as np
from numpy import ndarray

from shoalkit.kernels.jit import kernel
from shoalkit.kernels.simd import LANES, load, splat, store, where

TAPS = 9


@kernel
def count_above(
    table: ndarray, channels: int, dilations: ndarray, peaks: ndarray, biases: ndarray, out: ndarray
) -> None:
    """For each channel, dilation and filter, count the outputs above its bias.

    `table` and `out` hold LANES series side by side. A series goes on at both ends with its end
    values. A filter weighs the three taps in its row of `peaks` by 2 and the other six by -1.
    """
    length = table.shape[1] // channels
    line = np.empty((length + (TAPS - 1) * dilations[-1]) * LANES, np.float32)
    totals, zero = np.empty(length * LANES, np.float32), splat(np.float32(0), LANES)
    for g in range(len(table)):
        feature = 0
        for channel in range(channels):
            first = (g * channels + channel) * length
            for dilation in dilations:
                for t in range(length + (TAPS - 1) * dilation):
                    time = min(max(t - TAPS // 2 * dilation, 0), length - 1)
                    store(line, t * LANES, load(table, (first + time) * LANES, LANES))
                step = dilation * LANES
                for at in range(0, length * LANES, LANES):
                    total = zero
                    for tap in range(TAPS):
                        total = total + load(line, at + tap * step, LANES)
                    store(totals, at, total)
                for j in range(len(peaks)):
                    a, b, c = peaks[j, 0] * step, peaks[j, 1] * step, peaks[j, 2] * step
                    bias, above = biases[feature], zero
                    for at in range(0, length * LANES, LANES):
                        two = load(line, at + a, LANES) + load(line, at + b, LANES)
                        output = (two + load(line, at + c, LANES)) * 3 - load(totals, at, LANES)
                        above = above + where(output > bias, zero + 1, 0)
                    store(out, (g * len(biases) + feature) * LANES, above)
                    feature += 1
