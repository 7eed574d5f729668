"""Series: `quality`, `channels`, `no_groups`, `speed` and `scale`, or all of them.

`quality` takes further folders that hold UCR sets as NAME_TRAIN.tsv and NAME_TEST.tsv.
The peers (tslearn and aeon) run if they are installed for `--peers PYTHON`; `channels` needs them.
"""

import argparse
import subprocess
import sys
import tempfile
import threading
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from sklearn.metrics import adjusted_rand_score

from benchmarks.common import SHARED_DATA, header, row, timed
from benchmarks.shapes import FAMILIES, events, textures, warped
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
X, found = np.nan_to_num(zscore(np.load(path).astype(float), axis=1)), []
small = X[:30, :24]
if name == "KASBA" and X.ndim == 3:
    X, small = X.transpose(0, 2, 1).copy(), small.transpose(0, 2, 1)
Peer(n_clusters=2, random_state=0).fit(small.copy())
for seed in range(seeds):
    started = time.perf_counter()
    found.append(Peer(n_clusters=k, random_state=seed).fit(X).labels_)
    print(time.perf_counter() - started)
np.save(path, found)
"""
# Writes the multichannel sets that ship with aeon, each series stretched to the longest.
CHANNEL_SETS = """
import sys, numpy as np
from aeon import datasets
for name in ("basic_motions", "japanese_vowels"):
    X, classes = getattr(datasets, "load_" + name)()
    times = np.linspace(0, 1, max(x.shape[1] for x in X))
    X = [[np.interp(times, np.linspace(0, 1, len(c)), c) for c in x] for x in X]
    np.savez(f"{sys.argv[1]}/{name}", X=np.transpose(X, (0, 2, 1)), classes=classes)
"""
# A random third of the shared UCR sets, kept aside while the automatic metric was designed.
SET_ASIDE = (
    *("Adiac", "ArrowHead", "Computers", "DiatomSizeReduction", "DistalPhalanxOutlineAgeGroup"),
    *("ECG200", "FacesUCR", "SmoothSubspace", "Strawberry", "SwedishLeaf", "Wine"),
)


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


def with_metric(metric, X, k, seed):
    return SeriesClusterer(k, metric=metric, random_state=seed).fit_predict(X)


METHODS = {
    **{name: partial(with_metric, name) for name in ("auto", "dtw", "convolution")},
    "batches": in_batches,
    "auto-k": lambda X, _, seed: with_metric("auto", X, "auto", seed),
}


def compare(title, sets, options, peers=(), published=None):
    """A table of mean ARI, with a row for each set."""
    columns = [*options.methods, *peers, *(() if published is None else published)]
    header(f"Mean ARI: {title}", "Set", *columns)
    table = []
    for name, X, classes in sets:
        k, seeds = len(set(classes)), range(options.seeds)
        runs = [[METHODS[method](X, k, seed) for seed in seeds] for method in options.methods]
        runs += [peer(options.peers, other, X, k, len(seeds))[1] for other in peers]
        table.append([np.mean([adjusted_rand_score(classes, a) for a in run]) for run in runs])
        table[-1] += [] if published is None else published.loc[name].tolist()
        row(name, *(f"{score:.3f}" for score in table[-1]))
    row("mean", *(f"{score:.3f}" for score in np.mean(table, axis=0)))


def quality(options):
    for folder in options.folders:
        compare(Path(folder).name, ucr_sets(folder), options, ["k-Shape"] * bool(options.peers))
    if not options.folders:
        sets = list(ucr_sets(SHARED_DATA / "timeseries"))
        published = pd.read_csv(SHARED_DATA / "timeseries" / "published_ari.csv", index_col=0)
        for title, aside in (("sets used for tuning", False), ("sets kept aside", True)):
            chosen = [each for each in sets if (each[0] in SET_ASIDE) == aside]
            compare(title, chosen, options, published=published)
        compare("generated", ((f.__name__, *f(2000, seed=9)) for f in FAMILIES), options)


def channels(options):
    if not options.peers:
        return
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([options.peers, "-c", CHANNEL_SETS, folder], check=True)
        sets = [(path.stem, *np.load(path).values()) for path in sorted(Path(folder).iterdir())]
    compare("several channels", sets, options, ["k-Shape", "KASBA"])


def no_groups(options):
    header("Fits in which automatic k is 1", "Series", "Random walks", "White noise")
    for n, fits in ((30, 60), (100, 60), (300, 21), (3000, 9)):
        rng, ones = np.random.default_rng(n), np.zeros(2, int)
        for seed in range(fits):
            noise = rng.normal(size=(n, (32, 64, 128)[seed % 3]))
            fitted = (SeriesClusterer(random_state=seed).fit(X) for X in (noise.cumsum(1), noise))
            ones += [model.n_clusters_ == 1 for model in fitted]
        row(f"{n:,}", *(f"{count} of {fits}" for count in ones))


SPEED_FAMILIES = {family.__name__: family for family in (events, warped, textures)}


def speed(options):
    header("10,000 series of length 128", "Data", "Method", "Seconds", "Ratio", "ARI")
    for family in options.families:
        X, classes = SPEED_FAMILIES[family](10_000, 128)
        model = SeriesClusterer(classes.max() + 1, random_state=0).fit(X[:2000])
        ours, _ = timed(lambda X=X, model=model: model.fit(X), 3, 10)
        row(
            family,
            f"shoalkit, {model.metric_}",
            ours,
            "",
            adjusted_rand_score(classes, model.labels_),
        )
        for name in ["KASBA"] if options.peers else []:
            seconds, (labels,) = peer(options.peers, name, X, model.n_clusters, 1)
            row(family, name, seconds, seconds / ours, adjusted_rand_score(classes, labels))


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
    parts = {part.__name__: part for part in (quality, channels, no_groups, speed, scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts)
    parser.add_argument("folders", nargs="*")
    parser.add_argument("--peers", nargs="?", const=sys.executable, metavar="PYTHON")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--families", nargs="+", choices=SPEED_FAMILIES, default=SPEED_FAMILIES)
    options = parser.parse_args()
    for name in [options.part] if options.part else parts:
        parts[name](options)
