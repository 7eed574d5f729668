"""Gaussian mixtures against scikit-learn's: one EM iteration, and the default fit."""

import argparse
import warnings

import numpy as np
import sklearn.mixture

from benchmarks.common import header, mixture, row, timed
from shoalkit import GaussianMixture

KINDS = GaussianMixture, sklearn.mixture.GaussianMixture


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


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--seeds", type=int, default=3)
    options, k = parser.parse_args(), 8
    X = mixture(options.rows, 28)
    warnings.simplefilter("ignore")
    header(f"One iteration on {len(X):,} x 28, k={k}", "covariance", "seconds", "speed-up")
    for shape in ("full", "diag"):
        ours, theirs = (iteration(kind, X, k, shape) for kind in KINDS)
        row(shape, ours, theirs / ours)
    header("The default fit", "library", "seconds", "mean log density")
    for kind in KINDS if options.seeds else ():
        kind(k, random_state=0).fit(X[:5000])
        runs = [
            timed(lambda c=kind, s=s: c(k, random_state=s).fit(X)) for s in range(options.seeds)
        ]
        seconds, found = np.mean([(t, likelihood(X, model)) for t, model in runs], axis=0)
        row(kind.__module__.split(".")[0], seconds, f"{found:.4f}")


if __name__ == "__main__":
    main()
