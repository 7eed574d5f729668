"""Seeding for sparse rows: the usual search, on the principal components of a sample.

The best centres lie close to the span of the first k components (Drineas and others, Machine
Learning 56, 2004), where the rows are dense and narrow and most of their noise is gone.
"""

import warnings
from typing import Any

from shoalkit.clustering.base.center_fit import CenterFit

MIN_SAMPLE_ROWS, SAMPLE_ROWS_PER_CLUSTER = 16_000, 200
MIN_COMPONENTS, MAX_COMPONENTS = 10, 100  # k components, clipped to these; 50 for automatic k


def sample_size(k: int | None) -> int:
    return max(MIN_SAMPLE_ROWS, SAMPLE_ROWS_PER_CLUSTER * (k or 0))


def sketch_model(unfitted: Any, fit: CenterFit, k: int | None) -> Any:
    """`unfitted` has the user's settings for the search. Gives it fitted to the fit's sample."""
    rows, scale = fit.stats.sample, fit.frame.scale / fit.frame.unit
    wanted = min(max(k or MAX_COMPONENTS // 2, MIN_COMPONENTS), MAX_COMPONENTS, *rows.shape)
    unfitted.set_params(pca=wanted, feature_weights=scale**2, random_state=fit.seed)
    with warnings.catch_warnings(action="ignore"):  # the fit on all rows gives its own warnings
        return unfitted.fit(rows, sample_weight=fit.stats.sample_weights)
