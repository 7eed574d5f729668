"""Drawing a weighted sample that stands for a block."""

import numpy as np
from numpy import ndarray

from shoalkit.kernels.jit import kernel
from shoalkit.kernels.simd import prefetch

AHEAD = 8  # rows between a prefetch and its use


@kernel
def draw(
    weights: ndarray,
    labels: ndarray,
    squared: ndarray,
    base: ndarray,
    slope: float,
    jitter: ndarray,
    picks: ndarray,
    stands_for: ndarray,
) -> int:
    """Take each row with chance `weight * (base[label] + slope * squared)`; give the count.

    Chances are laid end to end and one point is thrown into each unit of that line, at `jitter`,
    which spreads the sample evenly without following a period in the data.
    """
    count, thrown, reached = 0, 0, 0.0
    for i in range(len(labels)):
        if labels[i] < 0:
            continue
        weight = weights[i] if weights.size else 1.0
        chance = weight * (base[np.uint64(labels[i])] + slope * squared[i])
        share = 0.0
        if chance >= 1:
            share = weight
        else:
            reached += chance
            while thrown < len(jitter) and thrown + jitter[thrown] < reached:
                share, thrown = share + weight / chance, thrown + 1
        if share > 0 and count < len(picks):
            picks[count], stands_for[count] = i, share
            count += 1
    return count


@kernel
def enter(rows: ndarray, picks: ndarray, frame: ndarray, most: float, out: ndarray) -> None:
    """Copy the rows at `picks` into a frame of their own type, clipped to +-`most`."""
    shift, scale = frame[0], frame[1]
    for at in range(len(picks)):
        row, entered = rows[picks[at]], out[at]
        coming = picks[min(at + AHEAD, len(picks) - 1)] * len(row)
        for f in range(0, len(row) + 15, 16):
            prefetch(rows, coming + f)
        for f in range(len(row)):
            gap = min(max(row[f] - shift[f], -most), most)
            entered[f] = min(max(gap * scale[f], -most), most)
