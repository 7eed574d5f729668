"""Expectation-maximisation (EM) as passes: over a runtime's blocks, a sample, or single rows."""

from dataclasses import dataclass
from functools import partial
from operator import add

import numpy as np

from shoalkit.kernels.mixture import COLUMNS_AT_ONCE, em_pass
from shoalkit.runtime.base import Runtime
from shoalkit.runtime.data.blocks import NO_WEIGHTS, Block, frozen

LEAST_SHARE = 1e-15  # of the weight, for a component that no row belongs to


@dataclass
class Mixture:
    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray  # (k, d, d), or (k, d) if they are diagonal
    # The mean log density of the rows under the mixture that this one was estimated from.
    log_likelihood: float = -np.inf

    @property
    def full(self) -> bool:
        return self.covariances.ndim == 3

    @property
    def variances(self) -> np.ndarray:
        return self.covariances.diagonal(axis1=1, axis2=2) if self.full else self.covariances

    @property
    def n_parameters(self) -> int:
        k, d = self.means.shape
        return k * (d * (d + 1) // 2 if self.full else d) + k * d + k - 1

    def whiteners(self) -> np.ndarray:
        """The inverse of each covariance's Cholesky factor, or of its standard deviations."""
        spread = np.sqrt(self.variances)
        if not self.full:
            return 1 / spread
        correlations, ridge = self.covariances / spread[:, :, None] / spread[:, None], 0.0
        while True:
            try:
                lower = np.linalg.cholesky(correlations + ridge * np.eye(spread.shape[1]))
                return np.tril(np.linalg.inv(lower)) / spread[:, None]
            except np.linalg.LinAlgError:  # rounding has tipped a flat component over
                ridge = max(10 * ridge, 1e-9)


class Density:
    """A mixture as the kernel reads it, with each column scaled by a power of two to about 1."""

    def __init__(self, mixture: Mixture) -> None:
        (k, d), whiteners, self.full = mixture.means.shape, mixture.whiteners(), mixture.full
        self.scale = 2.0 ** -(np.frexp(mixture.variances[mixture.weights.argmax()])[1] // 2)
        diagonal = whiteners.diagonal(axis1=1, axis2=2) if self.full else whiteners
        self.offsets = np.log(mixture.weights) + np.log(diagonal / np.sqrt(2 * np.pi)).sum(axis=1)
        pad = (0, -d % COLUMNS_AT_ONCE)
        self.means = np.pad(mixture.means * self.scale, [(0, 0), pad])
        factors = (whiteners / self.scale).reshape(k, -1, d)
        self.factors = np.pad(factors, [(0, 0), pad if self.full else (0, 0), pad])

    def log_density(self, rows: np.ndarray) -> np.ndarray:
        return self._visit(rows, NO_WEIGHTS)[0]

    def labels(self, rows: np.ndarray) -> np.ndarray:
        return self.labelled(rows)[0]

    def labelled(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Labels, and log densities."""
        labels = np.empty(len(rows), np.int32)
        return labels, self._visit(rows, NO_WEIGHTS, labels=labels)[0]

    def own_distances(self, rows: np.ndarray) -> np.ndarray:
        """Each row's Mahalanobis distance in its component, that over sqrt(d), and its label."""
        labels, distances, d = self.labels(rows), np.full(len(rows), np.nan), rows.shape[1]
        for j, (mean, factor) in enumerate(zip(self.means, self.factors, strict=True)):
            gaps = rows[labels == j] * self.scale - mean[:d]
            white = gaps @ factor[:d, :d].T if self.full else gaps * factor[0, :d]
            distances[labels == j] = np.linalg.norm(white, axis=1)
        return np.stack([distances, distances / np.sqrt(d), labels], axis=1).astype(rows.dtype)

    def responsibilities(self, rows: np.ndarray) -> np.ndarray:
        shares = np.empty((len(rows), len(self.means)))
        self._visit(rows, NO_WEIGHTS, shares=shares)
        return shares.astype(rows.dtype, copy=False)

    def sums(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The kernel's sums about the exact means. The first ends in the summed log density."""
        heaviest = weights.max(initial=0) or 1.0
        density, sums, rounded = self._visit(rows, weights / heaviest, summing=True)
        # The kernel's means were rounded to the rows' type.
        shift, first, mass = rounded - self.means, sums[:, -2], sums[:, -1, :1]
        if self.full:
            sums[:, :-2] += (
                first[:, :, None] * shift[:, None]
                + shift[:, :, None] * (first + mass * shift)[:, None]
            )
        else:
            sums[:, 0] += shift * (2 * first + mass * shift)
        first += mass * shift
        sums *= heaviest
        sums[0, -1, -1] = np.nansum(density * weights if weights.size else density)
        return sums

    def _visit(
        self,
        rows: np.ndarray,
        weights: np.ndarray,
        summing: bool = False,
        labels: np.ndarray | None = None,
        shares: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Log densities, sums and the means used; in float64 if float32 cannot hold them."""
        (k, lines, width), density = self.factors.shape, np.empty(len(rows))
        labels = np.empty(0, np.int32) if labels is None else labels
        shares = np.empty((0, 0)) if shares is None else shares
        for dtype in (rows.dtype, np.float64):
            sums = np.zeros((k * summing, lines + 2, width))
            with np.errstate(over="ignore"):
                parameters = [
                    p.astype(dtype) for p in (self.scale, self.means, self.factors, self.offsets)
                ]
            given = frozen(rows, dtype), frozen(weights, np.float64)
            em_pass(*given, *parameters, sums, density, labels, shares)
            lost = np.isfinite(rows[np.isnan(density)]).all(axis=1).any()
            if dtype == np.float64 or not (lost or not np.isfinite(sums).all()):
                break
        return density, sums, parameters[1]


def maximize(before: Mixture, density: Density, sums: np.ndarray, floor: np.ndarray) -> Mixture:
    """The M-step. `floor` is added to each variance. A component without rows stays as it is."""
    d, scale, mass = len(floor), density.scale, sums[:, -1, 0]
    filled = mass > LEAST_SHARE * mass.sum()
    moments = sums / np.where(filled, mass, 1)[:, None, None]
    shift = moments[:, -2, :d] / scale
    if before.full:
        lower = np.tril(moments[:, :d, :d]) / scale / scale[:, None]
        scatter = lower + np.tril(lower, -1).transpose(0, 2, 1) - shift[:, :, None] * shift[:, None]
        variances = np.einsum("kii->ki", scatter)
    else:
        variances = scatter = moments[:, 0, :d] / scale / scale - shift**2
    variances[:] = variances.clip(0) + floor
    scatter[~filled] = before.covariances[~filled]
    weights = np.maximum(mass / mass.sum(), LEAST_SHARE)
    return Mixture(weights, before.means + shift, scatter, float(sums[0, -1, -1] / mass.sum()))


def em_step(runtime: Runtime, floor: np.ndarray, mixture: Mixture) -> tuple[Mixture, float]:
    """One pass. Gives the next mixture, and the change in the mean log density."""
    density = Density(mixture)
    sums = runtime.reduce_in_order("em", partial(_sum_block, density), add)
    after = maximize(mixture, density, sums, floor)
    return after, abs(after.log_likelihood - mixture.log_likelihood)


def _sum_block(density: Density, block: Block) -> np.ndarray:
    return density.sums(block.rows, block.weights)
