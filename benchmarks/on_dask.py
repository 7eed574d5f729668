"""Against dask-ml on the same two workers, and against our own threads."""

import argparse
import tempfile

import dask.array as da
import dask_ml.cluster
import numpy as np
import zarr
from distributed import wait

from benchmarks.common import header, mixture, objective, resampled_higgs, row, timed
from shoalkit import KMeans, open_cluster

STAND_INS = {"mixture": mixture, "resampled_higgs": resampled_higgs}


def on_workers(X, folder):
    """The rows in the workers' memory, in eight chunks."""
    zarr.create_array(folder, data=X, chunks=(len(X) // 8, X.shape[1]), compressors=None)
    rows = da.from_zarr(folder).persist()
    wait(rows)
    return rows


def lloyd(X, k):
    start = X[np.random.default_rng(0).choice(len(X), k, replace=False)]
    return {"n_clusters": k, "init": start, "max_iter": 20, "tol": 0}


def against_dask_ml(name, X, rows, fits):
    cases = {"lloyd-8": lloyd(X, 8), "lloyd-64": lloyd(X, 64), "default": {"random_state": 0}}
    for fit in fits:
        settings = cases[fit]
        ours, model = timed(lambda s=settings: KMeans(**s).fit(rows), repeats=3, enough=3)
        theirs, peer = timed(lambda s=settings: dask_ml.cluster.KMeans(**s).fit(rows))
        excess = model.inertia_ / objective(X, peer.cluster_centers_) - 1
        iterations = f"{model.n_iter_}/{peer.n_iter_}"
        row(name, fit, iterations, ours, theirs, theirs / ours, f"{excess:+.3%}")


def against_threads(name, X, rows):
    for fit, settings in {"lloyd-64": lloyd(X, 64), "default-64": {"n_clusters": 64}}.items():
        model = KMeans(**settings, random_state=0)
        workers, centers = timed(lambda m=model: m.fit(rows).cluster_centers_, 2, 4)
        threads, same = timed(lambda m=model: m.fit(X).cluster_centers_, 2, 4)
        row(name, fit, workers, threads, workers / threads, np.array_equal(centers, same))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stand-ins", nargs="+", choices=STAND_INS, default=list(STAND_INS))
    parser.add_argument("--fits", nargs="*", default=["lloyd-8", "lloyd-64", "default"])
    parser.add_argument("--no-threads", action="store_true")
    options = parser.parse_args()
    with open_cluster("local", threads=2):
        columns = "ours (s)", "dask-ml (s)", "ratio", "objective vs dask-ml"
        header("2,000,000 x 28, float32", "stand-in", "fit", "iterations", *columns)
        for name in options.stand_ins:
            with tempfile.TemporaryDirectory() as folder:
                X = STAND_INS[name](2_000_000, 28)
                against_dask_ml(name, X, on_workers(X, folder), options.fits)
        columns = "two workers (s)", "two threads (s)", "ratio", "identical"
        header("11,000,000 x 28, float32", "stand-in", "fit", *columns)
        for name in [] if options.no_threads else options.stand_ins:
            with tempfile.TemporaryDirectory() as folder:
                X = STAND_INS[name](11_000_000, 28)
                against_threads(name, X, on_workers(X, folder))


if __name__ == "__main__":
    main()
