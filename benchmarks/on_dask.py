"""Against dask-ml on the same two workers, and against our own threads."""

import argparse
import tempfile
from functools import partial

import dask.array as da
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


def in_turns(fits, repeats):
    """Each fit's median time and its models. They take turns, and `fit` is given a seed."""
    runs = [[timed(partial(fit, seed)) for fit in fits] for seed in range(repeats)]
    return [
        (np.median([t for t, _ in each]), [m for _, m in each]) for each in zip(*runs, strict=True)
    ]


def fitting(estimator, rows, settings):
    """A fit with a seed, after one short fit as a warm-up."""
    estimator(**settings | {"max_iter": 2}).fit(rows)
    return lambda seed: estimator(**settings, random_state=seed).fit(rows)


def against_dask_ml(name, X, rows, fits, repeats):
    import dask_ml.cluster

    cases = {"lloyd-8": lloyd(X, 8), "lloyd-64": lloyd(X, 64), "default": {"n_clusters": 8}}
    for fit in fits:
        both = [fitting(kind, rows, cases[fit]) for kind in (KMeans, dask_ml.cluster.KMeans)]
        (ours, models), (theirs, peers) = in_turns(both, repeats)
        mine, other = (
            np.mean([objective(X, model.cluster_centers_) for model in each])
            for each in (models, peers)
        )
        iterations = f"{models[0].n_iter_}/{peers[0].n_iter_}"
        row(name, fit, iterations, ours, theirs, theirs / ours, f"{mine / other - 1:+.3%}")


def against_threads(name, X, rows, repeats):
    for fit, settings in {"lloyd-64": lloyd(X, 64), "default-64": {"n_clusters": 64}}.items():
        both = [fitting(KMeans, data, settings) for data in (rows, X)]
        (workers, models), (threads, same) = in_turns(both, repeats)
        identical = np.array_equal(models[0].cluster_centers_, same[0].cluster_centers_)
        row(name, fit, workers, threads, workers / threads, identical)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stand-ins", nargs="+", choices=STAND_INS, default=list(STAND_INS))
    parser.add_argument("--fits", nargs="*", default=["lloyd-8", "lloyd-64", "default"])
    parser.add_argument("--no-threads", action="store_true")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with open_cluster("local", threads=2) as client:
        client.wait_for_workers(2)
        columns = "ours (s)", "dask-ml (s)", "ratio", "objective vs dask-ml"
        header("2,000,000 x 28, float32", "stand-in", "fit", "iterations", *columns)
        for name in options.stand_ins:
            with tempfile.TemporaryDirectory() as folder:
                X = STAND_INS[name](2_000_000, 28)
                against_dask_ml(name, X, on_workers(X, folder), options.fits, options.repeats)
        columns = "two workers (s)", "two threads (s)", "ratio", "identical"
        header("11,000,000 x 28, float32", "stand-in", "fit", *columns)
        for name in [] if options.no_threads else options.stand_ins:
            with tempfile.TemporaryDirectory() as folder:
                X = STAND_INS[name](11_000_000, 28)
                against_threads(name, X, on_workers(X, folder), options.repeats)


if __name__ == "__main__":
    main()
