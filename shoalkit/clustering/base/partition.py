"""A set of centres on a sample, improved by Lloyd's and Hartigan's rules."""

import numpy as np

from shoalkit.clustering.base.assignment import SQUARES, Assignment
from shoalkit.clustering.base.coreset import Sample
from shoalkit.kernels.tiles import padded
from shoalkit.kernels.transfer import transfer


class Partition:
    """Starts from `centers` and takes `steps` Lloyd steps. `cost` is always the true objective."""

    def __init__(self, sample: Sample, centers: np.ndarray, steps: int = 0) -> None:
        self.sample = sample
        self._state = Assignment(len(sample), sample.frame, padded(centers))
        self.squared = np.empty(len(sample))
        self.lloyd(steps)

    @property
    def centers(self) -> np.ndarray:
        return self._state.centers[:, : self.sample.rows.shape[1]]

    @property
    def labels(self) -> np.ndarray:
        return self._state.labels

    def lloyd(self, steps: int, tol: float = 0.0) -> None:
        """Up to `steps` more steps, until the centres' squared shift is at most `tol`."""
        state, sample = self._state, self.sample
        state.update(sample.rows, sample.weights, state.centers, steps, tol)
        self._measure()

    def hartigan(self, sweeps: int) -> None:
        """Leave Lloyd's fixed point by moving single rows, which matters most in small clusters."""
        state, rows, weights = self._state, self.sample.rows, self.sample.weights
        for sweep in range(sweeps):
            centers = state.centers.copy()
            kept = state.labels, state.slack, state.sums
            if not transfer(rows, weights, state.frame.array, centers, *kept):
                if not sweep:
                    return
                break
            state.update(rows, weights, centers, steps=3)
        self._measure()

    def utility(self) -> np.ndarray:
        """What the objective would rise by if each centre alone were taken away."""
        rise = self.sample.runner_up_gaps(self.centers) * self.sample.weights
        return np.bincount(self.labels, rise, len(self.centers))

    def _measure(self) -> None:
        self.totals = self._state.tally(self.sample.rows, self.sample.weights, self.squared)
        self.cost = float(self.totals[:, SQUARES].sum())
