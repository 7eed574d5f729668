"""Features that say which local patterns a series holds, wherever in it they occur.

They are those of MiniRocket (Dempster, Schmidt and Webb, 2021) at its finest scales: the share of
a filter's outputs that exceed a bias. DTW already covers the coarse scales.
"""

from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np

from shoalkit.clustering.series.subclusters import unit
from shoalkit.kernels.convolution import TAPS, count_above
from shoalkit.kernels.series import table_of

PEAKS = np.array(list(combinations(range(TAPS), 3)))  # 84 filters
DILATIONS = np.array([1, 2, 4])  # steps between taps; a filter spans at most half of a series
FULL_CHANNELS = 4  # with more, each gets fewer filters, so that the features stay about 1,000
BIAS_WINDOWS = 2048  # outputs of each filter among which its bias is chosen
BIAS_MARGIN = 1e-6  # keeps rounding from deciding where a unit series is flat
GOLDEN_RATIO = (1 + 5**0.5) / 2  # its multiples spread the biases' quantiles evenly


@dataclass(frozen=True)
class Convolutions:
    channels: int
    constants: np.ndarray  # each feature's bias, mean and standard deviation, as three rows

    @classmethod
    def fit(cls, series: np.ndarray, channels: int) -> Self:
        cube = series.reshape(len(series), channels, -1)
        dilations, peaks = _filters(*cube.shape[1:])
        rows = np.arange(BIAS_WINDOWS)[:, None] % len(cube)
        times = (np.arange(BIAS_WINDOWS) * GOLDEN_RATIO % 1 * cube.shape[2]).astype(int)
        biases: list[float] = []
        for channel, dilation in np.ndindex(channels, len(dilations)):
            taps = times[:, None] + (np.arange(TAPS) - TAPS // 2) * dilations[dilation]
            windows = cube[rows, channel, taps.clip(0, cube.shape[2] - 1)].T.copy()
            outputs = np.sort(3 * windows[peaks].sum(axis=1) - windows.sum(axis=0))
            quantiles = (np.arange(len(peaks)) + len(biases) + 1) * GOLDEN_RATIO % 1
            biases.extend(outputs[np.arange(len(peaks)), (quantiles * BIAS_WINDOWS).astype(int)])
        shares = _shares(cube, raised := np.array(biases, np.float32) + BIAS_MARGIN)
        spread = np.maximum(shares.std(axis=0), 0.5 / cube.shape[2])  # a share moves by 1 / length
        return cls(channels, np.array([raised, shares.mean(axis=0), spread], np.float32))

    def __call__(self, series: np.ndarray) -> np.ndarray:
        """The standardised features of unit series, scaled to length 1."""
        biases, mean, spread = np.array(self.constants, np.float32)
        cube = series.reshape(len(series), self.channels, series.shape[1] // self.channels)
        return unit((_shares(cube, biases) - mean) / spread)


def _filters(channels: int, length: int) -> tuple[np.ndarray, np.ndarray]:
    fitting = np.count_nonzero(length >= 2 * (TAPS - 1) * DILATIONS)
    return DILATIONS[: max(fitting, 1)], PEAKS[:: -(-channels // FULL_CHANNELS)].copy()


def _shares(cube: np.ndarray, biases: np.ndarray) -> np.ndarray:
    count, channels, length = cube.shape
    table = table_of(cube.reshape(count, channels * length))
    above = np.empty((len(table), len(biases), table.shape[2]), np.float32)
    count_above(table, channels, *_filters(channels, length), biases, above)
    return above.transpose(0, 2, 1).reshape(-1, len(biases))[:count] / np.float32(length)
