"""Placing services on servers so that the highest load at any time is low."""

import numpy as np
from scipy.ndimage import uniform_filter1d

from shoalkit.runtime.balance.placement import schedule

# The values are empirical. `python -m benchmarks services` measures their effect.
SMOOTHING_SHARE = 1 / 24  # curves are averaged over this share of the span, to remove noise
PEAK_SHARE = 0.8  # a cluster's peak is the bins in which its demand exceeds this share of its top
SURGE_SHARE = 0.3  # of all demand, that a hedge shifts to one cluster; better than 0, 0.6 or 0.9
MAX_EXCHANGE_VALUES = 2**29  # bounds the local search's time, as array values visited
MAX_GIVEN, MAX_TAKEN = 8, 400  # candidates for one exchange: the busiest server's, and the others'


def place(
    curves: np.ndarray,
    clusters: np.ndarray,
    speeds: np.ndarray,
    loads: np.ndarray,
    hedge: bool = False,
) -> np.ndarray:
    """Each service's server. `curves` is its demand over time; `loads` is steady, in that unit.

    Services of one cluster peak together, so each cluster is scheduled by its demand at its own
    peak, on top of what the servers carry then. That spreads every cluster over all servers.
    With `hedge`, the plan also allows for any one cluster to surge at hours that were not seen.
    """
    curves = uniform_filter1d(
        curves, max(round(curves.shape[1] * SMOOTHING_SHARE), 1), axis=1
    ).clip(0)
    if hedge:  # a further bin for each cluster, as busy as the busiest
        totals = curves.sum(axis=1, keepdims=True) + 1e-300
        own = totals * (clusters[:, None] == np.unique(clusters))
        surges = (1 - SURGE_SHARE) * totals / totals.sum() + SURGE_SHARE * own / own.sum(axis=0)
        curves = np.hstack([curves, curves.sum(axis=0).max() * surges])
    curves, loads = curves / (top := curves.max() or 1), loads / top  # keeps powers in range
    servers, work = np.empty(len(curves), np.intp), np.outer(loads, np.ones(curves.shape[1]))
    groups = [np.flatnonzero(clusters == j) for j in np.unique(clusters)]
    for members in sorted(groups, key=lambda members: -curves[members].max()):
        demand = curves[members].sum(axis=0)
        peak = demand >= PEAK_SHARE * demand.max()
        costs = curves[members][:, peak].mean(axis=1)
        servers[members] = schedule(costs, speeds, work[:, peak].max(axis=1))
        np.add.at(work, servers[members], curves[members])
    _level_peaks(servers, curves, work, speeds)
    return servers


def _level_peaks(
    servers: np.ndarray, curves: np.ndarray, work: np.ndarray, speeds: np.ndarray
) -> None:
    """Trade services of the busiest server, in place, where clusters' peaks have piled up."""
    rng, budget, stuck = np.random.default_rng(0), MAX_EXCHANGE_VALUES, np.zeros(len(speeds), bool)
    # Each server gets a dummy service without demand: an exchange with it is a plain move.
    placed = np.append(servers, np.arange(len(speeds)))
    curves = np.vstack([curves, np.zeros_like(work)])
    while budget > 0 and not stuck.all():
        peaks = _peak(work) / speeds
        worst = np.where(stuck, -1, peaks).argmax()
        mine = rng.permutation(np.flatnonzero(placed[: len(servers)] == worst))[:MAX_GIVEN]
        theirs = rng.permutation(np.flatnonzero(placed != worst))[:MAX_TAKEN]
        change = curves[theirs] - curves[mine, None]
        after = np.maximum(
            _peak(work[worst] + change) / speeds[worst],
            _peak(work[placed[theirs]] - change) / speeds[placed[theirs]],
        )
        budget -= change.size + work.size + 100 * len(placed)
        if after.min(initial=np.inf) >= peaks[worst] * 0.999:
            stuck[worst] = True
            continue
        i, j = np.unravel_index(after.argmin(), after.shape)
        other = placed[mine[i]] = placed[theirs[j]]
        if theirs[j] < len(servers):
            placed[theirs[j]] = worst
        work[worst] += change[i, j]
        work[other] -= change[i, j]
        stuck[:] = False
    servers[:] = placed[: len(servers)]


def _peak(work: np.ndarray) -> np.ndarray:
    """The 16-norm over time: nearly the highest value, but it also falls when one of two does."""
    for _ in range(4):
        work = work * work
    return work.sum(axis=-1) ** (1 / 16)


def least_loaded(totals: np.ndarray, speeds: np.ndarray, loads: np.ndarray) -> np.ndarray:
    """The usual rule, for comparison: largest first, to the least total load for its speed."""
    servers, work = np.empty(len(totals), np.intp), loads.astype(np.float64)
    for service in np.argsort(-totals, kind="stable"):
        servers[service] = server = ((work + totals[service]) / speeds).argmin()
        work[server] += totals[service]
    return servers
