"""Every interface on ordinary and odd shapes, beside the peer that a user would pick."""

import argparse
import compileall
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import sklearn.cluster
from sklearn.base import clone

import shoalkit
from benchmarks.common import header, mixture, objective, row, timed
from shoalkit import FuzzyCMeans, KMeans, open_cluster

SMALL_ROWS = 10_000  # up to here a user would ask scikit-learn for ten starts

SHAPES = {
    "150 x 4": lambda: (mixture(150, 4, np.float64, seed=1), 3),
    "150 x 4, k=30": lambda: (mixture(150, 4, np.float64, seed=1), 30),
    "5,000 x 12": lambda: (mixture(5000, 12, np.float64, seed=1), 10),
    "100,000 x 20": lambda: (mixture(100_000, 20, seed=1), 12),
    "100,000 x 1": lambda: (mixture(100_000, 1, np.float64, seed=1), 5),
    "30,000 x 1,000": lambda: (mixture(30_000, 1000, seed=1), 10),
    "20,000 x 1,000, k=256": lambda: (mixture(20_000, 1000, seed=1), 256),
    "100,000 x 8, k=2,000": lambda: (mixture(100_000, 8, seed=1), 2000),
    "1,000,000 x 20, Fortran": lambda: (np.asfortranarray(mixture(1_000_000, 20, seed=1)), 12),
    "1,000,000 x 3, uint8": lambda: ((mixture(1_000_000, 3, seed=1) * 20 + 99).astype("u1"), 16),
}
SCRIPT = """
import sys, pandas, sklearn.cluster
X = pandas.read_csv(sys.argv[1])
labels = sklearn.cluster.KMeans(8, n_init=10 if len(X) <= 10_000 else 1).fit_predict(X)
pandas.Series(labels).to_csv(sys.argv[2])
"""


def compare(name, step, ours, theirs, remark=str, turns=1):
    times = []
    for call in (ours, theirs) * turns:
        time.sleep(0.2)  # the other library's threads spin for a while
        times.append(timed(call, repeats=50, enough=3 / turns)[0])
    seconds = min(times[::2]), min(times[1::2])
    row(name, step, *seconds, seconds[1] / seconds[0], remark())


def excess(X, *models):
    """Of our mean objective over the peer's, for three seeds each."""
    ours, theirs = (
        sum(
            objective(X, clone(model).set_params(random_state=s).fit(X).cluster_centers_)
            for s in range(3)
        )
        for model in models
    )
    return f"{ours / theirs - 1:+.2%}"


def python(shapes):
    for name, make in shapes.items():
        X, k = make()
        KMeans(2).fit(X[:200]).transform(X[:200])
        ours = KMeans(k, random_state=0)
        theirs = sklearn.cluster.KMeans(k, n_init=10 if len(X) <= SMALL_ROWS else 1, random_state=0)
        for step in ("fit", "predict", "transform"):
            calls = [partial(getattr(model, step), X) for model in (ours, theirs)]
            compare(name, step, *calls, partial(excess, X, ours, theirs) if step == "fit" else str)


def scikit_fuzzy(scores, k, m):
    import skfuzzy

    for seed in range(10 if len(scores) <= SMALL_ROWS else 1):
        skfuzzy.cmeans(scores.T, k, m, error=5e-3, maxiter=20, seed=seed)


def fuzzy(shapes):
    for name, make in shapes.items():
        X, k = make()
        ours, scores = FuzzyCMeans(k, random_state=0), (X - X.mean(axis=0)) / X.std(axis=0)
        if k > 1000:  # the peer would take ten minutes
            row(name, "fuzzy fit", timed(partial(ours.fit, X))[0], "", "", "")
        else:
            peer = partial(scikit_fuzzy, scores, k, ours.fit(X).m_)
            compare(name, "fuzzy fit", partial(ours.fit, X), peer)


def dask(_):
    import dask_ml.cluster

    with open_cluster("local", threads=2):
        for n, chunk in ((150, 50), (100_000, 25_000), (100_000, 500)):
            X = da.from_array(mixture(n, 20, seed=1), chunks=(chunk, -1)).persist()
            KMeans(8).fit(X)
            ours, theirs = (
                KMeans(8, random_state=0),
                dask_ml.cluster.KMeans(8, random_state=0, max_iter=20),
            )
            name = f"Dask, {n:,} x 20 in chunks of {chunk:,}"
            compare(name, "fit", *[lambda m=m, X=X: m.fit(X) for m in (ours, theirs)])
            compare(
                name, "predict", *[lambda m=m, X=X: m.predict(X).compute() for m in (ours, theirs)]
            )


def run(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True, env=os.environ | environment)


def commands(_):
    # pip does this for the peer's libraries, but not for an editable install.
    compileall.compile_dir(Path(shoalkit.__file__).parent, quiet=1)
    with tempfile.TemporaryDirectory() as folder:
        table, out = Path(folder, "table.csv"), Path(folder, "out.zarr")
        job = "-m", "shoalkit", "kmeans", table, "-o", out, "--overwrite"
        for n in (150, 100_000, 1_000_000):
            pd.DataFrame(mixture(n, 20, seed=1)).add_prefix("x").to_csv(table, index=False)
            run(*job)
            script = "-c", SCRIPT, table, Path(folder, "out.csv")
            calls = partial(run, *job), partial(run, *script)
            compare(f"CSV, {n:,} x 20", "command", *calls, turns=10)
        cold, warm = (timed(lambda: run(*job, NUMBA_CACHE_DIR=folder))[0] for _ in range(2))
        limit = 10 * timed(lambda: run("-c", "import sklearn.cluster"), 3, 5)[0]
        name = "first run, against ten imports of sklearn.cluster"
        row(name, "compiling", cold - warm, limit, limit / (cold - warm), "")


def main():
    parts = {part.__name__: part for part in (python, fuzzy, dask, commands)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    options = parser.parse_args()
    header(__doc__, "input", "step", "ours (s)", "peer (s)", "peer / ours", "objective")
    for name in options.parts:
        parts[name]({shape: SHAPES[shape] for shape in options.shapes})


if __name__ == "__main__":
    main()
