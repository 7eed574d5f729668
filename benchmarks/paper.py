"""The bee-colony paper's evaluation of seeding, and what each family of moves contributes."""

import argparse
from dataclasses import replace

import numpy as np

from benchmarks.common import SHARED_DATA, header, row, timed
from benchmarks.search import load
from shoalkit import KMeans, Swarm, agreement, open_data
from shoalkit.clustering.base.population import matched
from shoalkit.clustering.kmeans.moves import MOVES

DATA = {
    "Iris": ("tables/iris.csv", {"label": "species"}),
    "SUSY sample": ("physics/susy8_sample.csv.gz", {"label": 0}),
    "HIGGS sample": ("physics/higgs_sample.csv.gz", {"label": 0}),
    "incident log": (
        "tables/incident_event_log.csv.gz",
        {"label": "incident_state", "encode": True},
    ),
}
SEEDINGS = {
    "random": "random",
    "k-means++": "k-means++",
    "published": Swarm.published(),
    "default": "swarm",
}
HARD_CASES = [("liver", 20), ("u1060", 50), ("image_segmentation", 50)]


def read(name):
    path, options = DATA[name]
    data = open_data(SHARED_DATA / path, **options)
    return data["features"].values, data["label"].values


def evaluate(name, seeds):
    X, classes = read(name)
    k = len(set(classes))
    KMeans(k).fit(X)
    for seeding, init in SEEDINGS.items():
        models = [KMeans(k, init=init, random_state=seed) for seed in range(seeds)]
        seconds = np.mean([timed(lambda m=model: m.fit(X))[0] for model in models])
        costs = [model.inertia_ for model in models]
        scores = [agreement(model.labels_, classes) for model in models]
        accuracy, f = (
            np.mean([score[key] for score in scores]) for key in ("accuracy", "f_measure")
        )
        row(name, k, seeding, f"{min(costs):.6g}", np.var(costs), accuracy, f, seconds)


def iris_centres():
    X, classes = read("Iris")
    means = np.array([X[classes == name].mean(axis=0) for name in sorted(set(classes))])
    header("Iris: seeded centres, before any pass", "seeding", *sorted(set(classes)))
    row("class means", *means.round(2).tolist())
    for seeding, init in SEEDINGS.items():
        seeded = KMeans(3, init=init, random_state=0).fit(X).seed_centers_
        row(seeding, *matched(means, seeded).round(2).tolist())


def contributions(seeds):
    variants = {"default": Swarm(), "no moves": Swarm(moves=())}
    variants |= {f"no {gone}": Swarm(moves=tuple(set(MOVES) - {gone})) for gone in MOVES}
    variants |= {
        f"no {gone}": replace(Swarm(), **{gone: False})
        for gone in ("match", "relocate", "plus_plus")
    }
    variants |= {"no Lloyd steps": Swarm(lloyd_steps=0), "published": Swarm.published()}
    cases = [f"{data}, k={k}" for data, k in HARD_CASES]
    header("Mean objective against the default, effort=5", "swarm", *cases)
    base = None
    for name, init in variants.items():
        costs = np.mean(
            [
                [
                    KMeans(k, init=init, effort=5, random_state=seed).fit(load(data)).inertia_
                    for data, k in HARD_CASES
                ]
                for seed in range(seeds)
            ],
            axis=0,
        )
        base = costs if base is None else base
        row(name, *[f"{excess:+.2%}" for excess in costs / base - 1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--data", nargs="*", choices=DATA, default=list(DATA))
    options = parser.parse_args()
    columns = "best objective", "variance", "accuracy", "F-measure", "seconds"
    header("k is the number of classes", "data", "k", "seeding", *columns)
    for name in options.data:
        evaluate(name, options.seeds)
    iris_centres()
    contributions(options.seeds)


if __name__ == "__main__":
    main()
