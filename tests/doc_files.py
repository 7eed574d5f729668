"""The generated files that examples in the docs and in examples/ may read."""

import anndata
import fsspec
import numpy as np
import pandas as pd
import xarray as xr

from shoalkit.workflows.demo import mixture


def write_files(folder):
    rng = np.random.default_rng(0)
    kind = rng.integers(8, size=3000)
    values = rng.normal(0, 6, (8, 4))[kind] + rng.normal(size=(3000, 4))
    events = pd.DataFrame(values, columns=["x", "y", "z", "energy"])
    features = (("sample", "feature"), values)
    xr.Dataset({"features": features}).to_zarr(folder / "events.zarr", zarr_format=2)
    events = events.assign(run=rng.integers(5, size=3000), kind=kind)
    for name in ("events.csv", "events.csv.gz", "new_events.csv"):
        events.to_csv(folder / name, index=False)
    events.to_parquet(folder / "events.parquet")
    titles = [f"paper {i}" for i in range(3000)]
    pd.DataFrame({"title": titles, "vector": list(values)}).to_parquet(
        folder / "embeddings.parquet"
    )
    cells = anndata.AnnData(obs=pd.DataFrame({"cell_type": kind}, titles), obsm={"X_pca": values})
    cells.write_h5ad(folder / "cells.h5ad")

    for name, seed in (("HIGGS.csv.gz", 0), ("new_higgs.csv", 1)):
        np.savetxt(folder / name, np.c_[kind % 2, mixture(3000, 28, seed)], "%.5e", ",")

    hours = np.arange(48)
    for name, first in (("meters.csv", 0), ("tonight.csv", 90)):
        curves = np.sin(np.outer(1 + np.arange(90) % 3, hours) / 8) + rng.normal(0, 0.1, (90, 48))
        meters = pd.Index([f"m{first + i}" for i in range(90)], name="meter")
        pd.DataFrame(curves, meters, [f"h{hour}" for hour in hours]).to_csv(folder / name)

    for name, day in (("access.log", 1), ("monday.log.gz", 1), ("tuesday.log.gz", 2)):
        service = rng.integers(12, size=4000)
        hour = rng.normal(4 + 8 * (service % 3), 1.5) % 24
        times = pd.Timestamp(2024, 1, day) + pd.to_timedelta(hour, "h")
        stamps = times.strftime("%d/%b/%Y:%H:%M:%S")
        lines = [
            f'192.0.2.1 - - [{stamp} +0000] "GET /api/s{s} HTTP/1.1" 200 5\n'
            for stamp, s in zip(stamps, service, strict=True)
        ]
        with fsspec.open(folder / name, "wt", compression="infer") as log:
            log.writelines(lines)
    (folder / "servers.csv").write_text("server,speed\nsmall,0.1\nlarge,0.3\n")

    severities = rng.normal(0, 0.2, (32, 3)) + np.repeat([[20, 2, 8], [3, 25, 8]], 16, axis=0)
    ranks = pd.DataFrame(severities, columns=["MPI_Wait", "solve", "write"])
    ranks.to_csv(folder / "ranks.csv", index_label="rank")

    states = np.array(["new", "active", "closed"])[kind % 3]
    incidents = {"incident_state": states, "team": rng.choice(["ops", "web", "db"], 3000)}
    pd.DataFrame(incidents | {"hours": values[:, 0]}).to_csv(
        folder / "incidents.csv.gz", index=False
    )

    for year in (2023, 2024):
        sst = ("time", "lat", "lon"), rng.normal(15, 3, (12, 18, 36))
        grid = {"lat": np.arange(-85, 90, 10), "lon": np.arange(0, 360, 10)}
        grid["time"] = pd.date_range(f"{year}-01", periods=12, freq="MS")
        xr.Dataset({"sst": sst}, grid).to_netcdf(folder / f"sst_{year}.nc")
