"""Grouping services by when they are busy, and describing each group."""

from typing import Any

import numpy as np
from scipy.ndimage import uniform_filter1d
from sklearn.base import clone

from shoalkit.clustering.series.estimator import SeriesClusterer
from shoalkit.errors import InputError
from shoalkit.services.demand import DAY, FINE_PERIODS, Demand
from shoalkit.services.rhythms import Rhythms

# Services are grouped by request counts (`rhythms.py`) if the median one has fewer than this.
# With more, grouping by the curves' shapes does as well in the services benchmark.
MIN_SHAPE_REQUESTS = 500
# Above it, counts decide only if the k found by shape keeps less than this of their held-out gain.
# In the benchmark, a distinct pattern adds about 9%, and splitting one pattern about 1%.
MIN_GAIN_KEPT = 0.95
PEAK_PERIODS = 5  # a peak is a mean over this many periods (75 minutes of a day), not one burst


def frequent(demand: Demand, least: int) -> np.ndarray:
    """The services that get a curve, busiest first."""
    kept = np.flatnonzero(demand.counts >= max(least, 1))
    if not len(kept):
        raise InputError(
            f"no service has {least:,} requests (the busiest has {demand.counts.max():,.0f}); "
            "lower --min-requests or --depth"
        )
    return kept[np.argsort(-demand.counts[kept], kind="stable")]


def by_counts(
    fitted: SeriesClusterer, curves: np.ndarray, rhythms: Rhythms, thin: bool
) -> SeriesClusterer | None:
    """A model of the groups in `rhythms`, or None to keep those that `fitted` found by shape."""
    labels, k = rhythms.labels, rhythms.labels.max() + 1
    same = len({*zip(labels, fitted.labels_, strict=True)}) == k == fitted.n_clusters_
    gains = [score["held_out_gain"] for score in rhythms.k_scores]
    missed = k > fitted.n_clusters_ and gains[fitted.n_clusters_ - 1] < MIN_GAIN_KEPT * max(gains)
    if same or not (thin or missed) or not curves.any():
        return None
    # Each curve is replaced by its group's, at the service's own volume.
    totals = np.array([curves[labels == j].sum(axis=0) for j in range(k)])
    shares = totals / np.maximum(totals.sum(axis=1, keepdims=True), 1e-300)
    model = clone(fitted).set_params(n_clusters=int(k), checkpoint=None)
    model.fit(curves if k == 1 else shares[labels] * curves.sum(axis=1, keepdims=True))
    if not thin:  # the nearest shape is then as good, and is what `predict` will give
        model.labels_ = model.predict(curves)
        model.sizes_ = np.bincount(model.labels_, minlength=model.n_clusters_)
    # How well the shapes fit is still measured on the curves themselves.
    scores = curves - curves.mean(axis=1, keepdims=True)
    scores /= np.maximum(scores.std(axis=1, keepdims=True), 1e-300)
    errors = np.square(scores - model.shapes_[model.labels_])
    model.distortion_ = float(errors.sum())
    for j in np.unique(model.labels_):
        model.spread_[j] = np.sqrt(errors[model.labels_ == j].mean(axis=0))
    return model


def describe(
    demand: Demand, kept: np.ndarray, labels: np.ndarray, k: int, daily: bool
) -> list[dict[str, Any]]:
    """Each group's share of the load, and when and how sharply it peaks."""
    rows = np.append(labels, k)[demand.rows(kept)]
    shares = np.bincount(rows, demand.totals, k + 1) / (demand.totals.sum() or 1)
    curves = demand.periods(rows, k + 1, daily)[:k]
    smooth = uniform_filter1d(curves, PEAK_PERIODS, mode="wrap" if daily else "reflect")
    step, groups = (DAY if daily else demand.span) / FINE_PERIODS, []
    for j, (curve, mean) in enumerate(zip(smooth, curves.mean(axis=1), strict=True)):
        # A short spike lifts several means equally, so the highest period among them is taken.
        top = np.where(curve >= curve.max() * (1 - 1e-9), curves[j], -1).argmax()
        moment = np.datetime64(round((0 if daily else demand.first) + top * step), "s")
        groups.append(
            {
                "cluster": j,
                "load_share": float(shares[j]),
                "peak": str(moment)[11:16] if daily else f"{moment}Z",
                "peak_ratio": float(curve.max() / mean) if mean else 1.0,
                "peak_seconds": float(step * np.count_nonzero(2 * curve >= curve.max() + mean)),
            }
        )
    return groups
