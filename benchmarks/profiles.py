"""Groups of ranks: quality on runs of the paper's shape, and time and memory on large ones."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import header, row, timed

SIZES = (400, 250, 150, 100, 64, 32, 20, 8)
MISSED, THRESHOLD, SEEDS = 0.05, 5.0, 20
LARGE = 131_072, 200


def generate(seed, ranks=1024, bottlenecks=39, noise=(1.0, 0.05), dtype=np.float64):
    """Severities, true groups, and which findings above the threshold were taken out.

    Each group has 10 to 20% of the bottlenecks, at levels from 2 to 40. `noise` is the standard
    deviation's fixed part, and its part in proportion to the level.
    """
    rng, levels = np.random.default_rng(seed), np.zeros((len(SIZES), bottlenecks), dtype)
    for level in levels:
        count = rng.integers(bottlenecks // 10 + 1, bottlenecks // 5 + 2)
        level[rng.choice(bottlenecks, count, replace=False)] = rng.uniform(2, 40, count)
    groups = rng.permutation(np.resize(np.repeat(np.arange(len(SIZES)), SIZES), ranks))
    true = levels[groups]
    spread = np.hypot(noise[0], noise[1] * true) * (true > 0)
    values = (true + spread * rng.standard_normal(true.shape, dtype)).clip(0)
    missed = rng.random(true.shape, np.float32) < MISSED
    return np.where(missed, 0, values), groups, missed & (values > THRESHOLD)


def write_periscope(path, values):
    findings = (
        f'<property cluster="false" ID="7-{j % 3}"><name>Property {j % 3}</name>'
        f'<context FileName="solver.f90" RFL="{100 + j // 3}" Config="{len(values)}x1" '
        f'Region="MPI_CALL"><execObj process="{rank}" thread="0"/></context>'
        f"<severity>{values[rank, j]:.6g}</severity></property>\n"
        for rank, j in np.argwhere(values)
    )
    with Path(path).open("w") as file:
        file.write('<Experiment xmlns="http://www.lrr.in.tum.de/Periscope">\n')
        file.write(f"<numProcs>{len(values)}</numProcs>\n")
        file.writelines(findings)
        file.write("</Experiment>\n")


def predicted_share(result, missed):
    """Of the missed findings, those that a result read from `write_periscope` predicts."""
    lines = np.array([int(source.split(":")[1]) for source in result["source"].values])
    columns = 3 * (lines - 100) + [int(name[-1]) for name in result["name"].values]
    return (result["predicted"].values & missed[:, columns]).sum() / missed.sum()


def _plain(values, seed):
    """Labels from the peers: given the true k, and with k from 2 to 12 by their usual index."""
    from skfuzzy.cluster import cmeans
    from sklearn.cluster import KMeans
    from sklearn.metrics import silhouette_score

    ks = range(2, 13)
    fuzzy = {k: cmeans(values.T, k, 2, 0.005, 100, seed=seed) for k in ks}
    hard = {k: KMeans(k, random_state=seed).fit_predict(values) for k in ks}
    crispest = max(fuzzy.values(), key=lambda fit: fit[6])
    return {
        "fuzzy c-means (m=2), told k": fuzzy[8][1].argmax(axis=0),
        "fuzzy c-means, k by partition coefficient": crispest[1].argmax(axis=0),
        "k-means, told k": hard[8],
        "k-means, k by silhouette": max(hard.values(), key=lambda y: silhouette_score(values, y)),
    }


def quality(folder):
    from sklearn.metrics import adjusted_rand_score

    from shoalkit import analyze_profile

    scores = {}
    for seed in range(SEEDS):
        values, groups, missed = generate(seed)
        write_periscope(folder / "run.psc", values)
        result = analyze_profile(folder / "run.psc", random_state=seed)
        for name, labels in {"shoalkit": result["labels"].values, **_plain(values, seed)}.items():
            found = np.unique(labels)
            means = np.array([values[labels == j].mean(axis=0) for j in found])
            share = (means[found.searchsorted(labels)] > THRESHOLD)[missed].mean()
            share = predicted_share(result, missed) if name == "shoalkit" else share
            scores.setdefault(name, []).append(
                (len(found), adjusted_rand_score(groups, labels), share)
            )
    header(
        f"1,024 ranks x 39 bottlenecks in 8 groups, {SEEDS} seeds",
        *("method", "k=8 and ARI >= 0.99", "lowest ARI", "mean ARI", "predicted: lowest", "mean"),
    )
    for name, found in scores.items():
        k, ari, share = np.array(found).T
        good = f"{np.count_nonzero((k == 8) & (ari >= 0.99))} of {SEEDS}"
        row(name, good, ari.min(), ari.mean(), f"{share.min():.1%}", f"{share.mean():.1%}")


def _measure(path):
    """In a process of its own: seconds, peak memory beyond the idle process, and k."""
    from shoalkit import analyze_profile

    def kilobytes(name):
        return int(Path("/proc/self/status").read_text().split(name)[1].split()[0])

    for dtype in (np.float32, np.float64):  # loads the libraries and the kernels
        analyze_profile(generate(0, 1024, dtype=dtype)[0])
    idle = kilobytes("VmRSS:")
    seconds, result = timed(lambda: analyze_profile(np.load(path) if ".npy" in path else path))
    print(seconds, 1024 * (kilobytes("VmHWM:") - idle), result.sizes["cluster"])


def scale(folder, kinds=("npy", "csv")):
    import pyarrow as pa
    from pyarrow import csv

    header(
        f"{LARGE[1]} bottlenecks, float32",
        *("input", "ranks", "k", "seconds", "time / a tenth's", "memory / matrix"),
    )
    for kind in kinds:
        tenth, path = None, folder / f"run.{kind}"
        for ranks in (LARGE[0] // 10, LARGE[0]):
            values = generate(0, ranks, LARGE[1], dtype=np.float32)[0].round(3)
            if kind == "csv":
                csv.write_csv(pa.table({f"f{j}": c for j, c in enumerate(values.T)}), path)
            else:
                (np.save if kind == "npy" else write_periscope)(path, values)
            code = f"from benchmarks.profiles import _measure; _measure({str(path)!r})"
            printed = subprocess.check_output([sys.executable, "-c", code])
            seconds, memory, k = map(float, printed.split())
            ratios = (seconds / tenth, memory / values.nbytes) if tenth else ("", "")
            row("matrix" if kind == "npy" else kind, f"{ranks:,}", int(k), seconds, *ratios)
            tenth = seconds


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for part in (quality, scale):
            if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
                part(Path(scratch))
