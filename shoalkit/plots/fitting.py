"""How the fit went: its convergence, its choice of k and of features, and its workers."""

from typing import Any

import numpy as np
from matplotlib.ticker import PercentFormatter

from shoalkit.plots.canvas import (
    BLUE,
    INK,
    LINE,
    MUTED,
    PALETTE,
    RED,
    Plot,
    bars,
    canvas,
    plot,
    whole_numbers,
)
from shoalkit.results.result import Absent, Result
from shoalkit.words import title

MOST_WEIGHTS = 25
LOWER_IS_BETTER = ("davies_bouldin", "xie_beni")
REASONS = {"between passes": PALETTE[2], "within the pass": PALETTE[1], "worker lost": RED}


def _curve(axes: Any, x: Any, y: Any, across: str) -> None:
    axes.plot(x, y, color=BLUE, marker="o" if len(y) <= 40 else "", markersize=3.5)
    axes.set_xlabel(across)
    axes.grid(axis="y")
    whole_numbers(axes.xaxis)


@plot
def convergence(result: Result) -> Plot:
    """The search's best objective by generation, and the centres' shift in each full pass.

    Parameters
    ----------
    result : fitted estimator or xarray.Dataset
        The result of a fit that made passes over all rows.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from shoalkit import KMeans, plots
    >>> model = KMeans(3, random_state=0).fit(load_iris().data)
    >>> plots.convergence(model).savefig("convergence.png")
    """
    shifts, tol = result["shifts"], result.settings["tol"]
    if not len(shifts):
        raise Absent("this fit made no pass over all rows")
    if result.attrs.get("shoalkit_format") != 1 and not isinstance(result.settings["init"], list):
        tol = 0  # these passes stop by their gain, and not by their shift
    history = result["search_history"] if "search_history" in result else np.zeros(0)
    figure, panels = canvas(2.7, 1 + (len(history) > 1))
    if len(history) > 1:
        gap = 100 * (history / history[-1] - 1) if history[-1] else history
        _curve(panels[0], range(len(history)), gap, "generation")
        unit = "% above the final objective" if history[-1] else "objective"
        panels[0].set(title="Search on a sample", ylabel=unit)
        panels[0].set_ylim(np.array([-0.05, 1.05]) * (gap.max() if gap.max() > 1e-6 else 1))
    # A last pass that moves nothing has no place on a log scale: it gets the floor, and a label.
    floor = (tol or shifts[shifts > 0].min(initial=1)) / 1000
    axes = panels[-1]
    drawn = np.maximum(shifts, floor)
    limits = min(drawn.min(), tol or np.inf) / 3, 10 * max(drawn.max(), tol)
    axes.set(title="Passes over all rows", ylabel="shift of the centres", yscale="log", ylim=limits)
    _curve(axes, range(1, len(shifts) + 1), drawn, "pass")
    if shifts[-1] < floor:
        place = {"xytext": (0, 7), "textcoords": "offset points", "ha": "center", "color": MUTED}
        axes.annotate(f"{round(shifts[-1], 15):.1g}", (len(shifts), floor), **place)
    axes.yaxis.set_major_formatter("{x:.0e}")
    axes.minorticks_off()
    if tol:
        axes.axhline(tol, color=MUTED, linestyle="--", linewidth=1, label="tolerance")
        axes.legend(loc="upper right")
    return figure


@plot
def k_scores(result: Result) -> Plot:
    """Each score against the number of clusters, where that was chosen automatically.

    Parameters
    ----------
    result : fitted estimator or xarray.Dataset
        The result of a fit with `n_clusters="auto"`.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from shoalkit import KMeans, plots
    >>> model = KMeans("auto", random_state=0).fit(load_iris().data)
    >>> plots.k_scores(model).savefig("k_scores.png")
    """
    if not (rows := result.attrs.get("k_scores")):
        raise Absent("this result has no scores against k; n_clusters='auto' gives them")
    keys, ks = [key for key in rows[0] if key != "k"], [row["k"] for row in rows]
    boundaries = result.attrs.get("k_evidence", {}).get("boundaries")
    keys = ["score"] if boundaries else keys  # the other scores decide nothing
    figure, panels = canvas(2.4, len(keys) + bool(boundaries), 2)
    for axes, key in zip(panels, keys, strict=False):
        _curve(axes, ks, np.array([row[key] for row in rows], float), "k")
        axes.axvline(result.k, color=RED, linestyle="--", linewidth=1, label=f"chosen: {result.k}")
        hint = f" ({'lower' if key in LOWER_IS_BETTER else 'higher'} is better)"
        name = {"score": "likelihood score"}.get(key, title(key))
        axes.set_title(name[0].upper() + name[1:] + hint * (key != "objective"))
    panels[0].legend()
    if boundaries:
        _draw_separation(panels[1], boundaries)
    return figure


def _draw_separation(axes: Any, boundaries: list[dict[str, Any]]) -> None:
    names = [f"{row['groups']} groups" for row in boundaries]
    axes.bar(names, [max(row["separation"], 0) for row in boundaries], 0.5, yerr=1, color=BLUE)
    axes.plot(names, [row["needed"] for row in boundaries], "_", ms=40, color=RED, label="needed")
    axes.set(title="Separation of the weakest boundary, which decides", ylim=(0, None))
    axes.set(ylabel="standard errors", xlim=(-0.7, len(names) - 0.3))
    axes.legend(markerscale=0.4)


@plot
def feature_weights(result: Result) -> Plot:
    """The 25 highest feature weights, and beside them all of them if there are more.

    Parameters
    ----------
    result : fitted estimator or xarray.Dataset
        The result of a fit with feature weights.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from shoalkit import KMeans, plots
    >>> model = KMeans(3, feature_weights=[1, 0, 2, 2]).fit(load_iris().data)
    >>> plots.feature_weights(model).savefig("feature_weights.png")
    """
    weights = result["feature_weights"]
    order = np.argsort(-weights, kind="stable")
    top, many = order[:MOST_WEIGHTS], len(order) > MOST_WEIGHTS
    figure, panels = canvas(0.7 + LINE * len(top), 1 + many, width_ratios=[2, 1][: 1 + many])
    bars(panels[0], [result.name(i) for i in top], weights[top], "{:.3g}")
    panels[0].set_xlabel("weight")
    if many:
        panels[1].stairs(weights[order], fill=True, color=BLUE)
        panels[1].set(xlabel=f"all {len(order):,} features, ranked", xlim=(0, len(order)))
    return figure


@plot
def workers(result: Result) -> Plot:
    """Each worker's busy time, and the blocks that the balancer moved between workers.

    Parameters
    ----------
    result : fitted estimator or xarray.Dataset
        The result of a fit. On threads it has one bar.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from shoalkit import KMeans, plots
    >>> model = KMeans(3, random_state=0).fit(load_iris().data)
    >>> plots.workers(model).savefig("workers.png")
    """
    if not (seconds := result.attrs.get("worker_seconds")):
        raise Absent("this result has no workers' times")
    moves = result.attrs.get("moves", [])
    ends = [move[end] for move in moves for end in ("from", "to") if move[end]]
    names = sorted({*seconds, *ends})
    height = np.clip(0.9 + 1.3 * LINE * len(names), 2 if moves else 0, 9)
    figure, panels = canvas(height, 1 + bool(moves), sharey=True)
    busy = np.array([seconds.get(name, 0) for name in names])
    bars(panels[0], [name.rpartition("://")[2] for name in names], busy, "{:.3g} s")
    panels[0].set_xlabel("seconds at work")
    if moves:
        _draw_moves(panels[1], moves, {name: i for i, name in enumerate(names)})
        figure.legend(title="blocks moved", loc="outside right upper")
    return figure


def _draw_moves(axes: Any, moves: list[dict[str, Any]], places: dict[str, int]) -> None:
    """A line from the giver to a dot at the taker, whose area is the number of blocks."""
    most = max(move["blocks"] for move in moves)
    for reason in dict.fromkeys(move["reason"] for move in moves):
        passes, givers, takers, blocks = np.transpose(
            [
                (m["pass"], places[m["from"] or m["to"]], places[m["to"]], m["blocks"])
                for m in moves
                if m["reason"] == reason
            ]
        )
        look = {"color": REASONS.get(reason, MUTED), "rasterized": len(moves) > 500}
        axes.vlines(passes, givers, takers, linewidth=1, alpha=0.6, **look)
        axes.scatter(passes, takers, 10 + 60 * blocks / most, label=reason, lw=0, **look)
    axes.set(xlabel="pass (the dot is at the worker that took the blocks)")
    axes.tick_params(axis="y", length=0)
    whole_numbers(axes.xaxis)


@plot
def components(result: Result) -> Plot:
    """The share of the variance that each principal component explains, and the running total.

    Parameters
    ----------
    result : fitted estimator or xarray.Dataset
        The result of a fit with `pca`.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from shoalkit import KMeans, plots
    >>> model = KMeans(3, pca=2, random_state=0).fit(load_iris().data)
    >>> plots.components(model).savefig("components.png")
    """
    shares = result["explained_variance_ratio"]
    figure, [axes] = canvas(2.5)
    numbers = np.arange(1, len(shares) + 1)
    axes.bar(numbers, shares, color=BLUE, label="each", rasterized=len(shares) > 200)
    axes.plot(numbers, shares.cumsum(), ".-", color=INK, linewidth=1, label="together")
    axes.set(xlabel="principal component", ylabel="share of the variance", ylim=(0, None))
    axes.set_xlim(0.3, len(shares) + 0.7)
    whole_numbers(axes.xaxis)
    axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
    axes.grid(axis="y")
    figure.legend(loc="outside right upper")
    return figure
