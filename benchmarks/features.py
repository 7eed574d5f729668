"""Each feature through each interface, beside the code that a user would write without us."""

import argparse
import compileall
import tempfile
import tracemalloc
import warnings
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd

import shoalkit
from benchmarks.common import SHARED_DATA, header, mixture, row, timed
from benchmarks.sweep import run

COLUMNS, K, SEED = 23, 7, 11  # a shape that nothing was tuned on
SMALL_ROWS = 10_000  # up to here a user would ask scikit-learn for ten starts
KMEANS = "from sklearn.cluster import KMeans\n"


@dataclass
class Feature:
    """Both sides as source text that labels `X` with `k` clusters, so a script can hold it too."""

    ours: str
    command: str
    peer: str
    gaps: bool = False


FEATURES = {
    "k-means": Feature(
        "KMeans(k).fit(X).labels_",
        "kmeans -k {k}",
        KMEANS + "labels = KMeans(k, n_init=starts).fit_predict(X)",
    ),
    "effort 0": Feature(
        "KMeans(k, effort=0).fit(X).labels_",
        "kmeans -k {k} --effort 0",
        KMEANS + "labels = KMeans(k).fit_predict(X)",
    ),
    "automatic k": Feature(
        "KMeans('auto').fit(X).labels_",
        "kmeans -k auto",
        KMEANS + "from sklearn.metrics import silhouette_score\n"
        "fits = [KMeans(j, n_init=starts).fit_predict(X) for j in range(2, 11)]\n"
        "labels = max(fits, key=lambda fit: silhouette_score(X, fit, sample_size=4096))",
    ),
    "cosine": Feature(
        "KMeans(k, metric='cosine').fit(X).labels_",
        "kmeans -k {k} --metric cosine",
        KMEANS + "from sklearn.preprocessing import normalize\n"
        "labels = KMeans(k, n_init=starts).fit_predict(normalize(X))",
    ),
    "pca": Feature(
        "KMeans(k, pca=5).fit(X).labels_",
        "kmeans -k {k} --pca 5",
        KMEANS + "from sklearn.decomposition import PCA\n"
        "labels = KMeans(k, n_init=starts).fit_predict(PCA(5).fit_transform(X))",
    ),
    "missing mean": Feature(
        "KMeans(k, missing='mean').fit(X).labels_",
        "kmeans -k {k} --missing mean",
        KMEANS + "from sklearn.impute import SimpleImputer\n"
        "labels = KMeans(k, n_init=starts).fit_predict(SimpleImputer().fit_transform(X))",
        gaps=True,
    ),
    "trim": Feature(
        "KMeans(k, trim=0.01).fit(X).labels_",
        "kmeans -k {k} --trim 0.01",
        KMEANS + "far = KMeans(k, n_init=starts).fit_transform(X).min(axis=1)\n"
        "labels = KMeans(k, n_init=starts).fit(X[far <= np.quantile(far, 0.99)]).predict(X)",
    ),
    "distances": Feature(
        "KMeans(k).fit(X).distances(X)[1]",
        "kmeans -k {k} --distances",
        KMEANS + "labels = KMeans(k, n_init=starts).fit_transform(X).min(axis=1)",
    ),
    "stability": Feature(
        "stability(KMeans(k).fit(X), X)['jaccard']",
        "kmeans -k {k} --stability",
        KMEANS + "from sklearn.metrics import adjusted_rand_score\n"
        "labels = KMeans(k, n_init=starts).fit_predict(X)\n"
        "for _ in range(10):\n"
        "    rows = X[np.random.randint(len(X), size=min(len(X), 16_000))]\n"
        "    refit = KMeans(k, n_init=starts).fit(rows)\n"
        "    adjusted_rand_score(labels[:16_000], refit.predict(X[:16_000]))",
    ),
    "mixture": Feature(
        "GaussianMixture(k).fit(X).labels_",
        "mixture -k {k}",
        "from sklearn.mixture import GaussianMixture\n"
        "labels = GaussianMixture(k).fit_predict(X.astype(float))",
    ),
    "fuzzy": Feature(
        "FuzzyCMeans(k).fit(X).labels_",
        "fuzzy -k {k}",
        "from skfuzzy import cmeans\n"
        "scores = ((X - X.mean(axis=0)) / X.std(axis=0)).T\n"
        "for _ in range(starts):\n"
        "    labels = cmeans(scores, k, 1.2, error=5e-3, maxiter=20)[1].argmax(axis=0)",
    ),
}
SCRIPT = """
import sys, numpy as np, pandas
X, k, starts = pandas.read_csv(sys.argv[1]).to_numpy(), {k}, {starts}
{peer}
pandas.Series(labels).to_csv(sys.argv[2])
"""


def rows_of(size, feature, columns=COLUMNS):
    if size == "real":
        X = np.loadtxt(SHARED_DATA / "physics" / "susy8_sample.csv.gz", delimiter=",")[:, 1:].copy()
    else:
        X = mixture(int(size), columns, seed=SEED)
    if feature.gaps:
        X.flat[::29] = np.nan
    return X


def ours(feature, X, k=K):
    names = {name: getattr(shoalkit, name) for name in ("KMeans", "FuzzyCMeans", "stability")}
    names |= {"GaussianMixture": shoalkit.GaussianMixture, "X": X, "k": k}
    return np.asarray(eval(feature.ours, names))


def starts_for(X):
    return 10 if len(X) <= SMALL_ROWS else 1


def peer(feature, X):
    exec(feature.peer, {"X": X, "k": K, "np": np, "starts": starts_for(X)})


def in_python(options, cluster=None):
    """On a cluster our rows are a Dask array, while the peer keeps them in memory."""
    where = "two Dask workers" if cluster else "threads"
    header(f"Python, on {where}", "feature", "rows", "ours (s)", "peer (s)", "peer / ours")
    with shoalkit.open_cluster(cluster, threads=2) if cluster else nullcontext():
        for name in options.features:
            for size in options.sizes:
                X = rows_of(size, feature := FEATURES[name])
                held = da.from_array(X, (-(-len(X) // 8), -1)).persist() if cluster else X
                ours(feature, held[:20_000]), peer(feature, X[:2000])
                calls = partial(ours, feature, held), partial(peer, feature, X)
                mine, theirs = (timed(call, 20, options.seconds)[0] for call in calls)
                row(name, size, mine, theirs, theirs / mine)


def as_commands(options):
    """Cold runs compile their kernels first, as the first after an install does."""
    compileall.compile_dir(Path(shoalkit.__file__).parent, quiet=1)  # as pip does for the peer
    columns = "ours (s)", "script (s)", "script / ours", *["cold (s)"] * options.cold
    header(" ".join(["Commands on a CSV file", *options.extra]), "feature", "rows", *columns)
    with tempfile.TemporaryDirectory() as folder:
        table, out = Path(folder, "table.csv"), Path(folder, "out")
        for size in options.sizes:
            gaps = None
            for name in sorted(options.features, key=lambda name: FEATURES[name].gaps):
                if (feature := FEATURES[name]).gaps != gaps:
                    X, gaps = rows_of(size, feature), feature.gaps
                    pd.DataFrame(X).add_prefix("x").to_csv(table, index=False)
                job = ["-m", "shoalkit", *feature.command.format(k=K).split(), table]
                job += ["-o", f"{out}.zarr", "--overwrite", *options.extra]
                script = SCRIPT.format(k=K, starts=starts_for(X), peer=feature.peer)
                calls = partial(run, *job), partial(run, "-c", script, table, f"{out}.csv")
                mine, theirs = (timed(call, options.repeats, 30)[0] for call in calls)
                cold = partial(run, *job, NUMBA_CACHE_DIR=tempfile.mkdtemp(dir=folder))
                row(
                    name,
                    size,
                    mine,
                    theirs,
                    theirs / mine,
                    *timed(cold)[:1] if options.cold else (),
                )


def cost(call):
    """Seconds, and the peak bytes that NumPy allocates."""
    call()  # another shape may need other kernels
    seconds = timed(call, 3)[0]
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return np.array([seconds, peak])


def growth(options):
    header("Time and memory, for ten times the", "feature", "rows", "columns", "clusters")
    for name in options.features:
        feature, costs = FEATURES[name], []
        ours(feature, rows_of(2000, feature))
        for n, d, k in [(1, 1, 1), (10, 1, 1), (1, 10, 1), (1, 1, 10)]:
            X = rows_of(100_000 * n, feature, COLUMNS * d)
            costs.append(cost(partial(ours, feature, X, K * k)))
            costs[-1][1] += X.nbytes
        row(name, *("{:.1f}, {:.1f}".format(*more / costs[0]) for more in costs[1:]))


def many_files(_):
    header("The k-means command on files of 1,000 rows", "format", "files", "seconds")
    table = pd.DataFrame(mixture(1000, COLUMNS, seed=SEED)).add_prefix("x")
    writers = {"csv": partial(table.to_csv, index=False), "parquet": table.to_parquet}
    writers["npy"] = partial(np.save, arr=table.to_numpy())
    for suffix, write in writers.items():
        with tempfile.TemporaryDirectory() as folder:
            for count in (100, 1000):
                for number in range(count):
                    write(f"{folder}/{number}.{suffix}")
                job = "kmeans", f"{folder}/*.{suffix}", "-o", f"{folder}/out.zarr", "--overwrite"
                row(suffix, count, timed(partial(run, "-m", "shoalkit", *job))[0])


def main():
    parts = {"threads": in_python, "dask": partial(in_python, cluster="local")}
    parts |= {"commands": as_commands, "growth": growth, "files": many_files}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--features", nargs="+", choices=FEATURES, default=list(FEATURES))
    parser.add_argument("--sizes", nargs="+", default=["150", "real", "100_000", "3_000_000"])
    parser.add_argument("--seconds", type=float, default=1, help="of repeats, in Python")
    parser.add_argument("--repeats", type=int, default=3, help="of commands")
    parser.add_argument("--cold", action="store_true", help="also time commands with no cache")
    parser.add_argument("--extra", type=str.split, default=[], help="such as '--cluster local'")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in options.parts:
        parts[name](options)


if __name__ == "__main__":
    main()
