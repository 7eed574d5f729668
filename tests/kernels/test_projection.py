import numpy as np
import pytest

from shoalkit.clustering.prepare.preparation import Preparation
from shoalkit.runtime.data.blocks import frozen


@pytest.mark.parametrize("fills", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n, d, count", [(3, 5, 1), (64, 256, 16), (131, 1030, 21)])
def test_products_with_masked_features_and_gaps_are_numpy_s(n, d, count, dtype, fills):
    rng = np.random.default_rng(d)
    rows, weights = rng.normal(280, 1, (n, d)).astype(dtype), rng.random(n)
    mean, scale = rows.mean(axis=0, dtype=float), rng.uniform(0.5, 2, d)
    masked = np.append(False, rng.random(d - 1) < 0.3)
    masked[300:700] = True  # longer than a panel
    rows[:, masked], mean[masked], scale[masked] = np.nan, np.nan, 0
    rows[0], rows[1, 0] = np.nan, np.nan
    axes = rng.normal(size=(count, d))
    steps, rows = Preparation(mean, fills, scale, axes), frozen(rows, dtype)

    centred = np.nan_to_num(rows - mean)
    scores = centred * scale @ axes.T
    scores[: 1 if fills else 2] = np.nan
    tolerance = 1e-4 if dtype == np.float32 else 1e-12
    np.testing.assert_allclose(steps(rows), scores, atol=tolerance * np.nanmax(abs(scores)))
    np.testing.assert_array_equal(steps(rows[2:3]), steps(rows)[2:3])

    product = centred[:, ~masked].T @ (np.nan_to_num(scores) * weights[:, None])
    found = steps.times_scatter(rows, weights)[:, :count]
    np.testing.assert_allclose(found, product, atol=tolerance * abs(product).max())
