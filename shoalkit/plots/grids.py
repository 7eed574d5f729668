"""Clusters on their own coordinates: maps, curves, and the sequence in time."""

from collections.abc import Sequence
from math import ceil
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from shoalkit.features import SPATIAL_DIMS
from shoalkit.plots.canvas import (
    MOST_KEYS,
    MUTED,
    WIDTH,
    Plot,
    canvas,
    colors,
    labels,
    legend,
    name_ticks,
    plot,
    time_axis,
)
from shoalkit.results.regimes import holds_dates, time_dim
from shoalkit.results.result import EASTWARD, Absent, Result
from shoalkit.words import as_text, counted, number, share

MOST_CELLS = 600  # along each side of a map
MOST_SLICES = 6
MOST_MAPS, MOST_PANELS = 12, 36  # clusters, and maps in all
MOST_POINTS = 1000  # of a curve; with more it is drawn as pixels, to keep a page small
MAP_WIDTH, MAX_MAP_HEIGHT = WIDTH - 1.2, 6.0  # inches, within the ticks and their labels
STRAY = 0.001  # the share of cells at each end that may lie beyond a colour bar
LATITUDES, LONGITUDES = ("lat", "latitude", "rlat"), ("lon", "longitude", "rlon")


@plot
def label_map(result: Result) -> Plot:
    """A grid's labels on its horizontal or last two dimensions; up to six slices of any others.

    Parameters
    ----------
    result : fitted estimator or xarray.Dataset
        A result or predicted labels, on two or more dimensions.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import numpy as np, xarray as xr
    >>> from shoalkit import KMeans, plots
    >>> cube = xr.DataArray(np.arange(48.0).reshape(4, 6, 2), dims=("lat", "lon", "time"))
    >>> model = KMeans(2, feature_dim="time", random_state=0).fit(cube)
    >>> plots.label_map(model).savefig("label_map.png")
    """
    grid = result.variable("labels")
    if grid.ndim < 2:
        raise Absent("this result's rows are not on a grid")
    *others, y, x = sorted(grid.dims, key=lambda dim: str(dim).lower() in SPATIAL_DIMS)
    if str(y).lower() in EASTWARD:
        y, x = x, y
    grid = grid.isel({dim: slice(None, None, ceil(grid.sizes[dim] / MOST_CELLS)) for dim in (y, x)})
    shape = [grid.sizes[dim] for dim in others]
    picks = _spread(int(np.prod(shape)), MOST_SLICES)
    (across, columns), (up, rows) = _edges(grid[x]), _edges(grid[y])
    aspect = _aspect(grid[x], grid[y])
    ratio = aspect * np.ptp(up) / np.ptp(across) if aspect else max(len(up) / len(across), 0.35)
    wide = 2 if len(picks) > 1 and ratio > 0.3 else 1
    height = min((MAP_WIDTH - 0.8) * ratio, MAX_MAP_HEIGHT) / wide + 0.5
    figure, panels = canvas(height, len(picks), wide, sharex=True, sharey=True)
    palette, missing = colors(result.k), False
    for axes, pick in zip(panels, picks, strict=True):
        part = grid.isel(dict(zip(others, np.unravel_index(pick, shape), strict=True)))
        cells = part.transpose(y, x).values[np.ix_(rows, columns)]
        axes.pcolormesh(across, up, palette[cells], shading="flat", rasterized=True)
        axes.set_aspect(aspect or "auto")
        for axis, dim in ((axes.xaxis, x), (axes.yaxis, y)):
            if part[dim].dtype.kind not in "iuf":
                name_ticks(axis, [_value(value) for value in part[dim]], 8 // wide)
        where = ", ".join(f"{dim} = {_value(part[dim])}" for dim in others)
        axes.set_title(labels([where])[0])
        missing |= bool((cells < 0).any())
    names = [f"{d} ({u})" if (u := grid[d].attrs.get("units")) else d for d in (x, y)]
    for axes in panels:
        axes.set(**dict(zip(("xlabel", "ylabel"), labels(names), strict=True)))
        axes.label_outer()
    if aspect and ratio < 0.15:  # a strip has no room beside it
        panels[0].set_ylabel(labels([y])[0])
    legend(figure, result, missing, below=figure.get_figheight() < 2.5)
    return figure


@plot
def maps(result: Result, clusters: Sequence[int] | None = None, relative: bool = False) -> Plot:
    """Each centre as a map, for each variable and level. Masked places, such as land, are blank.

    Parameters
    ----------
    result : fitted estimator or xarray.Dataset
        A result whose features lie on two horizontal dimensions, such as lat and lon.
    clusters : sequence of int, optional
        The clusters to show; by default the 12 largest.
    relative : bool, default=False
        Show each centre less the mean of all rows.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import numpy as np, xarray as xr
    >>> from shoalkit import KMeans, plots
    >>> coords = {"time": range(8), "lat": [0, 10, 20], "lon": [0, 10, 20, 30]}
    >>> cube = xr.DataArray(np.arange(96.0).reshape(8, 3, 4), coords)
    >>> model = KMeans(2, feature_dim=["lat", "lon"], random_state=0).fit(cube)
    >>> plots.maps(model, relative=True).savefig("maps.png")
    """
    if not result.map_dims:
        raise Absent("this result has no centres on a map")
    shown, (y, x) = result.largest(MOST_MAPS, clusters), result.map_dims
    slices, total = _slices(result, (y, x), min(max(MOST_PANELS // len(shown), 1), MOST_SLICES))
    (ys, at_y), (xs, at_x) = (np.unique(result.coords[d], return_inverse=True) for d in (y, x))
    north, east = xr.DataArray(ys, name=y), xr.DataArray(xs, name=x)
    (across, columns), (up, rows) = _edges(east), _edges(north)
    aspect = _aspect(east, north) or 1.0
    ratio = aspect * np.ptp(up) / np.ptp(across)
    wide = min(1 + int(np.searchsorted([0.25, 0.7, 1.3], ratio)), len(shown))
    wide = 2 if (wide, len(shown)) == (3, 4) else wide
    lines = ceil(len(shown) / wide)
    height = lines * (min(MAP_WIDTH / wide * ratio, MAX_MAP_HEIGHT / 1.5) + 0.35) + 1.15
    figure = Plot((WIDTH, height * len(slices)), layout="constrained")
    centers = result["centers"][shown] - (result.moments[0] if relative else 0)

    parts = figure.subfigures(len(slices), squeeze=False).ravel()
    for part, (features, name) in zip(parts, slices, strict=True):
        cells = np.full((len(shown), len(ys), len(xs)), np.nan)
        cells[:, at_y[features], at_x[features]] = centers[:, features]
        colouring = _colouring(cells, relative or result.anomalies)
        panels = part.subplots(lines, wide, squeeze=False).ravel()
        for i, (axes, j) in enumerate(zip(panels, shown, strict=False)):
            field = cells[i][np.ix_(rows, columns)]
            mesh = axes.pcolormesh(across, up, field, rasterized=True, **colouring)
            axes.set_title(_regime(result, j, brief=wide > 2), fontsize=9.5)
            axes.set_aspect(aspect)
            axes.spines[:].set_visible(True)
            last, first = i + wide >= len(shown), i % wide == 0
            axes.tick_params(labelsize=8.5, labelcolor=MUTED, labelbottom=last, labelleft=first)
            axes.set(xlabel=labels([x])[0] * last, ylabel=labels([y])[0] * first)
        for spare in panels[len(shown) :]:
            spare.remove()
        scale = f"{name}, less the mean of all rows" if relative else name
        place: Any = {"location": "bottom", "shrink": 0.45, "aspect": 35, "pad": 0.02}
        place["fraction"] = 0.2 / height
        bar = part.colorbar(mesh, ax=panels[: len(shown)], label=scale, extend="both", **place)
        bar.ax.locator_params(nbins=5)
        bar.ax.tick_params(labelsize=9, labelcolor=MUTED)
    _say_what_is_left_out(figure, result, len(shown), len(slices), total)
    return figure


def _regime(result: Result, j: int, brief: bool) -> str:
    summary = result.summary
    if not (summary.frequency and summary.persistence and result.sizes[j]):
        return f"Cluster {j}: {counted(result.sizes[j], result.item)}"
    often, spell = share(summary.frequency[j]), f"{summary.persistence[j]:.1f} {summary.time_step}s"
    if brief:
        return f"{j}: {often}, {spell}"
    return f"Cluster {j}: {often} of the time, in spells of {spell}"


def _colouring(cells: np.ndarray, diverging: bool) -> dict[str, Any]:
    """One scale for all clusters, centred on 0 for anomalies and for values of both signs."""
    values = cells[np.isfinite(cells)]
    low, high = np.quantile(values, [STRAY, 1 - STRAY]) if values.size else (0, 0)
    if not (diverging or low < 0 < high):
        return {"cmap": "viridis", "vmin": low, "vmax": high}
    limit = max(-low, high) or 1.0
    # The middle of this map is grey, so that 0 differs from a blank place.
    return {"cmap": "coolwarm", "vmin": -limit, "vmax": limit}


@plot
def curves(result: Result, clusters: Sequence[int] | None = None) -> Plot:
    """Each centre as a curve, in the order of time or of the features' other coordinate.

    Parameters
    ----------
    result : fitted estimator or xarray.Dataset
        A result whose features lie along dates, or along a numeric dimension of a file.
    clusters : sequence of int, optional
        The clusters to show; by default the 20 largest.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import numpy as np, xarray as xr
    >>> from shoalkit import KMeans, plots
    >>> coords = {"site": range(8), "time": xr.date_range("2024", periods=12)}
    >>> table = xr.DataArray(np.arange(96.0).reshape(8, 12), coords)
    >>> plots.curves(KMeans(2, random_state=0).fit(table)).savefig("curves.png")
    """
    if not (dim := result.curve_dim):
        raise Absent("this result has no centres along a coordinate")
    shown, palette = result.largest(MOST_KEYS, clusters), colors(result.k)
    slices, total = _slices(result, (dim,), MOST_SLICES)
    places, centers = _on_axis(result.coords[dim]), result["centers"]
    figure, panels = canvas(3.6 if len(slices) == 1 else 2.2, len(slices), 1, sharex=True)
    for axes, (features, name) in zip(panels, slices, strict=True):
        features = features[np.argsort(places[features], kind="stable")]
        look = {"linewidth": 1.4, "rasterized": len(features) > MOST_POINTS}
        for j in shown:
            axes.plot(places[features], centers[j, features], color=palette[j], **look)
        axes.set_title(name) if len(slices) > 1 else axes.set_ylabel(name)
        axes.grid(axis="y")
        time_axis(axes, places, 10)
    panels[-1].set_xlabel(labels([dim])[0])
    legend(figure, result, shown=shown)
    _say_what_is_left_out(figure, result, len(shown), len(slices), total)
    return figure


@plot
def timeline(result: Result) -> Plot:
    """The cluster of each time step.

    Parameters
    ----------
    result : fitted estimator or xarray.Dataset
        A result or predicted labels, whose rows lie along time alone.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import numpy as np, xarray as xr
    >>> from shoalkit import KMeans, plots
    >>> coords = {"time": xr.date_range("2024", periods=12), "site": range(8)}
    >>> table = xr.DataArray(np.arange(96.0).reshape(12, 8), coords)
    >>> plots.timeline(KMeans(2, random_state=0).fit(table)).savefig("timeline.png")
    """
    series = result.variable("labels")
    if series.ndim > 1 or (dim := time_dim(series)) is None:
        raise Absent("this result has no rows along time alone")
    series = series[:: ceil(len(series) / (100 * MOST_POINTS))]
    times, found = _on_axis(series[dim].values), series.values
    times, found = times[found >= 0], found[found >= 0]
    figure, [axes] = canvas(float(np.clip(0.8 + 0.25 * result.k, 1.6, 5)))
    width = np.clip(0.85 * 72 * MAP_WIDTH / len(series), 0.4, 12)  # points
    look = {"linewidth": width, "rasterized": len(series) > MOST_POINTS}
    axes.vlines(times, found - 0.4, found + 0.4, colors(result.k)[found], **look)
    name_ticks(axes.yaxis, range(result.k), MOST_KEYS)
    axes.set(xlabel=labels([dim])[0], ylabel=result.cluster, ylim=(result.k - 0.4, -0.6))
    time_axis(axes, times, 10)
    axes.margins(x=0.015)
    return figure


def _slices(
    result: Result, drawn: Sequence[str], most: int
) -> tuple[list[tuple[np.ndarray, str]], int]:
    """Some variables and levels, each as its features and a name; and how many there are."""
    others = {name: values for name, values in result.coords.items() if name not in drawn}
    codes = np.zeros(result.features.size, int)
    for values in others.values():
        codes = pd.factorize(codes * len(codes) + pd.factorize(values)[0])[0]
    slices = []
    for code in _spread(total := codes.max() + 1, most):
        features = np.flatnonzero(codes == code)
        at = {name: as_text(values[features[:1]])[0] for name, values in others.items()}
        name = at.pop("variable", None) or result.attrs.get("grid", {}).get("var", ["value"])[0]
        name += " anomaly" * result.anomalies
        if result.features.units is not None and (units := result.features.units[features[0]]):
            name += f" ({units})"
        name = ", ".join([name, *map(" ".join, at.items())])
        slices.append((features, labels([name], 80)[0]))
    return slices, total


def _say_what_is_left_out(figure: Plot, result: Result, k: int, slices: int, total: int) -> None:
    parts = [f"{k} of {result.k:,} clusters"] * (k < result.k)
    parts += [f"{slices} of {total:,} variables and levels"] * int(slices < total)
    if parts:
        figure.suptitle(f"{' and '.join(parts)} shown", fontsize=9, color=MUTED)


def _spread(total: int, most: int) -> np.ndarray:
    return np.linspace(0, total - 1, min(total, most)).round().astype(int)


def _on_axis(values: np.ndarray) -> np.ndarray:
    """Dates on a model's own calendar become years, and durations hours."""
    if values.dtype.kind == "m":
        return values / np.timedelta64(1, "h")
    if values.dtype == object and holds_dates(dates := xr.DataArray(values)):
        return dates.dt.decimal_year.values
    return values


def _aspect(x: xr.DataArray, y: xr.DataArray) -> float | None:
    """The length of a unit of y in units of x; None if the two are not distances alike."""
    names = str(x.name).lower(), str(y.name).lower()
    if x.dtype.kind not in "iuf" or y.dtype.kind not in "iuf":
        return None
    if names[0] in LONGITUDES and names[1] in LATITUDES:
        middle = float(y.min() + y.max()) / 2
        return 1 / np.cos(np.radians(min(abs(middle), 75)))  # a degree of longitude is shorter
    pixels = all(name.startswith("dim_") for name in names)
    return 1.0 if pixels or set(names) <= set(SPATIAL_DIMS) else None


def _edges(coordinate: xr.DataArray) -> tuple[np.ndarray, np.ndarray]:
    """The cells' edges in rising order, and the order of the cells that goes with them."""
    values = coordinate.values
    if values.dtype.kind not in "iuf" or not np.isfinite(values).all() or len(values) < 2:
        return np.arange(len(values) + 1) - 0.5, np.arange(len(values))
    values = values.astype(float)
    if str(coordinate.name).lower() in LONGITUDES and np.ptp(values) < 360:
        # A region across the meridian at which longitudes start again is put back together.
        gaps = np.diff(rising := np.sort(values))
        if gaps.max() > 2 * (360 - np.ptp(values)):
            east = values > rising[gaps.argmax()]
            values = values - 360 * east if values.max() > 180 else values + 360 * ~east
    order = np.argsort(values, kind="stable")
    padded = np.pad(values[order], 1, "reflect", reflect_type="odd")
    return (padded[:-1] + padded[1:]) / 2, order


def _value(coordinate: xr.DataArray) -> str:
    if coordinate.dtype.kind == "M":
        return str(np.datetime_as_string(coordinate.values, "auto"))
    return number(coordinate.values.tolist())
