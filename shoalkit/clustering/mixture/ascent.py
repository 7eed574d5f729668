"""EM with momentum, for the steps on a sample.

Where components overlap, plain steps creep the same way a hundred times. Each step here starts
beyond the last result, along the way that it came, and is thrown away if that start is less likely.
"""

from collections.abc import Callable

import numpy as np

from shoalkit.clustering.mixture.passes import LEAST_SHARE, Mixture

MOMENTUM = 0.85  # the largest share of the last move that the next start adds


def ascend(step: Callable[[Mixture], Mixture], best: Mixture, steps: int, tol: float) -> Mixture:
    """Up to `steps` EM steps, until one gains at most `tol` in mean log density."""
    best = start = step(best)
    streak = 0
    for _ in range(steps - 1):
        found = step(start)
        gain = found.log_likelihood - best.log_likelihood
        if start is not best and not gain >= 0:
            start, streak = best, 0
            continue
        if gain <= tol:
            return found
        streak += 1
        # Nesterov's schedule: the first moves are long ones, and would overshoot.
        start, best = _ahead(best, found, min(streak / (streak + 2), MOMENTUM)), found
    return best


def _ahead(before: Mixture, now: Mixture, share: float) -> Mixture:
    """Covariances move by their square roots and weights by their logarithms, to stay valid."""
    try:
        old, new = map(
            np.linalg.cholesky if now.full else np.sqrt, (before.covariances, now.covariances)
        )
    except np.linalg.LinAlgError:  # a flat component
        return now
    roots = new + share * (new - old)
    covariances = roots @ roots.transpose(0, 2, 1) if now.full else roots**2
    weights = np.maximum(now.weights * (now.weights / before.weights) ** share, LEAST_SHARE)
    means = now.means + share * (now.means - before.means)
    ahead = Mixture(weights / weights.sum(), means, covariances)
    return ahead if (ahead.variances > now.variances / 4).all() else now  # else it is collapsing
