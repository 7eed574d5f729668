"""The swarm against breathing k-means, scikit-learn's ten starts and the best known objectives."""

import argparse
import warnings
from functools import cache, partial

import numpy as np
import pandas as pd
import sklearn.cluster
from bkmeans import BKMeans
from scipy.spatial.distance import cdist

from benchmarks.common import SHARED_DATA, header, objective, row, timed
from shoalkit import KMeans
from shoalkit.errors import SpreadWarning

WITH_TRUE_CLUSTERS = ["s1", "s2", "s4", "a1", "a3", "unbalance", "d31", "birch1", "dim032"]


@cache
def load(name):
    return np.loadtxt(next(SHARED_DATA.glob(f"*/{name}.data.gz")))


def classes(name):
    return np.loadtxt(SHARED_DATA / "benchmarks" / f"{name}.labels0.gz")


def best_known():
    return pd.read_csv(SHARED_DATA / "mssc" / "best_known.csv").iloc[:, :3].to_numpy()


def ours(k, effort, seed):
    return KMeans(k, effort=effort, random_state=seed)


def mean_fit(make, X, seeds):
    """Mean seconds and objective."""
    fits = [timed(lambda s=seed: make(s).fit(X)) for seed in range(seeds)]
    return np.mean([(t, objective(X, model.cluster_centers_)) for t, model in fits], axis=0)


def peers(seeds):
    cases = [(name, k) for name, k, _ in best_known()]
    cases += [(name, k) for name in ("d15112", "pla85900") for k in (10, 25)]
    names = sorted(path.name.split(".")[0] for path in SHARED_DATA.glob("benchmarks/*.data.gz"))
    cases += [(name, len(set(classes(name)))) for name in names]
    makers = [
        lambda k: partial(ours, k, 1),
        lambda k: lambda seed: BKMeans(n_clusters=k, random_state=seed),
        lambda k: lambda seed: sklearn.cluster.KMeans(k, n_init=10, random_state=seed),
    ]
    for make in makers:
        for name, k in (("iris", 3), ("birch1", 100)):
            make(k)(0).fit(load(name))
    # One library at a time: another's idle threads would spin while it runs.
    found = [[mean_fit(make(k), load(name), seeds) for name, k in cases] for make in makers]
    seconds, costs = np.transpose(found, (2, 0, 1))
    columns = "ours no higher", "mean excess", "worst excess", "at", "our time / theirs"
    header(f"Default effort, {len(cases)} cases", "peer", *columns)
    for i, peer in enumerate(["breathing k-means", "scikit-learn, 10 starts"], 1):
        excess = costs[0] / costs[i] - 1
        figures = f"{np.mean(excess <= 1e-5):.0%}", f"{excess.mean():+.2%}", f"{excess.max():+.3%}"
        row(peer, *figures, cases[excess.argmax()], seconds[0].sum() / seconds[i].sum())


def records(seeds, efforts=(1,)):
    header("Against the best known", "effort", "cases", "within 0.1% or below", "worst")
    for effort in efforts:
        excess = np.array(
            [
                mean_fit(partial(ours, k, effort), load(name), seeds)[1] / best - 1
                for name, k, best in best_known()
            ]
        )
        row(effort, len(excess), f"{np.mean(excess <= 0.001):.1%}", f"{excess.max():+.3%}")


def long_records(seeds):
    records(seeds, efforts=[20])


def truth(seeds):
    header("True clusters", "data", "k", "seeds that find all", "seeds with automatic k right")
    for name in WITH_TRUE_CLUSTERS:
        X, labels = load(name), classes(name)
        means = pd.DataFrame(X).groupby(labels).mean().to_numpy()
        found = 0
        for seed in range(2 * seeds):
            apart = cdist(KMeans(len(means), random_state=seed).fit(X).cluster_centers_, means)
            found += all(len(set(apart.argmin(axis))) == len(means) for axis in (0, 1))
        chosen = [KMeans("auto", random_state=seed).fit(X).n_clusters_ for seed in range(seeds)]
        row(name, len(means), f"{found} of {2 * seeds}", f"{chosen.count(len(means))} of {seeds}")


def workers(_):
    from shoalkit import open_cluster

    header("Long searches at effort=40", "data", "k", "one (s)", "two (s)", "ratio", "identical")
    for name, k in (("d15112", 100), ("pla85900", 400)):
        model, X, runs = KMeans(k, effort=40, random_state=0, n_jobs=1), load(name), []
        for count in (1, 2):
            with open_cluster("local", threads=count):
                runs.append(timed(lambda m=model, X=X: m.fit(X).inertia_, repeats=2, enough=15))
        (one, cost), (two, same) = runs
        row(name, k, one, two, one / two, cost == same)


def main():
    parts = {part.__name__: part for part in (peers, records, long_records, truth, workers)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--seeds", type=int, default=10)
    options = parser.parse_args()
    warnings.simplefilter("ignore", SpreadWarning)  # the records are for the columns as they are
    KMeans().fit(load("iris"))
    for name in options.parts:
        parts[name](options.seeds)


if __name__ == "__main__":
    main()
