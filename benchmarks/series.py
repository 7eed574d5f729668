"""Series: `quality`, `speed` and `scale`, or all three.

`quality` takes further folders that hold UCR sets as NAME_TRAIN.tsv and NAME_TEST.tsv.
`quality` and `speed` run the peers (tslearn and aeon) if they are installed for `--peers PYTHON`.
"""

import argparse
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import numpy as np
import psutil
from sklearn.metrics import adjusted_rand_score

from benchmarks.common import SHARED_DATA, header, row, timed
from benchmarks.shapes import FAMILIES, events, warped
from shoalkit import SeriesClusterer, open_cluster

# aeon holds numba back, so the peers run in a process of their own. Compiling is not timed.
PEER = """
import sys, time, numpy as np
from scipy.stats import zscore
name, path, k, seeds = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
if name == "k-Shape":
    from tslearn.clustering import KShape as Peer
else:
    from aeon.clustering import KASBA as Peer
X, found = zscore(np.load(path).astype(float), axis=1), []
Peer(n_clusters=2, random_state=0).fit(X[:30, :24].copy())
for seed in range(seeds):
    started = time.perf_counter()
    found.append(Peer(n_clusters=k, random_state=seed).fit(X).labels_)
    print(time.perf_counter() - started)
np.save(path, found)
"""


def peer(python, name, X, k, seeds):
    """The mean seconds of a fit, and each seed's labels."""
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder) / "series.npy", X)
        command = [python, "-W", "ignore", "-c", PEER, name, path, str(k), str(seeds)]
        printed = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
        return np.mean([float(line) for line in printed.split()]), np.load(path)


def ucr_sets(folder):
    for train in sorted(Path(folder).rglob("*_TRAIN.tsv*")):
        parts = train, train.with_name(train.name.replace("TRAIN", "TEST"))
        table = np.vstack([np.loadtxt(part) for part in parts])
        yield train.name.split("_")[0], table[:, 1:], table[:, 0]


def in_batches(X, k, seed):
    model = SeriesClusterer(k, random_state=seed)
    for rows in np.array_split(np.random.default_rng(seed).permutation(len(X)), 10):
        model.partial_fit(X[rows])
    return model.predict(X)


def quality(options):
    groups = {
        folder: ucr_sets(folder) for folder in options.folders or [SHARED_DATA / "timeseries"]
    }
    if not options.folders:
        groups["generated"] = ((family.__name__, *family(2000, seed=9)) for family in FAMILIES)
    seeds, metrics = range(options.seeds), ["dtw", "shape", "euclidean"]
    for title, sets in groups.items():
        columns = [*metrics, "ten batches", "automatic k", *["k-Shape"] * bool(options.peers)]
        header(f"Mean ARI: {Path(title).name}", "Set", *columns)
        table = []
        for name, X, classes in sets:
            k = len(set(classes))
            runs = [
                [SeriesClusterer(k, metric=metric, random_state=s).fit_predict(X) for s in seeds]
                for metric in metrics
            ]
            runs.append([in_batches(X, k, seed) for seed in seeds])
            runs.append([SeriesClusterer(random_state=seed).fit_predict(X) for seed in seeds])
            if options.peers:
                runs.append(peer(options.peers, "k-Shape", X, k, len(seeds))[1])
            table.append([np.mean([adjusted_rand_score(classes, a) for a in run]) for run in runs])
            row(name, *(f"{score:.3f}" for score in table[-1]))
        row("mean", *(f"{score:.3f}" for score in np.mean(table, axis=0)))


def speed(options):
    header("10,000 series of length 128", "Data", "Method", "Seconds", "Ratio", "ARI")
    for family in (events, warped):
        X, classes = family(10_000)
        model = SeriesClusterer(classes.max() + 1, random_state=0).fit(X[:2000])
        ours, _ = timed(lambda X=X, model=model: model.fit(X), 3, 10)
        row(family.__name__, "shoalkit", ours, "", adjusted_rand_score(classes, model.labels_))
        for name in ["k-Shape", "KASBA"] if options.peers else []:
            seconds, (labels,) = peer(options.peers, name, X, model.n_clusters, 1)
            row(
                family.__name__, name, seconds, seconds / ours, adjusted_rand_score(classes, labels)
            )


def _growth(call):
    """Seconds, and how far the memory of this process and its children rose."""
    processes, done = [me := psutil.Process(), *me.children(recursive=True)], threading.Event()
    seen = []

    def watch():
        while not seen or not done.wait(0.02):
            seen.append(sum(process.memory_info().rss for process in processes))

    (watcher := threading.Thread(target=watch)).start()
    seconds, _ = timed(call)
    done.set()
    watcher.join()
    return seconds, max(seen) - seen[0]


def scale(options):
    import dask.array
    import zarr

    header("Series of length 128", "Runtime", "Series", "Seconds", "Memory / data", "ARI")
    X, classes = events(1_000_000)
    model = SeriesClusterer(4, random_state=0).fit(X[:20_000])
    for n in (1_000_000, 500_000, 250_000):
        seconds, extra = _growth(lambda n=n: model.fit(X[:n]))
        score = adjusted_rand_score(classes[:n], model.labels_)
        row("threads", f"{n:,}", seconds, 1 + extra / X[:n].nbytes, score)
    with tempfile.TemporaryDirectory() as folder, open_cluster("local"):
        zarr.create_array(folder, data=X, chunks=(2**15, 128), compressors=None)
        stored = dask.array.from_zarr(folder)
        model.fit(stored[:20_000])
        for n in (1_000_000, 500_000, 250_000):
            seconds, extra = _growth(lambda n=n: model.fit(stored[:n]))
            score = adjusted_rand_score(classes[:n], model.labels_.compute())
            row("Dask, from zarr", f"{n:,}", seconds, extra / X[:n].nbytes, score)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (quality, speed, scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts)
    parser.add_argument("folders", nargs="*")
    parser.add_argument("--peers", nargs="?", const=sys.executable, metavar="PYTHON")
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    for name in [options.part] if options.part else parts:
        parts[name](options)
