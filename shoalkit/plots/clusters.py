"""What the clusters are: their sizes, their centres and classes, and where their rows lie."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps

from shoalkit.plots.canvas import (
    BLUE,
    INK,
    Plot,
    canvas,
    colors,
    heat_map,
    labels,
    name_ticks,
    plot,
    whole_numbers,
)
from shoalkit.results.result import Result
from shoalkit.words import share

MOST_CLUSTERS = 100
MOST_FEATURES = 30
MOST_NUMBERED = 40
MAX_ENRICHMENT = 16  # at the end of the colour scale
STRAY = 0.002  # the share of points at each end that may fall outside the picture


@plot
def sizes(result: Result) -> Plot:
    """The rows in each cluster. More than 100 clusters are ranked by size.

    Parameters
    ----------
    result : fitted estimator or xarray.Dataset
        Any result, or a store of predicted labels.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from shoalkit import KMeans, plots
    >>> model = KMeans(3, random_state=0).fit(load_iris().data)
    >>> plots.sizes(model).savefig("sizes.png")
    """
    figure, [axes] = canvas(2.3)
    counts = result.sizes
    if result.k > MOST_CLUSTERS:
        axes.stairs(np.sort(counts)[::-1], fill=True, color=BLUE)
        axes.set(xlabel=f"{result.cluster}s, from the largest down", xlim=(0, result.k))
        whole_numbers(axes.xaxis)
    else:
        drawn = axes.bar(range(result.k), counts, color=colors(result.k)[:-1])
        if result.k <= 12:
            axes.bar_label(drawn, fmt="{:,.0f}", padding=2, fontsize=9)
        name_ticks(axes.xaxis, range(result.k), 20)
        margin = max(0.7, (6 - result.k) / 2)  # so that two bars are not half a page wide
        axes.set(xlabel=result.cluster, xlim=(-margin, result.k - 1 + margin))
    whole_numbers(axes.yaxis)
    axes.set(ylabel=result.items, ylim=(0, 1.12 * max(counts.max(), 1)))
    axes.grid(axis="y")
    return figure


@plot
def centers(result: Result, clusters: Sequence[int] | None = None) -> Plot:
    """A heat map of the centres, shaded by their distance from the mean of all rows.

    It has the given `clusters` or the 100 largest, and the 30 features in which they differ most.

    Parameters
    ----------
    result : fitted estimator or xarray.Dataset
        Any result with centres.
    clusters : sequence of int, optional
        The clusters to show; by default the 100 largest.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from shoalkit import KMeans, plots
    >>> model = KMeans(3, random_state=0).fit(load_iris().data)
    >>> plots.centers(model, clusters=[0, 2]).savefig("centers.png")
    """
    shown = result.largest(MOST_CLUSTERS, clusters)
    values, shades = result["centers"][shown].T, result.deviations[shown].T
    features = np.arange(len(values))
    if len(features) > MOST_FEATURES:
        features = np.argsort(-(shades**2 @ result.sizes[shown]), kind="stable")[:MOST_FEATURES]
    limit = float(np.clip(np.abs(shades).max(), 2, 3))
    figure = heat_map(
        result,
        shown,
        [result.name(i) for i in features],
        shades[features],
        lambda i, j: result.rounded(values[features[i], j], features[i]),
        "s.d. from the mean",
        cmap="RdBu_r",
        vmin=-limit,
        vmax=limit,
    )
    if len(features) < len(values):
        figure.axes[0].set_ylabel(
            f"the {len(features)} of {len(values):,} features that differ most"
        )
    return figure


@plot
def projection(result: Result) -> Plot:
    """A sample of the rows and the centres, on the plane in which the clusters lie furthest apart.

    One or two features are drawn as they are.

    Parameters
    ----------
    result : fitted estimator or xarray.Dataset
        The result of a fit, which keeps the sample.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from shoalkit import KMeans, plots
    >>> model = KMeans(3, random_state=0).fit(load_iris().data)
    >>> plots.projection(model).savefig("projection.png")
    """
    points, spots = result["projection"], result["projection_centers"]
    members, palette = result["projection_labels"], colors(result.k)
    flat = not result["projection_axes"][1].any()
    figure, [axes] = canvas(3.2 if flat else 5.4)
    spans = [_span(points[:, i], spots[:, i]) for i in range(2)]
    inside = np.all([(a <= x) & (x <= b) for x, (a, b) in zip(points.T, spans, strict=True)], 0)
    if flat:
        # A stacked histogram with a mark for each row costs the same at any k.
        bins = np.digitize(points[inside, 0], edges := np.linspace(*spans[0], 100)[:-1]) - 1
        order = np.lexsort([members[inside], bins])
        bins, shades = bins[order], palette[members[inside][order]]
        heights = np.arange(len(bins)) - np.searchsorted(bins, bins)
        x = edges[bins] + (edges[1] - edges[0]) / 2
        axes.vlines(
            x, heights, heights + 1, shades, linewidth=5, rasterized=True, antialiased=False
        )
        spans[1] = (0, 1.15 * (heights.max() + 1))
        spots = np.c_[spots[:, 0], np.full(result.k, 0.95 * spans[1][1])]
        whole_numbers(axes.yaxis)
    else:
        # Shuffled, so that in sorted data the last cluster does not cover the others.
        order = np.random.default_rng(0).permutation(len(points))
        look = {"s": np.clip(25_000 / len(points), 9, 36), "alpha": 0.7, "linewidths": 0}
        axes.scatter(*points[order].T, c=palette[members[order]], rasterized=True, **look)
    if result.k > MOST_NUMBERED:
        axes.scatter(*spots.T, s=np.clip(1200 / result.k, 1.5, 12), c=INK, lw=0, rasterized=True)
    for j in np.flatnonzero(result.sizes) if result.k <= MOST_NUMBERED else ():
        ring = {"boxstyle": "circle,pad=0.25", "fc": "white", "ec": palette[j], "lw": 2.2}
        look = {
            "size": 9.5 if result.k <= 10 else 8,
            "weight": "bold",
            "bbox": ring,
            "in_layout": False,
        }
        axes.annotate(str(j), spots[j], ha="center", va="center", **look)
    across, up = _axis_name(result, 0), f"sampled {result.items}" if flat else _axis_name(result, 1)
    axes.set(xlim=spans[0], ylim=spans[1], xlabel=across, ylabel=up)
    if stray := np.count_nonzero(~inside):
        axes.set_title(
            f"{stray:,} of {len(points):,} points lie outside", loc="right", fontsize=8.5
        )
    return figure


def _span(values: np.ndarray, spots: np.ndarray) -> tuple[float, float]:
    """Limits that hold every centre, but that a few far points do not stretch."""
    low, high = np.quantile(values, [STRAY, 1 - STRAY])
    low, high = min(low, spots.min()), max(high, spots.max())
    room = (high - low) or abs(high) or 1.0
    low, high = max(values.min(), low - room / 4), min(values.max(), high + room / 4)
    return min(low, spots.min()) - room / 25, max(high, spots.max()) + room / 25


def _axis_name(result: Result, axis: int) -> str:
    weights = result["projection_axes"][axis]
    if np.count_nonzero(weights) == 1:
        return labels([result.name(weights.argmax())], 60)[0]
    shares = np.nan_to_num(weights * result.moments[1]) ** 2
    main = np.argsort(-shares)[:2]
    if (
        result.summary.feature == "step"
        or result.map_dims
        or shares[main].sum() <= shares.sum() / 2
    ):
        return f"axis {axis + 1}"
    main = main[shares[main] > shares.sum() / 8]
    names = [result.name(i) for i in main]
    names = names if sum(map(len, names)) <= 36 else names[:1]
    return f"axis {axis + 1}, led by {' and '.join(labels(names))}"


@plot
def classes(result: Result, clusters: Sequence[int] | None = None) -> Plot:
    """Each known class's share of each cluster, shaded by its enrichment there.

    Parameters
    ----------
    result : xarray.Dataset
        What a command wrote with `--label`, as `xarray.open_zarr` opens it.
    clusters : sequence of int, optional
        The clusters to show; by default the 100 largest.

    Returns
    -------
    matplotlib.figure.Figure
    """
    shown = result.largest(MOST_CLUSTERS, clusters)
    fractions, enrichment = (
        result[f"class_{name}"][shown, :MOST_FEATURES].T for name in ("fraction", "enrichment")
    )
    shades = np.log2(enrichment.clip(1 / MAX_ENRICHMENT, MAX_ENRICHMENT))
    shades[result["class_rows"][shown, :MOST_FEATURES].T == 0] = np.nan
    figure = heat_map(
        result,
        shown,
        [result.summary.class_name(name) for name in result["known_class"][:MOST_FEATURES]],
        shades,
        lambda i, j: share(fractions[i, j]) if np.nan_to_num(fractions[i, j]) else "",
        "enrichment",
        cmap=colormaps["coolwarm"].with_extremes(bad="#f7f8fa"),
        vmin=-np.log2(MAX_ENRICHMENT),
        vmax=np.log2(MAX_ENRICHMENT),
    )
    figure.axes[1].set_yticks([-3, -1, 0, 1, 3], ["1/8", "1/2", "1", "2", "8"])
    if len(fractions) < (total := result.summary.n_classes or 0):
        figure.axes[0].set_ylabel(f"the {len(fractions)} largest of {total:,} classes")
    return figure
