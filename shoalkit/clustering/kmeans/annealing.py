"""Mini-batch Lloyd steps on a sample, for fits with more clusters than real groups.

Exact passes then soon stop in one of many shallow local minima. Steps on batches are cheap, and
their noise carries the centres out of those minima. Averaging the centres of the last third of
the steps takes the noise out again.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import ceil, sqrt

import numpy as np

from shoalkit.clustering.base.assignment import Assignment
from shoalkit.clustering.base.center_fit import CenterFit, Centers
from shoalkit.clustering.base.checkpoint import Checkpoint
from shoalkit.clustering.kmeans.passes import lloyd_step
from shoalkit.clustering.prepare.frame import Frame
from shoalkit.kernels import sums
from shoalkit.kernels.sums import COUNT, WEIGHT
from shoalkit.kernels.tiles import padded
from shoalkit.progress import stage
from shoalkit.runtime.data.blocks import Block, frozen

# Tuned on the stand-ins of benchmarks/default_fit.py.
BATCH_ROWS_PER_CLUSTER, MIN_BATCHES = 550, 3
TRIAL_PASSES = 8  # if exact passes converge within this many, no batches are tried
SWEEPS = 16  # through the sample, at an effort of 1
MOMENTUM = 0.7  # less than on exact passes, as it also builds up noise
MIN_SHARED_WORK = 20_000_000  # multiply-adds in a batch; less is quicker on one thread
DAMPING_ROWS = 30  # a centre with n rows in a batch moves n / (n + this) of the way to their mean


def suits_annealing(n: int, k: int) -> bool:
    return n >= MIN_BATCHES * BATCH_ROWS_PER_CLUSTER * k


def anneal(fit: CenterFit, centers: np.ndarray) -> np.ndarray:
    """Better centres for the rows of the fit's sample."""
    with stage("Refining"):
        return fit.once("annealed", Centers, lambda: Centers(_anneal(fit, centers))).centers


def _anneal(fit: CenterFit, centers: np.ndarray) -> np.ndarray:
    brief = replace(fit, max_iter=TRIAL_PASSES, checkpoint=Checkpoint())
    if (trial := brief.descend(lloyd_step, centers)).converged:
        return trial.centers
    start = centers = trial.centers
    batches = fit.n_rows // (BATCH_ROWS_PER_CLUSTER * len(centers))
    steps = ceil(SWEEPS * sqrt(fit.effort)) * batches
    averaged, total = ceil(steps / 3), np.zeros_like(centers)
    sum_batch = _batch_summer(fit, batches, len(centers))
    for step in range(steps):
        totals = sum_batch(padded(start), step % batches).sum(axis=0)
        mass, count = totals[:, WEIGHT, None], totals[:, COUNT, None]
        means = np.divide(totals[:, : start.shape[1]], mass, out=centers.copy(), where=count > 0)
        trust = count / (count + DAMPING_ROWS)
        before, centers = centers, centers + trust * (means - centers)
        start = centers + MOMENTUM * (centers - before)
        if step >= steps - averaged:
            total += centers
    return total / averaged


def _batch_summer(fit: CenterFit, count: int, k: int) -> Callable[[np.ndarray, int], np.ndarray]:
    """A function that gives the cluster sums of one of `count` batches, for padded centres."""
    assert fit.sample is not None
    whole = Block(0, 0, fit.sample.rows, fit.sample.weights)
    shared = fit.sample.step_work(k) / count >= MIN_SHARED_WORK

    def sum_batch(centers: np.ndarray, number: int) -> np.ndarray:
        work = partial(_sum_batch, fit.frame, centers, number, count)
        return fit.runtime.reduce("batch", work, sums.merge) if shared else work(whole)

    return sum_batch


@dataclass
class _Batch:
    """Kept from one sweep to the next, so that only rows near a boundary are read again."""

    rows: np.ndarray
    weights: np.ndarray
    state: Assignment

    @property
    def nbytes(self) -> int:
        return self.rows.nbytes + self.weights.nbytes + self.state.nbytes


def _sum_batch(
    frame: Frame, centers: np.ndarray, number: int, count: int, block: Block
) -> np.ndarray:
    # Out of the memo during the update, so that a failure cannot leave it half updated.
    if (batch := block.memo.pop(key := f"batch {number}", None)) is None:
        rows = frozen(block.rows[number::count], block.rows.dtype)
        weights = frozen(block.weights[number::count], float)
        batch = _Batch(rows, weights, Assignment(len(rows), frame, centers))
    batch.state.update(batch.rows, batch.weights, centers)
    block.memo[key] = batch
    return batch.state.sums
