"""Groups of services whose curves are too thin to compare by shape.

A curve of a few requests a bin is mostly Poisson noise, and looks unlike every other. Here each
group is instead a distribution of requests over time, and a service's counts are a sample from one
of them: a mixture of multinomials. Groups count only if they predict requests that were held out.
"""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from shoalkit import KMeans
from shoalkit.services.demand import DAY, Demand

# Chosen on the generated logs of `python -m benchmarks services groups`, with seeds below 200.
PERIODS = 24  # the hours of the day, or equal parts of the log
MAX_GROUPS = 12
MAX_COUNT = 150  # higher counts are scaled down to this, or each busy service would be a group
MIN_GAIN = 15  # in held-out log-likelihood, for a further group
MIN_GAIN_SHARE = 0.01  # the same, as a share of the gain so far
MAX_SERVICES = 1000  # on which the number of groups is chosen
PRIOR_COUNT = 12  # requests with the common rhythm that are added to each group
EM_STEPS = 15


@dataclass
class Mixture:
    weights: np.ndarray
    shares: np.ndarray  # groups by periods

    @classmethod
    def fit(cls, counts: np.ndarray, k: int, seed: int) -> Mixture:
        """EM, from k-means on the square roots of the shares, which evens out Poisson noise."""
        totals, common = counts.sum(axis=1) + 1e-9, counts.sum(axis=0) + 1
        member = np.ones((len(counts), 1))
        if k > 1:
            start = KMeans(k, standardize=False, random_state=seed, n_jobs=1)
            with warnings.catch_warnings(action="ignore"):  # of repeated rows and uneven columns
                start.fit(np.sqrt(counts / totals[:, None]), sample_weight=totals)
            member = np.eye(k)[start.labels_]
        for _ in range(EM_STEPS):
            sums = member.T @ counts + PRIOR_COUNT * common / common.sum()
            model = cls(member.sum(axis=0) + 1e-9, sums / sums.sum(axis=1, keepdims=True))
            member = model.responsibilities(counts)
        return model

    def responsibilities(self, counts: np.ndarray) -> np.ndarray:
        return softmax(counts @ np.log(self.shares).T + np.log(self.weights), axis=1)


@dataclass
class Rhythms:
    labels: np.ndarray  # numbered from 0 without gaps
    daily: bool  # whether the periods are hours of the day, over several days
    k_scores: list[dict[str, float]]


def find_rhythms(demand: Demand, kept: np.ndarray, seed: int) -> Rhythms:
    """A group for each of the `kept` services. Several days are also tried folded into one."""
    trials = []
    for daily in (True, False) if demand.span >= 2 * DAY - DAY / PERIODS else (False,):
        halves = _halves(demand, kept, daily)
        sample = halves[:, :: 1 + len(kept) // MAX_SERVICES]
        k, gains = 1, {1: 0.0}
        while (more := len(gains) + 1) <= min(k + 2, MAX_GROUPS, sample.shape[1]):
            gains[more] = _held_out_gain(sample, more, seed)
            if gains[more] > gains[k] + max(MIN_GAIN, MIN_GAIN_SHARE * gains[k]):
                k = more
        trials.append((gains[k], daily, k, gains, halves.sum(axis=0)))
    _, daily, k, gains, counts = max(trials, key=lambda trial: trial[:2])
    labels = Mixture.fit(counts, k, seed).responsibilities(counts).argmax(axis=1)
    scores = [{"k": k, "held_out_gain": gain} for k, gain in gains.items()]
    return Rhythms(np.unique(labels, return_inverse=True)[1], daily, scores)


def _halves(demand: Demand, kept: np.ndarray, daily: bool) -> np.ndarray:
    """Requests by half, service and period: alternate days, or the two halves of each period.

    One visitor's requests come in a burst, so halves are stretches of time, not random requests.
    """
    rows, span = demand.rows(kept), demand.span
    counts = np.zeros((2, len(kept) + 1, PERIODS))
    for times, codes, _ in demand.slices():
        if daily:
            half, period = (times - demand.first) // DAY % 2, times % DAY * PERIODS // DAY
        else:
            period, half = np.divmod((times - demand.first) * 2 * PERIODS // span, 2)
        np.add.at(counts, (half.astype(int), rows[codes], period.astype(int)), 1)
    first, second = counts = counts[:, :-1]
    # Bursts make counts vary more than Poisson's law allows. Dividing by that factor restores it.
    totals = counts.sum(axis=(0, 2))
    share = (first.sum(axis=0) + 1) / (counts.sum(axis=(0, 1)) + 2)
    residuals = np.square(first - share * (first + second)).sum(axis=1)
    dispersion = residuals / ((first + second) @ (share * (1 - share)))
    return counts / np.maximum(dispersion, totals / MAX_COUNT).clip(1)[:, None]


def _held_out_gain(halves: np.ndarray, k: int, seed: int) -> float:
    """How much better k groups from one half predict the other half than one group does."""
    gains = np.zeros(PERIODS)
    for train, test in (halves, halves[::-1]):
        model, common = Mixture.fit(train, k, seed), Mixture.fit(train, 1, seed).shares
        shares = model.responsibilities(train) @ model.shares
        expected = test.sum(axis=1, keepdims=True) * (shares - common)
        gains += (test * np.log(shares / common) - expected).sum(axis=0)
    return float(gains.sum() - gains.max())  # the best period may be a single event
