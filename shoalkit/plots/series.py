"""Curves over time: the shapes of clustered series, and the load on servers."""

from collections.abc import Sequence

import numpy as np
from matplotlib.ticker import PercentFormatter

from shoalkit.plots.canvas import BLUE, MUTED, RED, Plot, canvas, colors, labels, plot, time_axis
from shoalkit.results.result import Result
from shoalkit.words import counted, title

MOST_SHAPES, MOST_CHANNELS = 24, 4
MOST_SERVERS = 10  # with a line each
MOST_STEPS = 1000  # beyond this, curves are drawn as pixels to keep a page small


@plot
def prototypes(result: Result, clusters: Sequence[int] | None = None) -> Plot:
    """The mean shape of the given `clusters` or the 24 largest, and one standard deviation.

    Series with several channels get a row of panels for each cluster, for up to 4 channels.

    Parameters
    ----------
    result : fitted estimator or xarray.Dataset
        A result of `SeriesClusterer`, `shoalkit series` or `shoalkit services`.
    clusters : sequence of int, optional
        The clusters to show; by default the 24 largest.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import numpy as np
    >>> from shoalkit import SeriesClusterer, plots
    >>> waves = np.sin(np.outer([1, 3] * 10, np.arange(40)) / 6)
    >>> model = SeriesClusterer(2, random_state=0).fit(waves)
    >>> plots.prototypes(model).savefig("prototypes.png")
    """
    names, palette, shown = result.channels, colors(result.k), result.largest(MOST_SHAPES, clusters)
    shapes, spread = (result[n].reshape(result.k, len(names), -1) for n in ("shapes", "spread"))
    if names[1:]:
        times = result.features.times().labels["feature"]
    else:
        times = result.data["time" if "time" in result else "feature"].values
    times = times if times.dtype.kind in "Mf" else np.arange(len(times))
    columns = 2 if len(shown) == 4 else 3 if len(shown) <= 9 else 4
    if names[1:]:  # a row of panels for each cluster
        columns = min(len(names), MOST_CHANNELS)
        shown = result.largest(MOST_SHAPES // columns, clusters)
    cells = [(j, c) for j in shown for c in range(min(len(names), MOST_CHANNELS))]
    height = 2.6 if len(cells) <= columns else 2 if len(cells) <= 9 else 1.45
    figure, panels = canvas(height, len(cells), columns, sharex=True, sharey=True)
    for axes, (j, c) in zip(panels, cells, strict=True):
        look = {"color": palette[j], "rasterized": len(times) > MOST_STEPS}
        low, high = shapes[j, c] - spread[j, c], shapes[j, c] + spread[j, c]
        axes.fill_between(times, low, high, alpha=0.22, linewidth=0, **look)
        axes.plot(times, shapes[j, c], linewidth=1.5, **look)
        about = labels([names[c]], 18)[0] if names[1:] else counted(result.sizes[j], result.item)
        axes.set_title(f"Cluster {j}: {about}", fontsize=9.5)
        time_axis(axes, times, 5)
    figure.supylabel("z-score", fontsize=9.5, color=MUTED)
    more = f" ({len(shown)} of {result.k:,} clusters shown)" * (len(shown) < result.k)
    more += f" ({MOST_CHANNELS} of {len(names):,} channels shown)" * (len(names) > MOST_CHANNELS)
    across = "step" if times.dtype.kind == "i" else "time" + " (UTC)" * (result.item == "service")
    figure.supxlabel(across + more, fontsize=9.5, color=MUTED)
    return figure


@plot
def server_loads(result: Result) -> Plot:
    """Each server's load over time under each policy. Many servers are drawn as a band.

    Parameters
    ----------
    result : xarray.Dataset
        A result of `shoalkit services --servers`, as `xarray.open_zarr` opens it.

    Returns
    -------
    matplotlib.figure.Figure
    """
    loads, times, servers = result["server_load"], result["bin"], result["server"]
    figure, panels = canvas(3.2, len(loads), sharey=True)
    look = {"rasterized": len(times) > MOST_STEPS, "marker": "o" if len(times) == 1 else ""}
    for axes, policy, load in zip(panels, result["policy"], loads, strict=True):
        if len(servers) <= MOST_SERVERS:
            axes.set_prop_cycle(color=colors(len(servers)).tolist())
            keys, names = (
                axes.plot(times, load.T, linewidth=1, **look),
                labels([f"server {s}" if str(s).isdigit() else s for s in servers], 20),
            )
        else:
            band = {"color": BLUE, "alpha": 0.25, "lw": 0, "rasterized": look["rasterized"]}
            keys = [axes.fill_between(times, load.min(axis=0), load.max(axis=0), **band)]
            keys += axes.plot(times, np.median(load, axis=0), color=BLUE, linewidth=1, **look)
            names = [f"range of {len(servers):,} servers", "median"]
        axes.axhline(1, color=RED, linestyle="--", linewidth=1)
        axes.set_title(f"{title(policy).capitalize()}: peak {load.max():.0%}")
        time_axis(axes, times, 5)
    panels[0].set(ylabel="share of capacity", ylim=(0, 1.05 * max(loads.max(), 1)))
    panels[len(panels) // 2].set_xlabel("time (UTC)")
    panels[0].yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(keys, names, loc="outside lower center", ncols=5)
    return figure
