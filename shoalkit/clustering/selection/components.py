"""A sample in its leading principal components, where k is chosen whatever the rows' width."""

import numpy as np
from scipy.sparse import csr_array
from sklearn.utils import gen_batches

from shoalkit.clustering.base.coreset import Sample
from shoalkit.runtime.data.blocks import frozen

MAX_AXES = 32
MAX_EXACT_COLUMNS = 256  # beyond this, no matrix of columns by columns is made
SPARE_AXES, POWER_STEPS = 8, 2  # of the randomised method (Halko and others, SIAM Review 53, 2011)
BATCH_VALUES = 2**21  # the most that are copied at a time


def leading_components(sample: Sample) -> Sample:
    """The rows about their mean, along at most `MAX_AXES` axes in which they vary."""
    (n, d), mean = sample.rows.shape, sample.mean
    shares = sample.weights / sample.weights.sum()
    batches = list(gen_batches(n, max(BATCH_VALUES // d, 16)))

    def scatter_times(axes: np.ndarray) -> np.ndarray:
        total = np.zeros(axes.shape)
        for batch in batches:
            rows = sample.rows[batch] - mean
            total += rows.T @ (rows @ axes * shares[batch, None])
        return total

    if d <= MAX_EXACT_COLUMNS:
        axes = np.eye(d)
    else:
        axes = np.random.default_rng(0).standard_normal((d, min(n, MAX_AXES + SPARE_AXES)))
        for _ in range(POWER_STEPS):
            axes = np.linalg.qr(scatter_times(axes))[0]
    rows = np.concatenate([(sample.rows[batch] - mean) @ axes for batch in batches])
    spread, turn = np.linalg.eigh((rows.T * shares) @ rows)
    rows = rows @ turn[:, spread >= 1e-12 * spread[-1]][:, ::-1][:, :MAX_AXES]
    return Sample(frozen(rows, sample.rows.dtype), sample.weights)


def group_means(sample: Sample, labels: np.ndarray) -> np.ndarray:
    """The weighted mean of each label's rows, for the labels that occur."""
    labels, (n, d) = np.unique(labels, return_inverse=True)[1], sample.rows.shape
    shares = sample.weights / np.bincount(labels, sample.weights)[labels]
    table = csr_array((shares, (labels, np.arange(n))))
    batches = gen_batches(d, max(BATCH_VALUES // n, 16))
    return np.hstack([table @ sample.rows[:, batch] for batch in batches])
