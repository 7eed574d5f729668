"""Principal components against dask-ml's, on the same two workers."""

import argparse
import tempfile
from functools import partial

import numpy as np
from dask_ml.decomposition import PCA
from distributed import wait

from benchmarks.common import header, row, timed
from benchmarks.on_dask import on_workers
from shoalkit import KMeans, open_cluster

SHAPES = {"tall": (2_000_000, 100, 20), "square": (200_000, 1000, 50), "wide": (10_000, 20_000, 50)}


def generate(n, d, seed=0):
    """100 directions whose variances fall as 1 / rank, plus noise."""
    rng = np.random.default_rng(seed)
    axes = (rng.standard_normal((100, d)) / np.sqrt(np.c_[1:101])).astype(np.float32)
    return rng.standard_normal((n, 100), np.float32) @ axes + rng.random((n, d), np.float32)


def ours(rows, count):
    """There is no PCA without a fit, so this includes the projection and the cheapest fit."""
    return KMeans(1, pca=count, init="random", effort=0, random_state=0).fit(rows).components_


def theirs(iterations, rows, count):
    model = PCA(count, iterated_power=iterations, random_state=0)
    wait(model.fit_transform(rows).persist())
    return model.components_


def captured(X, components):
    """The share of the variance of up to 20,000 rows that lies along the components."""
    rows = X[:20_000] - X[:20_000].mean(axis=0)
    return float(np.square(rows @ components.T).sum(dtype=float) / np.square(rows).sum(dtype=float))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--scale", type=float, default=1, help="a factor on the number of rows")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--peer-iterations", type=int, default=0, help="dask-ml's default is 0")
    options = parser.parse_args()
    columns = "components", "ours (s)", "dask-ml (s)", "ratio", "variance, ours", "dask-ml's"
    with open_cluster("local", threads=2) as client:
        client.wait_for_workers(2)
        header("Components and projected rows, from float32 in memory", "shape", *columns)
        for name in options.shapes:
            n, d, count = SHAPES[name]
            with tempfile.TemporaryDirectory() as folder:
                rows = on_workers(X := generate(int(n * options.scale), d), folder)
                runs = []
                for method in (ours, partial(theirs, options.peer_iterations)):
                    method(rows[: max(len(X) // 16, 100)], count)  # imports and compiles
                    runs.append(timed(partial(method, rows, count), options.repeats, enough=5))
            (mine, _), (other, _) = runs
            shares = [f"{captured(X, components):.2%}" for _, components in runs]
            row(f"{len(X):,} x {d:,}", count, mine, other, other / mine, *shares)


if __name__ == "__main__":
    main()
