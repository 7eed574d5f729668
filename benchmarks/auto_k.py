"""Automatic k: on noise, on sets with a known k, and on labelled tables against three sweeps."""

import argparse
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from sklearn import cluster, datasets, metrics
from sklearn.mixture import GaussianMixture
from sklearn.preprocessing import scale

from benchmarks.common import header, mixture, row, timed
from shoalkit import KMeans, stability


def _correlated(rng, shape):
    return 0.7 * rng.normal(size=(shape[0], 1)) + 0.7 * rng.normal(size=shape)


NOISE = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "uniform": lambda rng, shape: rng.random(shape),
    "lognormal": lambda rng, shape: rng.lognormal(size=shape),
    "Student t(3)": lambda rng, shape: rng.standard_t(3, shape),
    "answers 1 to 5": lambda rng, shape: rng.integers(1, 6, shape),
    "correlated lognormal": lambda rng, shape: np.exp(_correlated(rng, shape)),
}
# Nothing was tuned on these, or on the tables in HELD_OUT_TABLES.
HELD_OUT_NOISE = {
    "gamma(0.5)": lambda rng, shape: rng.gamma(0.5, size=shape),
    "Pareto(2)": lambda rng, shape: rng.pareto(2, shape),
    "Poisson(3)": lambda rng, shape: rng.poisson(3, shape),
    "yes or no": lambda rng, shape: rng.random(shape) < 0.3,
    "correlated answers": lambda rng, shape: np.rint(_correlated(rng, shape)).clip(-2, 2),
    "multivariate t(4)": lambda rng, shape: (
        _correlated(rng, shape) / np.sqrt(rng.chisquare(4, (shape[0], 1)))
    ),
}
TABLES, HELD_OUT_TABLES = ("iris", "wine", "wdbc", "digits"), ("ecoli", "statlog")
TRUE_K = {"s1": 15, "s2": 15, "s4": 15, "a1": 20, "a3": 50, "unbalance": 8, "d31": 31}
TRUE_K |= {"dim032": 16, "birch1": 100}
SHAPES = [(200, 2), (200, 20), (1000, 200), (2000, 3), (5000, 10), (200_000, 4)]


def chosen(X, seed=0):
    return KMeans("auto", random_state=seed).fit(X)


def noise(seeds):
    header("Noise", "Family", "Held out", "Answers of 1", "Other answers")
    for name, draw in (NOISE | HELD_OUT_NOISE).items():
        cases = [(shape, seed) for shape in SHAPES for seed in range(100, 100 + seeds)]
        found = [chosen(1.0 * draw(np.random.default_rng(s), n)).n_clusters_ for n, s in cases]
        wrong = [f"{k} at {shape}" for k, (shape, _) in zip(found, cases, strict=True) if k > 1]
        row(name, name in HELD_OUT_NOISE, f"{found.count(1)} of {len(found)}", ", ".join(wrong))


def labelled(folder, name):
    if name in ("iris", "digits"):
        return getattr(datasets, f"load_{name}")(return_X_y=True)
    return [np.loadtxt(folder / f"{name}.{part}.gz") for part in ("data", "labels0")]


def known_k(folder):
    header("Sets with a known k", "Set", "True k", "Chosen")
    for name, k in TRUE_K.items():
        row(name, k, chosen(labelled(folder, name)[0]).n_clusters_)


def sweeps(X):
    """The k that the silhouette, Calinski-Harabasz and a mixture's BIC choose, up to 15."""
    labels = {k: cluster.KMeans(k, random_state=0).fit(X).labels_ for k in range(2, 16)}
    apart = metrics.pairwise_distances(X)
    return (
        max(labels, key=lambda k: metrics.silhouette_score(apart, labels[k], metric="precomputed")),
        max(labels, key=lambda k: metrics.calinski_harabasz_score(X, labels[k])),
        min(range(1, 16), key=lambda k: GaussianMixture(k, random_state=0).fit(X).bic(X)),
    )


def tables(folder, names):
    header("Labelled tables: k (ARI of k-means)", "Table", "Ours", "Silhouette", "CH", "BIC")
    scores = []
    for name in names:
        raw, truth = labelled(folder, name)
        for units, X in (("raw", raw), ("standardised", scale(raw))):
            models = [chosen(X), *(KMeans(k, random_state=0).fit(X) for k in sweeps(X))]
            scores.append([metrics.adjusted_rand_score(truth, m.labels_) for m in models])
            cells = zip(models, scores[-1], strict=True)
            row(f"{name}, {units}", *(f"{m.n_clusters_} ({ari:.2f})" for m, ari in cells))
    row("Mean ARI", *np.mean(scores, axis=0).tolist())


def cost():
    header("Time over that of a fit at the chosen k", "Rows", "Columns", "k", "Automatic k")
    for n, d, k in [(5000, 2, 15), (20_000, 20, 8), (20_000, 20, 50), (5000, 1000, 10)]:
        X = datasets.make_blobs(n, d, centers=k, center_box=(-50, 50), random_state=0)[0]
        seconds, model = timed(partial(chosen, X), 2, np.inf)
        fit = partial(KMeans(model.n_clusters_, random_state=0).fit, X)
        row(n, d, model.n_clusters_, seconds / timed(fit, 3)[0])


def stability_cost(rows):
    header("Stability", "Rows", "k", "Fit, s", "Stability over fit", "ARI")
    X = mixture(rows, 28)
    for k in (6, 50):
        seconds, model = timed(partial(KMeans(k, random_state=0).fit, X), 2, np.inf)
        extra, found = timed(partial(stability, model, X), 2)
        row(rows, k, seconds, extra / seconds, float(found["ari"]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", default=["noise", "sets", "tables", "cost", "stability"]
    )
    parser.add_argument("--data", type=Path, default=Path("../shared/data/benchmarks"))
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--rows", type=int, default=11_000_000)
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    parts = {
        "noise": partial(noise, given.seeds),
        "sets": partial(known_k, given.data),
        "tables": lambda: [tables(given.data, names) for names in (TABLES, HELD_OUT_TABLES)],
        "cost": cost,
        "stability": partial(stability_cost, given.rows),
    }
    for name in given.parts:
        parts[name]()


if __name__ == "__main__":
    main()
