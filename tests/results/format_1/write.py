"""How stores.zip was made, by shoalkit 0.1.0 (commit 323f476): `python write.py FOLDER`.

The archive stands for users' stored results, so it is never made again. Beside each store it has
the generated input, and the labels that the same release predicted for new input.
"""

import contextlib
import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from shoalkit.cli.commands import app

COMMANDS = """
ingest table.csv --label kind --id key --weight w -o data.zarr
ingest table.csv --encode --id key --drop w -o data_encoded.zarr
kmeans table.csv --label kind --id key --drop w -k auto -o kmeans.zarr
kmeans table.csv --encode --id key --drop w -k 3 -o encoded.zarr
kmeans grid.nc --feature-dim level -k 3 -o grid.zarr
fuzzy table.csv --label kind --drop w,key --memberships -o fuzzy.zarr
series series.csv --id meter -o series.zarr
series series.csv --id meter -o updated.zarr
series more_series.csv --update updated.zarr
services access.log --servers 3 --bin 1h -o services.zarr
profile ranks.csv -o profile.zarr
predict kmeans.zarr new_table.csv -o labels.zarr
predict profile.zarr new_ranks.csv -o profile_labels.zarr
predict kmeans.zarr new_table.csv -o kmeans.labels.csv
predict encoded.zarr new_table.csv -o encoded.labels.csv
predict grid.zarr new_grid.nc -o grid.labels.csv
predict fuzzy.zarr new_table.csv -o fuzzy.labels.csv
predict series.zarr new_series.csv -o series.labels.csv
predict updated.zarr new_series.csv -o updated.labels.csv
predict services.zarr new_curves.npy -o services.labels.csv
predict profile.zarr new_ranks.csv -o profile.labels.csv
"""


def write_inputs(rng):
    for prefix, noise in (("", 0.5), ("new_", 2.0)):
        kind = np.arange(60) % 3
        table = pd.DataFrame(rng.normal(6 * np.eye(3)[kind], noise), columns=["x", "y", "z"])
        table = table.assign(kind=np.array(["ash", "elm", "oak"])[kind], w=1.0 + kind)
        table["key"] = [f"{prefix}{i}" for i in range(60)]
        table.round(3).to_csv(f"{prefix}table.csv", index=False)

        cube = rng.normal(6 * np.eye(3)[kind[:30]], noise).T.reshape(3, 5, 6)
        cube[:, 0, 0] = np.nan
        coords = {"level": [1000, 500, 250], "lat": np.arange(5) * 10.0, "lon": np.arange(6) * 60.0}
        xr.DataArray(cube, coords, name="t").to_netcdf(f"{prefix}grid.nc")

        ranks = rng.normal(np.repeat([[20, 2, 8], [3, 25, 8]], 8, axis=0), noise / 3).round(2)
        pd.DataFrame(ranks, columns=["wait", "solve", "write"]).to_csv(
            f"{prefix}ranks.csv", index_label="rank"
        )

    for prefix, waves in (("", [1, 3]), ("more_", [1, 8]), ("new_", [1, 3, 8])):
        curves = np.sin(np.outer(np.resize(waves, 24), np.arange(32)) / 6)
        meters = pd.Index([f"{prefix}m{i}" for i in range(24)], name="meter")
        frame = pd.DataFrame(rng.normal(curves, 0.1).round(3), meters).add_prefix("h")
        frame.to_csv(f"{prefix}series.csv")

    service = np.append(rng.integers(8, size=900), 8)
    hours = rng.normal(6 + 12 * (service % 2), 2) % 24
    times = pd.Timestamp(2024, 1, 1) + pd.to_timedelta(hours, "h")
    line = '192.0.2.1 - - [{:%d/%b/%Y:%H:%M:%S} +0000] "GET /api/s{} HTTP/1.1" 200 5\n'
    Path("access.log").write_text("".join(map(line.format, times, service)))
    np.save("new_curves.npy", np.exp(-(((np.arange(24) - np.c_[[5, 7, 17, 19]]) / 3) ** 2)))


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    write_inputs(np.random.default_rng(0))
    for command in COMMANDS.strip().splitlines():
        with contextlib.redirect_stdout(None):
            app(command.split(), standalone_mode=False)
