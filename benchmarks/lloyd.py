"""Lloyd's algorithm from the same start, against scikit-learn, intelex and faiss."""

import argparse
import time
import warnings
from functools import partial

import faiss
import numpy as np
import sklearn.cluster

from benchmarks.common import header, objective, row, timed
from benchmarks.data import load
from shoalkit import KMeans

# Data, k, type, and whether to run to convergence rather than for STEPS iterations.
CASES = [
    ("mixture-100000x3", 2, "float32", False),
    ("uniform-100000x3", 64, "float64", True),
    ("higgs-100000x18", 8, "float64", False),
    ("mixture-100000x28", 2, "float32", False),
    ("mixture-100000x28", 8, "float32", True),
    ("higgs-100000x28", 256, "float32", False),
    ("uniform-100000x128", 8, "float32", False),
    ("mixture-200000x128", 256, "float32", False),
    ("mixture-200000x128", 64, "float64", False),
    ("higgs-300000x18", 64, "float32", True),
    ("uniform-500000x28", 64, "float32", False),
    ("mixture-500000x18", 256, "float64", False),
    ("uniform-1000000x18", 2, "float64", False),
    ("higgs-1000000x28", 8, "float32", True),
    ("mixture-2000000x3", 8, "float32", False),
    ("mixture-2000000x28", 8, "float32", False),
    ("mixture-2000000x28", 64, "float32", False),
    ("higgs-5000000x18", 2, "float32", False),
    ("mixture-11000000x28", 8, "float32", False),
    ("mixture-150000x100", 130, "float32", False),
    ("uniform-150000x100", 130, "float32", False),
    ("patches", 512, "float32", False),
    ("tokens", 256, "float32", False),
    # Shapes on which nothing was tuned.
    ("mixture-400000x45", 20, "float32", False),
    ("mixture-120000x700", 50, "float32", False),
    ("higgs-250000x11", 1000, "float32", False),
    ("mixture-130000x75", 90, "float64", True),
    ("bert_tokens", 100, "float32", False),
]
STEPS = 20
WARM_UP_ROWS, WARM_UP_STEPS = 100_000, 8  # enough for each library to load all its code
# Every library gets as many repeats as the slowest can make in this many seconds, up to five.
REPEAT_SECONDS, MAX_REPEATS = 1.5, 5


def estimator_fit(kind, X, start, steps):
    settings = {"max_iter": steps, "tol": 0} if steps else {}
    model = kind(len(start), init=start, **settings).fit(X)
    return model.cluster_centers_, model.n_iter_


def faiss_fit(X, start, steps):
    """On all rows, which it does not label at the end."""
    model = faiss.Kmeans(X.shape[1], len(start), niter=steps, max_points_per_centroid=len(X))
    model.train(X, init_centroids=start.astype(np.float32))
    return model.centroids, steps


def libraries():
    kinds = {"ours": KMeans, "scikit-learn": partial(sklearn.cluster.KMeans, n_init=1)}
    try:
        import sklearnex.cluster

        kinds["intelex"] = partial(sklearnex.cluster.KMeans, n_init=1)
    except ImportError:  # built for x86 only
        pass
    return {name: partial(estimator_fit, kind) for name, kind in kinds.items()} | {
        "faiss": faiss_fit
    }


def compare(fits, X, k, converge):
    """Each library's best time and its result. They take turns, so that all see the same load."""
    start = X[np.random.default_rng(0).choice(len(X), k, replace=False)]
    times, results, narrow = {name: [] for name in fits}, {}, X.astype(np.float32, copy=False)
    for repeat in range(MAX_REPEATS):
        for name, fit in fits.items():
            rows, steps = X, None if converge else STEPS
            if name == "faiss":  # which has neither float64 nor a tolerance
                rows, steps = narrow, results["ours"][1]
            if not repeat:
                fit(rows[:WARM_UP_ROWS], start, WARM_UP_STEPS)
            time.sleep(0.1)  # the previous fit's threads spin for a while
            seconds, results[name] = timed(partial(fit, rows, start, steps))
            times[name].append(seconds)
        if max(map(sum, times.values())) > REPEAT_SECONDS:
            break
    return {name: min(seconds) for name, seconds in times.items()}, results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="positions in the list, or parts of data names")
    parser.add_argument("--peers", nargs="+", help="only these; default all")
    options = parser.parse_args()
    words = [word for word in options.cases if not word.isdigit()]
    chosen = [
        case
        for i, case in enumerate(CASES)
        if not options.cases or str(i) in options.cases or any(word in case[0] for word in words)
    ]
    fits = libraries()
    fits = {name: fits[name] for name in ["ours", *options.peers]} if options.peers else fits
    warnings.simplefilter("ignore")  # that a fit ends on max_iter
    columns = [*fits, "fastest / ours", "objective / lowest peer's - 1"]
    header(__doc__, "data", "k", "type", "iterations", *columns)
    ratios = []
    for data, k, dtype, converge in chosen:
        X = load(data).astype(dtype, copy=False)
        times, results = compare(fits, X, k, converge)
        ours, *theirs = (objective(X, centers) for centers, _ in results.values())
        seconds, *others = times.values()
        ratios.append(min(others) / seconds)
        iterations = "/".join(dict.fromkeys(str(steps) for _, steps in results.values()))
        excess = f"{ours / min(theirs) - 1:+.0e}"
        row(data, k, dtype, iterations, *times.values(), ratios[-1], excess)
    print(f"\nGeometric mean {np.exp(np.log(ratios).mean()):.2f}, lowest {min(ratios):.2f}")


if __name__ == "__main__":
    main()
