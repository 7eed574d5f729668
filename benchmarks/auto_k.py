"""Automatic k: on noise, on sets with a known k, and on labelled tables against three sweeps."""

import argparse
import warnings
from functools import partial

import numpy as np
import sklearn.mixture
from sklearn import cluster, datasets, metrics
from sklearn.preprocessing import scale

from benchmarks.common import header, mixture, row, timed
from benchmarks.labelled import NOISE, TABLES, table
from shoalkit import FuzzyCMeans, GaussianMixture, KMeans, stability

TRUE_K = {"s1": 15, "s2": 15, "s4": 15, "a1": 20, "a3": 50, "unbalance": 8, "d31": 31}
TRUE_K |= {"dim032": 16, "birch1": 100}
SHAPES = [(200, 2), (200, 20), (1000, 200), (2000, 3), (5000, 10), (200_000, 4)]
BLOBS = [(5000, 2, 15), (20_000, 20, 3), (20_000, 20, 8), (20_000, 20, 50), (5000, 100, 50)]
BLOBS += [(5000, 1000, 10), (1_000_000, 10, 4)]


def chosen(X, seed=0):
    return KMeans("auto", random_state=seed).fit(X)


def noise(seeds):
    header("Noise", "Family", "Use", "Answers of 1", "Other answers")
    cases = [(shape, seed) for shape in SHAPES for seed in range(100, 100 + seeds)]
    for use, families in NOISE.items():
        for name, draw in families.items():
            found = [chosen(1.0 * draw(np.random.default_rng(s), n)).n_clusters_ for n, s in cases]
            wrong = [f"{k} at {n}" for k, (n, _) in zip(found, cases, strict=True) if k > 1]
            row(name, use, f"{found.count(1)} of {len(found)}", ", ".join(wrong))


def known_k():
    header("Sets with a known k", "Set", "True k", "Chosen")
    for name, k in TRUE_K.items():
        row(name, k, chosen(table(name)[0]).n_clusters_)


def sweeps(X):
    """The k that the silhouette, Calinski-Harabasz and a mixture's BIC choose, up to 15."""
    labels = {k: cluster.KMeans(k, random_state=0).fit(X).labels_ for k in range(2, 16)}
    apart, peer = metrics.pairwise_distances(X), sklearn.mixture.GaussianMixture
    return (
        max(labels, key=lambda k: metrics.silhouette_score(apart, labels[k], metric="precomputed")),
        max(labels, key=lambda k: metrics.calinski_harabasz_score(X, labels[k])),
        min(range(1, 16), key=lambda k: peer(k, random_state=0).fit(X).bic(X)),
    )


def tables(use):
    header(
        f"Labelled tables, {use}: k (ARI of k-means)", "Table", "Ours", "Silhouette", "CH", "BIC"
    )
    scores = []
    for name in TABLES[use]:
        raw, truth = table(name)
        for units, X in (("raw", raw), ("standardised", scale(raw))):
            models = [chosen(X), *(KMeans(k, random_state=0).fit(X) for k in sweeps(X))]
            scores.append([metrics.adjusted_rand_score(truth, m.labels_) for m in models])
            cells = zip(models, scores[-1], strict=True)
            row(f"{name}, {units}", *(f"{m.n_clusters_} ({ari:.2f})" for m, ari in cells))
    row("Mean ARI", *np.mean(scores, axis=0).tolist())


def cost():
    header("Time over that of a fit at the chosen k", "Input", "k", "Seconds", "Over the fit")
    inputs = {
        f"{k} blobs, {n:,} x {d:,}": datasets.make_blobs(
            n, d, centers=k, center_box=(-50, 50), random_state=0
        )[0]
        for n, d, k in BLOBS
    }
    inputs |= {name: table(name)[0] for name in ("s4", "a3", "digits", "satimage", "wdbc")}
    inputs["normal noise, 20,000 x 20"] = np.random.default_rng(0).normal(size=(20_000, 20))
    for name, X in inputs.items():
        model = chosen(X)
        seconds = timed(partial(chosen, X), 3)[0]
        fit = partial(KMeans(model.n_clusters_, random_state=0).fit, X)
        row(name, model.n_clusters_, seconds, seconds / timed(fit, 3)[0])


def stability_cost(rows):
    header("Stability", "Rows", "Model", "k", "Fit, s", "Stability over fit", "ARI")
    X = mixture(rows, 28)
    for kind, k in (KMeans, 6), (KMeans, 50), (FuzzyCMeans, 6), (GaussianMixture, 8):
        stability(kind(k).fit(few := X[:40_000]), few, n_resamples=2)  # loads the kernels
        seconds, model = timed(partial(kind(k, random_state=0).fit, X), 2)
        extra, found = timed(partial(stability, model, X), 2)
        row(rows, kind.__name__, k, seconds, extra / seconds, float(found["ari"]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", default=["noise", "sets", "tables", "cost", "stability"]
    )
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--rows", type=int, default=11_000_000)
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    parts = {
        "noise": partial(noise, given.seeds),
        "sets": known_k,
        "tables": lambda: [tables(use) for use in given.tables],
        "cost": cost,
        "stability": partial(stability_cost, given.rows),
    }
    for name in given.parts:
        parts[name]()


if __name__ == "__main__":
    main()
