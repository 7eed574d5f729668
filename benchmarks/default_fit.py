"""The default fit against scikit-learn's default fit, as means over seeds."""

import argparse

import numpy as np
import sklearn.cluster

from benchmarks.common import header, mixture, objective, resampled_higgs, row, timed
from shoalkit import KMeans, open_data

SHAPES = {"higgs": (11_000_000, 28), "susy": (5_000_000, 18)}
STAND_INS = {"mixture": mixture, "resampled_higgs": resampled_higgs}


def inputs(options):
    if options.path:
        yield options.path, open_data(options.path, label=options.label)["features"].values
        return
    for shape in options.shapes:
        for name in options.stand_ins:
            yield f"{name} stand-in", STAND_INS[name](*SHAPES[shape])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--path", help="real data, such as the full HIGGS set, for the stand-ins")
    parser.add_argument("--label", help="its column to leave out")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--stand-ins", nargs="+", choices=STAND_INS, default=list(STAND_INS))
    parser.add_argument("-k", nargs="+", type=int, default=[8, 64])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument(
        "--peer-seeds", type=int, help="fewer for scikit-learn, which takes minutes"
    )
    options = parser.parse_args()
    columns = ["ours (s)", "scikit-learn (s)", "ratio", "our objective", "vs scikit-learn"]
    header(__doc__, "data", "rows x columns", "k", *columns)
    for name, X in inputs(options):
        KMeans().fit(X[:1_000_000])
        for k in options.k:
            ours = run(KMeans, X, k, options.seeds)
            theirs = run(sklearn.cluster.KMeans, X, k, options.peer_seeds or options.seeds)
            times = ours[0], theirs[0], theirs[0] / ours[0]
            excess = f"{ours[1] / theirs[1] - 1:+.3%}"
            row(name, f"{len(X):,} x {X.shape[1]}", k, *times, f"{ours[1]:.6e}", excess)


def run(kind, X, k, seeds):
    """Mean seconds, and the mean objective recomputed from the centres."""
    fits = (timed(lambda s=seed: kind(k, random_state=s).fit(X)) for seed in range(seeds))
    return np.mean([(t, objective(X, model.cluster_centers_)) for t, model in fits], axis=0)


if __name__ == "__main__":
    main()
