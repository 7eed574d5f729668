"""Generated stand-ins for the tutorials' public files, in the same layouts."""

import numpy as np
import pandas as pd
import xarray as xr


def collisions(path, events=200, seed=0):
    import awkward as ak
    import uproot

    rng = np.random.default_rng(seed)
    jets = rng.poisson(3, events)
    branches = {
        "event": seed * events + np.arange(events, dtype=np.uint64),
        "genWeight": rng.choice([-2e5, 2e5], events, p=[0.13, 0.87]).astype("f4"),
        "MET_pt": rng.gamma(2, 20, events).astype("f4"),
        "MET_sumEt": rng.gamma(4 + jets, 100).astype("f4"),
        "Jet": ak.zip({"pt": ak.unflatten(rng.gamma(2, 25, jets.sum()).astype("f4"), jets)}),
    }
    with uproot.recreate(path, compression=None) as file:
        file.mktree("Events", branches)


def sea_temperatures(path):
    rng = np.random.default_rng(0)
    time = pd.date_range("2006-04", periods=54, freq="MS")
    latitude, longitude = np.linspace(-5, 4.4, 6), np.arange(0.0, 360, 5)
    pacific = np.exp(-(((longitude - 220) / 40) ** 2))
    values = 300 + np.sin(np.arange(54) / 5)[:, None, None] * pacific
    values = values + rng.normal(0, 0.1, (54, 6, 72))
    values[..., 2:8] = np.nan
    grid = {"time": time, "latitude": latitude, "longitude": longitude}
    field = xr.DataArray(values.astype("f4"), grid, attrs={"units": "K"})
    field.to_dataset(name="surface_temperature").to_netcdf(path)


def tokens(path):
    vectors = np.random.default_rng(0).normal(size=(4000, 24)).astype("f4")
    names = ["▁water", *(f"token{i}" for i in range(1, 4000))]
    pd.DataFrame({"token": names, "vector": list(vectors)}).to_parquet(path)


def weather_year(path):
    rng = np.random.default_rng(0)
    hour = np.arange(1, 25)
    degrees = 15 + 5 * np.sin((hour - 9) * np.pi / 12) + rng.normal(0, 0.3, (365, 1)) * hour
    table = {
        "Date (MM/DD/YYYY)": pd.date_range("1989", periods=365).strftime("%m/%d/%Y").repeat(24),
        "Time (HH:MM)": [f"{h:02}:00" for h in hour] * 365,
        "Dry-bulb (C)": (degrees + rng.normal(0, 0.5, degrees.shape)).round(1).ravel(),
    }
    path.write_text('0,"NOWHERE",XX,0,0,0,0\n' + pd.DataFrame(table).to_csv(index=False))


WRITERS = {
    "723170TYA.CSV": weather_year,
    "nanoAOD_2015_CMS_Open_Data_ttbar.root": collisions,
    "ostia_monthly.nc": sea_temperatures,
    "tokens.parquet": tokens,
}
