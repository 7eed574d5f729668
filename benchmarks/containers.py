"""A fit from a zarr store, an xarray grid or a Dask frame, against reading it and fitting NumPy."""

import argparse
import tempfile
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import xarray as xr
import zarr

from benchmarks.common import header, mixture, row, timed
from shoalkit import KMeans

WIDTH = 1000  # cells in a row of the grid


def zarr_store(X, path):
    store = zarr.create_array(path, data=X, chunks=(100_000, X.shape[1]), compressors=None)
    return store, lambda: da.from_zarr(store).compute()


def grid(X, path, chunks):
    cube = xr.DataArray(X.T.reshape(X.shape[1], -1, WIDTH), dims=("time", "lat", "lon"))
    encoding = {"v": {"chunks": chunks or (1, *cube.shape[1:]), "compressors": None}}
    cube.to_dataset(name="v").to_zarr(path, encoding=encoding, consolidated=False)
    lazy = xr.open_zarr(path, consolidated=False)["v"].transpose(..., "time")
    return lazy, lambda: np.ascontiguousarray(lazy.values).reshape(X.shape)


def frame(X, path):
    dd.from_pandas(pd.DataFrame(X).add_prefix("x"), chunksize=250_000).to_parquet(path)
    lazy = dd.read_parquet(path)
    return lazy, lambda: np.ascontiguousarray(lazy.compute().to_numpy())


CONTAINERS = {
    "zarr store": zarr_store,
    "grid in tiles": lambda X, path: grid(X, path, (X.shape[1], 250, 250)),
    "grid, a chunk for each time": lambda X, path: grid(X, path, None),
    "Dask frame from Parquet": frame,
}


def compare(name, X, k):
    def fit(data):
        return KMeans(k, random_state=0).fit(data)

    with tempfile.TemporaryDirectory() as folder:
        lazy, read = CONTAINERS[name](X, Path(folder, "data"))
        reading = timed(read, 3, 3)[0]
        (plain, expected), (seconds, found) = (timed(lambda d=d: fit(d), 3, 3) for d in (X, lazy))
    assert np.array_equal(found.cluster_centers_, expected.cluster_centers_)
    row(name, reading, plain, seconds, seconds / (reading + plain))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("-k", type=int, default=8)
    options = parser.parse_args()
    X = mixture(options.rows // WIDTH * WIDTH, 28)
    KMeans(options.k).fit(X[:100_000])  # compile
    header(
        f"{len(X):,} x 28, k={options.k}", "", "read, s", "NumPy fit, s", "direct fit, s", "ratio"
    )
    for name in CONTAINERS:
        compare(name, X, options.k)


if __name__ == "__main__":
    main()
