"""Gaussian mixtures against scikit-learn's: an EM iteration, the default fit, memory, classes."""

import argparse
import multiprocessing
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import sklearn.mixture
from sklearn.metrics import adjusted_rand_score

from benchmarks.common import header, mixture, row, timed
from benchmarks.labelled import table
from benchmarks.memory import beyond_idle, store
from shoalkit import GaussianMixture, KMeans

KINDS = GaussianMixture, sklearn.mixture.GaussianMixture
K = 8


def iteration(kind, X, k, shape):
    """From the difference between a short and a longer fit, which leaves out the set-up."""
    unit = np.tile(np.eye(X.shape[1]), (k, 1, 1)) if shape == "full" else np.ones((k, X.shape[1]))
    start = {"weights_init": np.full(k, 1 / k), "means_init": X[:k], "precisions_init": unit}
    models = [kind(k, covariance_type=shape, tol=0, max_iter=n, **start) for n in (1, 6)]
    models[0].fit(X[:5000])
    short, long = (timed(lambda model=model: model.fit(X), 3)[0] for model in models)
    return (long - short) / 5


def likelihood(X, model):
    """Recomputed by scikit-learn, in float64."""
    judge = sklearn.mixture.GaussianMixture(len(model.means_))
    judge.weights_, judge.means_ = model.weights_, model.means_.astype(float)
    judge.precisions_cholesky_ = model.precisions_cholesky_.astype(float)
    return judge.score(X.astype(float))


def iterations(rows):
    X = mixture(rows, 28)
    header(f"One iteration on {rows:,} x 28, k={K}", "covariance", "seconds", "speed-up")
    for shape in ("full", "diag"):
        ours, theirs = (iteration(kind, X, K, shape) for kind in KINDS)
        row(shape, ours, theirs / ours)


def default_fit(rows, seeds):
    X = mixture(rows, 28)
    header("The default fit", "library", "seed", "seconds", "mean log density")
    for kind in KINDS:
        kind(K, random_state=0).fit(X[:50_000])
        for seed in range(seeds):
            seconds, model = timed(partial(kind(K, random_state=seed).fit, X))
            row(kind.__module__.split(".")[0], seed, seconds, f"{likelihood(X, model):.4f}")


def memory(rows):
    header(f"Peak memory beyond idle on {rows:,} x 28, k={K}", "input", "share of the data")
    fresh = {"mp_context": multiprocessing.get_context("spawn"), "max_tasks_per_child": 1}
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, **fresh) as pool:
        path = store(X := mixture(rows, 28), folder)
        np.save(f"{path}.npy", X)
        for place in ("array", "store on threads", "two workers"):
            peak = pool.submit(beyond_idle, path, K, place, GaussianMixture).result()
            row(place, peak / X.nbytes)


def classes():
    header("ARI with the species at k=3", "table", "mixture", "k-means, standardised")
    for name in ("iris", "penguins"):
        X, truth = table(name)
        models = GaussianMixture(3, random_state=0), KMeans(3, standardize=True, random_state=0)
        row(name, *(adjusted_rand_score(truth, model.fit_predict(X)) for model in models))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["iteration", "fit", "memory", "classes"])
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--memory-rows", type=int, default=11_000_000)
    parser.add_argument("--seeds", type=int, default=3)
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    parts = {
        "iteration": partial(iterations, given.rows),
        "fit": partial(default_fit, given.rows, given.seeds),
        "memory": partial(memory, given.memory_rows),
        "classes": classes,
    }
    for name in given.parts:
        parts[name]()


if __name__ == "__main__":
    main()
