"""Regimes of a daily global field, from NetCDF to NetCDF: one command against a script."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import netCDF4
import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter
from sklearn.metrics import adjusted_rand_score

from benchmarks.common import header, row

GRID, MODES, K, COMPONENTS = (180, 360), 60, 4, 20
OPTIONS = f"--feature-dim lat,lon --anomalies month --area-weights --pca {COMPONENTS} -k {K}"
SCRIPT = f"""
import sys
import numpy as np, xarray as xr
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA

sst = xr.load_dataset(sys.argv[1])["sst"]
months = sst.groupby("time.month")
anomalies = months - months.mean()
del sst, months
root = np.sqrt(np.cos(np.deg2rad(anomalies.lat)))
anomalies *= root
rows = anomalies.stack(cell=["lat", "lon"]).dropna("cell")
del anomalies
pca = PCA({COMPONENTS}, random_state=0)
scores = pca.fit_transform(rows.values)
model = KMeans({K}, random_state=0).fit(scores)
centers = pca.inverse_transform(model.cluster_centers_)
maps = xr.DataArray(centers, dict(cell=rows.cell), ["cluster", "cell"]).unstack() / root
result = dict(maps=maps, labels=("time", model.labels_), scores=(("time", "component"), scores))
xr.Dataset(result, dict(time=rows.time.values)).to_netcdf(sys.argv[2])
"""


def generate(path, gigabytes, seed=0):
    """Seasons, four regimes that last about ten days, 60 weaker patterns, noise and 30% land."""
    rng, days = np.random.default_rng(seed), int(gigabytes * 1e9 / 4 / np.prod(GRID))
    patterns = gaussian_filter(rng.standard_normal((MODES + 2, *GRID), np.float32), (0, 6, 6))
    patterns = (patterns / patterns.std()).reshape(MODES + 2, -1)
    land = patterns[-1] > np.quantile(patterns[-1], 0.7)
    regime = rng.integers(K, size=days)[np.cumsum(rng.random(days) < 0.1)]
    amplitudes = rng.standard_normal((days, MODES + 1)) / np.sqrt(np.arange(1, MODES + 2))
    amplitudes[:, :8] += rng.standard_normal((K, 8))[regime]
    amplitudes[:, -1] = 5 * np.sin(2 * np.pi * np.arange(days) / 365)
    with netCDF4.Dataset(path, "w") as file:
        for name, values, units in [
            ("time", np.arange(days), "days since 1950-01-01"),
            ("lat", np.arange(GRID[0]) - 89.5, "degrees_north"),
            ("lon", np.arange(GRID[1]) + 0.5, "degrees_east"),
        ]:
            file.createDimension(name, None if name == "time" else len(values))
            file.createVariable(name, "f4", name).units = units
            file[name][:] = values
        sst = file.createVariable("sst", "f4", ("time", "lat", "lon"), fill_value=1e20)
        sst.units = "K"
        for at in range(0, days, 64):
            values = amplitudes[at : at + 64].astype(np.float32) @ patterns[:-1]
            values += 285 + 3 * rng.random(values.shape, np.float32)
            values[:, land] = 1e20
            sst[at : at + len(values)] = values.reshape(-1, *GRID)


def run(*arguments):
    """The seconds and the peak megabytes of a whole Python process."""
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, f"{arguments[:3]} failed"
    return time.perf_counter() - started, round(usage.ru_maxrss / 1e3)


def objective(scores, labels):
    return sum(scores[labels == j].var(axis=0).sum() * (labels == j).sum() for j in set(labels))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=4)
    parser.add_argument("--folder", help="keeps the data and the results; by default temporary")
    parser.add_argument("--runs", nargs="*", default=["script", "16GB", "1GB"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(options.folder or scratch)
        data, theirs = (folder / f"{name}_{options.gigabytes:g}.nc" for name in ("sst", "script"))
        if not data.exists():
            generate(data, options.gigabytes)
        title = f"{data.stat().st_size / 1e9:.1f} GB; the objective is on the script's components"
        header(title, "run", "seconds", "peak MB", "ARI to the script", "objective vs script")
        for name in options.runs:
            if name == "script":
                row(name, *run("-c", SCRIPT, data, theirs), "", "")
                continue
            ours = folder / "regimes.nc"
            command = ["-m", "shoalkit", "kmeans", *OPTIONS.split(), "--overwrite"]
            cost, quality = run(*command, data, "--memory", name, "-o", ours), ["", ""]
            if theirs.exists():
                peer, labels = xr.load_dataset(theirs), xr.load_dataset(ours)["labels"].values
                scores, others = peer["scores"].values.astype(float), peer["labels"].values
                gap = objective(scores, labels) / objective(scores, others) - 1
                quality = [adjusted_rand_score(others, labels), f"{gap:+.3%}"]
            row(f"--memory {name}", *cost, *quality)


if __name__ == "__main__":
    main()
