"""Fuzzy c-means: speed against its peers, memory, choice of k, feature weights and objective."""

import argparse
import multiprocessing
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec

import numpy as np
import skfuzzy
from scipy.spatial.distance import cdist, pdist
from sklearn.metrics import adjusted_rand_score

from benchmarks import memory
from benchmarks.common import SHARED_DATA, header, mixture, row, timed
from shoalkit import FuzzyCMeans

K_SETS = ["s1", "s2", "s4", "a1", "a3", "unbalance", "d31", "birch1", "dim032"]
NOISE_SETS = ["s1", "s2", "a1", "unbalance", "d31", "wine", "wdbc"]
NOISES = ["normal", "uniform", "lognormal"]
# Rows, informative columns, noise columns, groups, and the spread of their centres in a column.
GENERATED = [
    (600, 150, 0, 3, 0.25),
    (1500, 80, 80, 4, 0.25),
    (3000, 15, 300, 5, 0.7),
    (150, 12, 12, 3, 0.9),
    (4000, 3, 20, 6, 3.0),
]


def scikit_fuzzy(X, k, m, steps):
    skfuzzy.cmeans(X.T, k, m, error=0, maxiter=steps, seed=0)


def fuzzy_c_means(X, k, m, steps):
    from fcmeans import FCM

    FCM(n_clusters=k, m=m, max_iter=steps, error=1e-9, random_state=0).fit(X)


def soft_clustering(X, k, m, steps):
    from soft_clustering import FCM

    FCM(0, m, steps, tol=0.0, init="random").fit_predict(X, k)


def tribble_clustering(X, k, m, steps):
    from tribbleclustering import FuzzyCMeans

    FuzzyCMeans(k, m=m, max_iter=steps, random_state=0).fit(X)


PEERS = {
    "skfuzzy": scikit_fuzzy,
    "fcmeans": fuzzy_c_means,
    "soft_clustering": soft_clustering,
    "tribbleclustering": tribble_clustering,
}


def per_step(fit, steps, repeats):
    """The difference between a long and a short fit, which leaves out everyone's set-up."""
    # Short fits run before and after, as a first one pays for compiling and for fresh memory.
    times = [timed(lambda n=n: fit(n), repeats, 0.5)[0] for n in (1, 1 + steps, 1)]
    short, long = min(times[::2]), times[1]
    return (long - short) / steps


def speed(options):
    peers = {name: PEERS[name] for name in options.peers if find_spec(name)}
    X = mixture(options.rows, 28, options.dtype)
    title = f"One iteration on {len(X):,} x 28 {X.dtype}: ours in ms, peers as multiples of it"
    header(title, "k", "m", "ours", *peers)
    for fit in peers.values():
        fit(X[:1000], 2, 2.0, 1)
    for k in options.k:
        for m in options.m:
            model = FuzzyCMeans(k, m=m, init=X[:k], feature_weights=None, tol=0)
            ours = per_step(lambda n, f=model: f.set_params(max_iter=n).fit(X), 20, repeats=5)
            assert model.set_params(max_iter=21).fit(X).n_iter_ == 21
            given = X, k, model.m_
            theirs = [per_step(lambda n, f=f, a=given: f(*a, n), 3, 2) for f in peers.values()]
            row(k, m, ours * 1e3, *(f"{seconds / ours:.0f}" for seconds in theirs))


def large(_):
    header("Peak memory beyond idle at 11,000,000 x 28, k=64", "input", "share of the data")
    fresh = {"mp_context": multiprocessing.get_context("spawn"), "max_tasks_per_child": 1}
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, **fresh) as pool:
        X = mixture(11_000_000, 28)
        path = memory.store(X, folder)
        np.save(f"{path}.npy", X)
        for place in ("array", "store on threads", "two workers"):
            used = pool.submit(memory.beyond_idle, path, 64, place, FuzzyCMeans).result()
            row(place, used / X.nbytes)
    header("Default fit of those rows", "k", "seconds")
    FuzzyCMeans(2).fit(X[:100_000])
    for k in (8, 64, "auto"):
        seconds, model = timed(lambda k=k: FuzzyCMeans(k, random_state=0).fit(X))
        row(f"auto: {model.n_clusters_}" if k == "auto" else k, seconds)


def labelled(name):
    X, y = (
        np.loadtxt(SHARED_DATA / f"benchmarks/{name}.{part}.gz") for part in ("data", "labels0")
    )
    return X, y, len(set(y))


def choice(options):
    header("Default settings", "data", "true k", "k found for each seed")
    for name in options.sets or K_SETS:
        X, _, k = labelled(name)
        row(name, k, [FuzzyCMeans(random_state=s).fit(X).n_clusters_ for s in range(8)])
    header("HIGGS sample", "k", "m", "least gap between centres, in standard deviations")
    X = np.loadtxt(SHARED_DATA / "physics/higgs_sample.csv.gz", delimiter=",")[:, 1:]
    for k in (2, 8):
        for m in ("auto", 2):
            model = FuzzyCMeans(k, m=m, random_state=0).fit(X)
            row(k, model.m_, pdist(model.cluster_centers_ * model.scale_).min())


def ari(X, y, seed, **settings):
    model = FuzzyCMeans(len(set(y)), random_state=seed, **settings)
    return adjusted_rand_score(y, model.fit_predict(X))


def with_noise(X, columns, kind, rng):
    return np.c_[X, getattr(rng, kind)(size=(len(X), columns))]


def weights(options):
    seeds = range(options.seed, options.seed + 5)
    titles = "clean, none", "clean, auto", *NOISES, "normal, none", "normal, esd"
    header("Mean ARI, clean and with 8 noise columns", "data", *titles)
    table = []
    for name in options.sets or NOISE_SETS:
        (X, y, _), scores = labelled(name), []
        for seed in seeds:
            noisy = [with_noise(X, 8, kind, np.random.default_rng(seed)) for kind in NOISES]
            fits = [(X, None), *((Z, "auto") for Z in (X, *noisy))]
            fits += [(noisy[0], None), (noisy[0], "esd")]
            scores.append([ari(Z, y, seed, feature_weights=rule) for Z, rule in fits])
        table.append(np.mean(scores, axis=0))
        row(name, *table[-1])
    row("mean", *np.mean(table, axis=0))

    titles = "rows", "informative", "noise", "k", "none", "auto", "noise taken out"
    header("Mean ARI on generated groups", *titles)
    for n, useful, useless, k, spread in GENERATED:
        scores = []
        for seed in seeds:
            rng = np.random.default_rng(seed)
            y = rng.integers(k, size=n)
            X = rng.normal(0, spread, (k, useful))[y] + rng.normal(size=(n, useful))
            noisy = with_noise(X, useless, NOISES[seed % 3], rng)
            fits = (noisy, None), (noisy, "auto"), (X, None)
            scores.append([ari(Z, y, seed, feature_weights=rule) for Z, rule in fits])
        row(n, useful, useless, k, *np.mean(scores, axis=0))


def fuzzy_objective(X, centers, m):
    squared = cdist(X, centers, "sqeuclidean") + 1e-300
    nearest = squared.min(axis=1)
    return nearest @ ((nearest[:, None] / squared) ** (1 / (m - 1))).sum(axis=1) ** (1 - m)


def objective(options):
    titles = "data", "m", "worst of 20 seeds", "ours (s)", "10 starts (s)"
    header("Objective against scikit-fuzzy's best of 10 starts, on z-scores", *titles)
    for name in options.sets or [name for name in K_SETS if name != "birch1"] + NOISE_SETS[-2:]:
        X, _, k = labelled(name)
        X = (X - X.mean(axis=0)) / X.std(axis=0)
        models = [FuzzyCMeans(k, feature_weights=None, random_state=s) for s in range(20)]
        ours = np.median([timed(lambda f=model, X=X: f.fit(X))[0] for model in models])
        m = models[0].m_
        worst = max(fuzzy_objective(X, model.cluster_centers_, m) for model in models)
        runs = [
            timed(lambda a=(X.T, k, m), s=seed: skfuzzy.cmeans(*a, 0.005, 1000, seed=s)[0])
            for seed in range(10)
        ]
        best = min(fuzzy_objective(X, centers, m) for _, centers in runs)
        row(name, m, f"{worst / best - 1:+.1e}", ours, sum(seconds for seconds, _ in runs))


def main():
    parts = {part.__name__: part for part in (speed, large, choice, weights, objective)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--k", type=int, nargs="+", default=[8, 64])
    parser.add_argument(
        "--m", type=lambda m: m if m == "auto" else float(m), nargs="+", default=[2.0, "auto", 1.37]
    )
    parser.add_argument("--sets", nargs="+", help="names of labelled data sets")
    parser.add_argument("--seed", type=int, default=1000, help="the first seed of the noise")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", ".*(centres coincide|clusters are real)")
    for name in options.only:
        parts[name](options)


if __name__ == "__main__":
    main()
