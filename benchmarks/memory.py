"""Peak memory beside the data, a store larger than the workers' memory, and growth with rows."""

import argparse
import multiprocessing
import tempfile
import threading
from concurrent.futures import ProcessPoolExecutor

import dask.array as da
import numpy as np
import psutil
import zarr

from benchmarks.common import header, mixture, row, timed
from shoalkit import KMeans, open_cluster


def resident():
    """Bytes in use by this process and its workers."""
    me = psutil.Process()
    return sum(process.memory_info().rss for process in (me, *me.children(recursive=True)))


def peak_during(call):
    peak, done = resident(), threading.Event()

    def watch():
        nonlocal peak
        while not done.wait(0.01):
            peak = max(peak, resident())

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        call()
    finally:
        done.set()
        watcher.join()
    return peak


def fit_store(path, k, place, kind):
    """Peak memory beyond the idle process, which has made one small fit."""
    lazy = da.from_zarr(path)
    kind(k).fit(lazy[:100_000])
    idle = resident()
    peak = peak_during(lambda: kind(k, max_iter=10).fit(load(path, place)))
    return peak - idle


def load(path, place):
    return np.load(f"{path}.npy") if place == "array" else da.from_zarr(path)


def beyond_idle(path, k, place, kind=KMeans):
    if place != "two workers":
        return fit_store(path, k, place, kind)
    with open_cluster("local", threads=2):
        return fit_store(path, k, place, kind)


def store(X, folder):
    path = f"{folder}/rows.zarr"
    zarr.create_array(path, data=X, chunks=(2**17, X.shape[1]), compressors=None, overwrite=True)
    return path


def many_clusters():
    X, k = mixture(1_000_000, 128), 65_536
    KMeans(512, effort=0).fit(X[:40_000])
    idle = resident() - X.nbytes
    seconds, peak = timed(lambda: peak_during(lambda: KMeans(k, effort=0, random_state=0).fit(X)))
    header("Many clusters at effort=0", "rows x columns", "k", "seconds", "share")
    row(f"{len(X):,} x {X.shape[1]}", f"{k:,}", seconds, (peak - idle) / X.nbytes)


def many_rows():
    header(
        "Peak memory beyond idle, as a share of the data", "rows x columns", "k", "input", "share"
    )
    fresh = {"mp_context": multiprocessing.get_context("spawn"), "max_tasks_per_child": 1}
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, **fresh) as pool:
        for n, d in ((5_000_000, 18), (11_000_000, 28)):
            X = mixture(n, d)
            path = store(X, folder)
            np.save(f"{path}.npy", X)
            for place in ("array", "store on threads", "two workers"):
                row(
                    f"{n:,} x {d}",
                    64,
                    place,
                    pool.submit(beyond_idle, path, 64, place).result() / X.nbytes,
                )

        header("Ten times the rows, k=8", "fit", "1,100,000 (s)", "11,000,000 (s)", "ratio")
        for fit, settings in {
            "20 passes": {"init": X[:8], "max_iter": 20, "tol": 0},
            "default": {},
        }.items():
            model = KMeans(8, random_state=0, **settings)
            few, many = (
                timed(lambda m=model, n=n: m.fit(X[:n]), 3, 3)[0] for n in (len(X) // 10, len(X))
            )
            row(fit, few, many, many / few)

        header("A store larger than memory, k=8", "store / workers' limit", "seconds", "identical")
        X = np.tile(X, (3, 1))
        path, limit = store(X, folder), X.nbytes // 4
        expected = KMeans(8, random_state=0).fit(X).cluster_centers_
        with open_cluster("local", threads=2, memory=limit):
            seconds, model = timed(lambda: KMeans(8, random_state=0).fit(da.from_zarr(path)))
        row(X.nbytes / limit, seconds, np.array_equal(model.cluster_centers_, expected))


def main():
    parts = {part.__name__: part for part in (many_clusters, many_rows)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    for name in parser.parse_args().parts:
        parts[name]()


if __name__ == "__main__":
    main()
