"""Lloyd's algorithm from the same start, against scikit-learn, intelex and faiss."""

import argparse
import time

import faiss
import numpy as np
import sklearn.cluster

from benchmarks.common import header, mixture, objective, resampled_higgs, row, timed, uniform
from shoalkit import KMeans

# Data, rows, columns, k, type, and whether to run to convergence rather than 20 iterations.
CASES = [
    (mixture, 100_000, 3, 2, "float32", False),
    (uniform, 100_000, 3, 64, "float64", True),
    (resampled_higgs, 100_000, 18, 8, "float64", False),
    (mixture, 100_000, 28, 2, "float32", False),
    (mixture, 100_000, 28, 8, "float32", True),
    (resampled_higgs, 100_000, 28, 256, "float32", False),
    (uniform, 100_000, 128, 8, "float32", False),
    (mixture, 200_000, 128, 256, "float32", False),
    (mixture, 200_000, 128, 64, "float64", False),
    (resampled_higgs, 300_000, 18, 64, "float32", True),
    (uniform, 500_000, 28, 64, "float32", False),
    (mixture, 500_000, 18, 256, "float64", False),
    (uniform, 1_000_000, 18, 2, "float64", False),
    (resampled_higgs, 1_000_000, 28, 8, "float32", True),
    (mixture, 2_000_000, 3, 8, "float32", False),
    (mixture, 2_000_000, 28, 8, "float32", False),
    (mixture, 2_000_000, 28, 64, "float32", False),
    (resampled_higgs, 5_000_000, 18, 2, "float32", False),
    (mixture, 11_000_000, 28, 8, "float32", False),
]


def peers():
    found = {"scikit-learn": sklearn.cluster.KMeans}
    try:
        import sklearnex.cluster
    except ImportError:  # built for x86 only
        return found
    return found | {"intelex": sklearnex.cluster.KMeans}


def faiss_fit(X, start, iterations):
    """On all rows. faiss has neither float64 nor a tolerance, so it gets our iteration count."""
    k, d = start.shape
    model = faiss.Kmeans(d, k, niter=iterations, max_points_per_centroid=len(X))
    model.train(np.asarray(X, np.float32), init_centroids=np.asarray(start, np.float32))


def compare(X, k, converge):
    start = X[np.random.default_rng(0).choice(len(X), k, replace=False)]
    settings = {"init": start} if converge else {"init": start, "max_iter": 20, "tol": 0}
    KMeans(k, **settings).fit(X[:20_000])

    def measure(call):
        time.sleep(0.2)  # the previous library's threads spin for a while
        return timed(call, repeats=5, enough=0.5)

    seconds, ours = measure(lambda: KMeans(k, **settings).fit(X))
    times, models = {}, {}
    for name, kind in peers().items():
        times[name], models[name] = measure(lambda kind=kind: kind(k, n_init=1, **settings).fit(X))
    times["faiss"], _ = measure(lambda: faiss_fit(X, start, ours.n_iter_))
    reference = objective(X, models["scikit-learn"].cluster_centers_)
    iterations = "/".join(str(model.n_iter_) for model in (ours, *models.values()))
    return seconds, times, iterations, ours.inertia_ / reference - 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", type=int, help="positions in the list; default all")
    chosen = [CASES[i] for i in parser.parse_args().cases] or CASES
    names = [*peers(), "faiss"]
    columns = ["iterations", "ours (s)", *names, "fastest / ours", "objective vs scikit-learn"]
    header(__doc__, "stand-in", "rows x columns", "k", "type", *columns)
    ratios = []
    for make, n, d, k, dtype, converge in chosen:
        seconds, times, iterations, excess = compare(make(n, d, np.dtype(dtype)), k, converge)
        ratios.append(min(times.values()) / seconds)
        case = make.__name__, f"{n:,} x {d}", k, dtype
        row(*case, iterations, seconds, *times.values(), ratios[-1], f"{excess:+.0e}")
    print(f"\nGeometric mean {np.exp(np.log(ratios).mean()):.2f}, lowest {min(ratios):.2f}")


if __name__ == "__main__":
    main()
