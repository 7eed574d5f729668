"""The groups of a parallel run."""

from collections.abc import Sequence
from math import ceil, log2

import numpy as np

from shoalkit.plots.canvas import (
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
