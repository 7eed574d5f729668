"""The groups of a parallel run."""

from collections.abc import Sequence
from math import ceil, log2

import numpy as np

from shoalkit.plots.canvas import (
    BLUE,
    INK,
    LINE,
    PALETTE,
    RED,
    Plot,
    canvas,
    colors,
    heat_map,
    labels,
    legend,
    name_ticks,
    plot,
)
from shoalkit.plots.clusters import MOST_CLUSTERS, MOST_FEATURES
from shoalkit.results.result import Absent, Result

WAITING = PALETTE[11]
MOST_BARS, MOST_FUNCTIONS = 1024, 15
MOST_OUTLINED = 2048  # ranks
RARE = 0.002  # a group with less than this share of many ranks is marked, or it would not be seen


@plot
def rank_map(result: Result) -> Plot:
    """A cell for each rank, in rows whose length is a power of two, coloured by its group.

    Parameters
    ----------
    result : xarray.Dataset
        A result of `analyze_profile` or `shoalkit profile`.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import numpy as np
    >>> from shoalkit import analyze_profile, plots
    >>> result = analyze_profile(np.repeat([[30.0, 2.0], [3.0, 25.0]], 4, axis=0))
    >>> plots.rank_map(result).savefig("rank_map.png")
    """
    ranks, groups = result["process"], result["labels"]
    n, palette = len(ranks), colors(result.k)
    width = min(n, max(16, 2 ** ceil(log2(n) / 2 + 0.5)))
    height = ceil(n / width)
    cells = np.pad(palette[groups], [(0, width * height - n), (0, 0)]).reshape(height, width, 4)
    figure, [axes] = canvas(max(0.7 + 8.3 * height / max(width, 16), 1.6))
    axes.imshow(cells, interpolation="none")
    if n <= MOST_OUTLINED:
        axes.hlines(np.arange(height + 1) - 0.5, -0.5, width - 0.5, "white", linewidth=1)
        axes.vlines(np.arange(width + 1) - 0.5, -0.5, height - 0.5, "white", linewidth=1)
    else:
        rare = np.flatnonzero(result.sizes[groups] < RARE * n)[:MOST_OUTLINED]
        look = {"edgecolors": "white", "linewidths": 1, "clip_on": False}
        axes.scatter(rare % width, rare // width, 40, palette[groups[rare]], **look)
    if width <= 16:
        for i, name in enumerate(labels(ranks, 6)):
            ink = "white" if palette[groups[i], :3] @ [0.3, 0.6, 0.1] < 0.6 else "black"
            axes.text(i % width, i // width, name, ha="center", va="center", color=ink, size=8.5)
        axes.set_axis_off()
    else:
        name_ticks(axes.xaxis, [f"+{i}" for i in range(width)], 8)
        name_ticks(axes.yaxis, ranks[::width].tolist(), 8)
        axes.set(ylabel="first rank of the row", frame_on=False)
    legend(figure, result)
    return figure


@plot
def bottlenecks(result: Result, clusters: Sequence[int] | None = None) -> Plot:
    """Mean severity by group and bottleneck: the 30 worst, in `clusters` or the 100 largest.

    Parameters
    ----------
    result : xarray.Dataset
        A result of `analyze_profile` or `shoalkit profile`.
    clusters : sequence of int, optional
        The clusters to show; by default the 100 largest.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import numpy as np
    >>> from shoalkit import analyze_profile, plots
    >>> result = analyze_profile(np.repeat([[30.0, 2.0], [3.0, 25.0]], 4, axis=0))
    >>> plots.bottlenecks(result).savefig("bottlenecks.png")
    """
    shown = result.largest(MOST_CLUSTERS, clusters)
    severity = result["severity"][shown].T
    worst = severity.max(axis=1)
    if not worst.any():
        raise Absent("this run has no findings")
    about = result.attrs["profile"]
    order = np.argsort(-worst, kind="stable")[:MOST_FEATURES]
    faint = min(worst.max() / 50, about["threshold"])
    order = order[worst[order] > faint]
    return heat_map(
        result,
        shown,
        result["bottleneck"][order].tolist(),
        severity[order],
        lambda i, j: f"{value:.3g}" if (value := severity[order[i], j]) > faint else "",
        "mean severity" + " (%)" * (about["whole"] is not None),
        cmap="OrRd",
        vmin=0,
    )


@plot
def balance(result: Result) -> Plot:
    """Each rank's time computing and in communication, with the stragglers marked.

    Beyond 1,024 ranks, each bar is the rank that computes longest among its neighbours.

    Parameters
    ----------
    result : xarray.Dataset
        A result of `analyze_profile` or `shoalkit profile`, for a profile of time.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import pandas as pd
    >>> from shoalkit import analyze_profile, plots
    >>> seconds = pd.DataFrame({"solve": [60, 90, 60], "MPI_Wait": [40, 10, 40]})
    >>> plots.balance(analyze_profile(seconds)).savefig("balance.png")
    """
    computing, ranks = result["computing"], result["process"]
    parts = np.array_split(np.arange(len(ranks)), min(len(ranks), MOST_BARS))
    shown = np.array([part[computing[part].argmax()] for part in parts])
    work, edges = computing[shown], np.arange(len(shown) + 1) - 0.5
    figure, [axes] = canvas(3.2)
    total = work + result["waiting"][shown]
    axes.stairs(total, edges, fill=True, color=WAITING, label="communicating or waiting")
    axes.stairs(work, edges, fill=True, color=BLUE, label="computing")
    axes.axhline(computing.mean(), color=INK, linestyle="--", linewidth=1, label="mean computing")
    if len(late := np.flatnonzero(np.isin(ranks[shown], result["stragglers"]))):
        axes.plot(late, work[late], "o", color=RED, ms=4, clip_on=False, label="straggler")
    name_ticks(axes.xaxis, [ranks[part[0]] for part in parts], 16)
    across = "rank" + " (the slowest of each stretch)" * (len(shown) < len(ranks))
    axes.set(xlim=edges[[0, -1]], ylim=(0, 100), xlabel=across, ylabel="% of the run")
    figure.legend(loc="outside lower center", ncols=4)
    return figure


@plot
def functions(result: Result) -> Plot:
    """The 15 costliest functions over all their call paths: the ranks' mean and range.

    Parameters
    ----------
    result : xarray.Dataset
        A result of `analyze_profile` or `shoalkit profile`, other than for a list of findings.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import pandas as pd
    >>> from shoalkit import analyze_profile, plots
    >>> seconds = pd.DataFrame({"solve": [60, 90, 60], "MPI_Wait": [40, 10, 40]})
    >>> plots.functions(analyze_profile(seconds)).savefig("functions.png")
    """
    order = np.argsort(-result["function_severity"], kind="stable")[:MOST_FUNCTIONS]
    mean, low, high, paths, waits = (
        result[f"function_{name}"][order]
        for name in ("severity", "lowest", "highest", "paths", "communicates")
    )
    figure, [axes] = canvas(0.8 + 1.1 * LINE * len(order))
    rows = np.arange(len(order))
    axes.barh(rows, mean, 0.7, color=np.where(waits, WAITING, BLUE).tolist())
    axes.hlines(rows, low, high, INK, linewidth=1)
    for row in rows:
        text = f"{mean[row]:.1f}" + f", in {paths[row]:,} call paths" * int(paths[row] > 1)
        axes.text(high[row] + 0.012 * high.max(), row, text, va="center", size=9)
    name_ticks(axes.yaxis, result["function"][order].tolist(), len(order))
    axes.set(ylim=(len(order) - 0.4, -0.6), xlim=(0, 1.25 * high.max()), xlabel="severity (%)")
    return figure
