"""Sparse rows against scikit-learn's default, and cosine against faiss's spherical k-means."""

import argparse
import tracemalloc

import numpy as np
import scipy.sparse as sp

from benchmarks.common import header, row, timed


def documents(n, d, topics, words=130, seed=0):
    """tf-idf rows of length 1. Words follow Zipf's law; a third of them are a topic's own."""
    from sklearn.feature_extraction.text import TfidfTransformer

    rng, topic = np.random.default_rng(seed), np.arange(n) % topics
    ranks = (d ** rng.random((n, words), np.float32)).astype(np.int32) - 1
    orders = np.array([rng.permutation(d) for _ in range(topics + 1)], np.int32)
    own = np.arange(words) < words // 3
    columns = orders[np.where(own, topic[:, None], topics), ranks].ravel()
    parts = np.ones(n * words, np.float32), columns, np.arange(n + 1, dtype=np.int32) * words
    counts = sp.csr_array(parts, (n, d))
    counts.sum_duplicates()
    rows = sp.csr_array(TfidfTransformer(sublinear_tf=True).fit_transform(counts))
    rows.sort_indices()
    return rows, topic


def sparse_objective(X, centers):
    centers = centers.astype(np.float64)
    scores = (centers**2).sum(axis=1) - 2 * (X @ centers.T)
    return scores.min(axis=1).sum() + np.square(X.data, dtype=np.float64).sum()


def mean_cosine(X, centers):
    unit = centers / np.linalg.norm(centers, axis=1, keepdims=True)
    parts = np.array_split(X, len(X) // 8192 + 1)
    return np.concatenate([(p @ unit.T).max(1) / np.linalg.norm(p, axis=1) for p in parts]).mean()


def sparse_rows(n, seeds):
    import sklearn.cluster

    from shoalkit import KMeans

    X = documents(n, 20_000, 40)[0]
    results = []
    for kind in (KMeans, sklearn.cluster.KMeans):
        kind(30, random_state=0).fit(X[:2000])
        runs = [timed(lambda k=kind, s=s: k(30, random_state=s).fit(X)) for s in range(seeds)]
        costs = [sparse_objective(X, model.cluster_centers_) for _, model in runs]
        results.append((np.mean([seconds for seconds, _ in runs]), np.mean(costs)))
    tracemalloc.start()
    KMeans(30, random_state=0).fit(X)
    size, peak = X.data.nbytes + X.indices.nbytes, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    (ours, cost), (theirs, their_cost) = results
    row(n, X.nnz // n, ours, theirs / ours, f"{cost / their_cost - 1:+.2%}", 1 + peak / size)


def cosine(name, k, seeds):
    import faiss

    from benchmarks.data import load
    from shoalkit import KMeans

    def ours(X, k, seed):
        return KMeans(k, metric="cosine", random_state=seed).fit(X).cluster_centers_

    def theirs(X, k, seed):
        unit = X / np.linalg.norm(X, axis=1, keepdims=True)
        model = faiss.Kmeans(X.shape[1], k, spherical=True, seed=seed)
        model.train(unit)
        model.index.search(unit, 1)
        return model.centroids

    X, results = load(name), []
    for fit in (ours, theirs):
        fit(X[:20_000], min(k, 256), 0)
        runs = [timed(lambda fit=fit, s=s: fit(X, k, s)) for s in range(seeds)]
        results += [np.mean([t for t, _ in runs]), np.mean([mean_cosine(X, c) for _, c in runs])]
    row(name, k, results[0], results[2] / results[0], f"{results[1]:.4f}", f"{results[3]:.4f}")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--rows", type=int, nargs="*", default=[100_000, 1_000_000])
    parser.add_argument("--cosine", nargs="*", default=["tokens:1024"], metavar="DATA:K")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    columns = "values a row", "seconds", "speed-up", "objective", "memory / matrix"
    header("Sparse rows of 20,000 columns, k=30", "rows", *columns)
    for n in options.rows:
        sparse_rows(n, options.seeds)
    header("Cosine", "data", "k", "seconds", "speed-up", "mean cosine", "faiss's")
    for case in options.cosine:
        name, k = case.rsplit(":", 1)
        cosine(name, int(k), options.seeds)


if __name__ == "__main__":
    main()
