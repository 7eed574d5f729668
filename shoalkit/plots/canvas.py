"""What the plots share: the figure, its style, the clusters' colours, and safe labels."""

import io
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from typing import Any, Concatenate

import matplotlib as mpl
import numpy as np
from matplotlib.colors import hsv_to_rgb, to_rgba_array
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, MaxNLocator

from shoalkit.results.result import Result
from shoalkit.words import printable, shortened

# The sizes and limits here and in the plots' modules were chosen by eye, for a page 1,000 px wide.
WIDTH = 10  # inches
LINE = 0.23  # inches for a labelled row
NAME_WIDTH = 44
MOST_KEYS = 20  # in a legend
MOST_VALUES = 14  # columns of a heat map that still have room for numbers
INK, MUTED, FAINT, BLUE, RED = "#1f2933", "#616e7c", "#e4e7eb", "#2f6fb2", "#d1495b"
PALETTE = (
    *(BLUE, "#f08a24", "#2a9d76", RED, "#8667c4", "#e0b928", "#4cb8dc", "#e583bd", "#8c5e45"),
    *("#8fb83a", "#1d3d6b", "#f5b88f", "#14604f", "#8e2440", "#bfb0e6", "#8a7a1c", "#9fd9c8"),
    *("#b23aa8", "#55606c", "#a9c6ee"),
)
STYLE: Any = {
    "font.size": 9.5,
    "text.usetex": False,
    "text.parse_math": True,  # which is what turns an escaped dollar back into a plain one
    "text.color": INK,
    "figure.facecolor": "white",
    "axes.facecolor": "white",
    "axes.edgecolor": "#b8c0c9",
    "axes.labelcolor": MUTED,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.grid": False,
    "grid.color": FAINT,
    "legend.frameon": False,
    "legend.fontsize": 9,
}


class Plot(Figure):
    """A figure that a notebook shows without pyplot."""

    def _repr_svg_(self) -> str:
        """Text stays text, so that the browser finds a font for any script."""
        out = io.StringIO()
        style: Any = {"svg.fonttype": "none", "svg.hashsalt": "shoalkit"}
        with mpl.rc_context(style), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
            unsigned = dict.fromkeys(("Creator", "Date", "Format", "Type"))
            self.savefig(out, format="svg", dpi=144, metadata=unsigned)
        return out.getvalue()[out.getvalue().index("<svg") :]


def plot[**P](draw: Callable[Concatenate[Result, P], Plot]) -> Callable[Concatenate[Any, P], Plot]:
    """Let a function take any form of result, and draw in our style without changing the user's."""

    @wraps(draw, assigned=("__module__", "__name__", "__qualname__", "__doc__"))
    def styled(result: Any, /, *args: P.args, **options: P.kwargs) -> Plot:
        with mpl.rc_context(STYLE):
            return draw(result if isinstance(result, Result) else Result(result), *args, **options)

    return styled


def canvas(height: float, count: int = 1, columns: int = 0, **options: Any) -> tuple[Plot, Any]:
    """A figure with a list of `count` axes, in rows that are each `height` inches high."""
    columns = min(columns or count, count)
    rows = -(-count // columns)
    figure = Plot((WIDTH, height * rows), layout="constrained")
    panels = figure.subplots(rows, columns, squeeze=False, **options).ravel()
    for spare, above in zip(panels[count:], panels[count - columns :], strict=False):
        spare.remove()
        above.tick_params(labelbottom=True)
    for axes in panels[:count]:
        axes.tick_params(labelsize=9, labelcolor=MUTED, color=STYLE["axes.edgecolor"])
    return figure, list(panels[:count])


def colors(k: int) -> np.ndarray:
    """RGBA for each cluster, and last a grey, which the label -1 picks."""
    more = np.arange(max(k - len(PALETTE), 0))
    # Hue, saturation and value each step by an irrational number (the golden ratio, the roots of
    # 2 and 3), so colours never repeat and consecutive clusters look different.
    hsv = [more * 0.618034 % 1, 0.35 + more * 0.414214 % 0.35, 0.88 - more * 0.732051 % 0.36]
    return to_rgba_array([*PALETTE[:k], *hsv_to_rgb(np.transpose(hsv)), FAINT])


def labels(names: Iterable[object], width: int = NAME_WIDTH) -> list[str]:
    """Users' names, cut in the middle to fit, still different, and never taken for formulas."""
    cut = [shortened(printable(name), width) for name in names]
    uses = Counter(cut)
    cut = [name + f" [{i + 1}]" * (uses[name] > 1) for i, name in enumerate(cut)]
    return [name.replace("$", r"\$") for name in cut]


def whole_numbers(axis: Any) -> None:
    axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.0f}"))


def name_ticks(axis: Any, names: Sequence[object], most: int) -> None:
    """Label the positions 0, 1, 2 and so on, or as many of them as fit."""
    step = -(-len(names) // most)
    axis.set_ticks(range(0, len(names), step), labels(names[::step]))
    axis.set_tick_params(length=3 * (step > 1))


def time_axis(axes: Any, times: np.ndarray, ticks: int) -> None:
    axes.margins(x=0)
    if times.dtype.kind == "M":
        locator = AutoDateLocator(minticks=2, maxticks=ticks)
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator, show_offset=False))


def bars(axes: Any, names: Sequence[object], values: np.ndarray, style: str) -> None:
    """Horizontal bars from the top down, which leaves room for long names."""
    drawn = axes.barh(range(len(values)), values, 0.7, color=BLUE)
    if len(values) <= 2 * MOST_KEYS:
        axes.bar_label(drawn, fmt=style, padding=3, fontsize=9)
    name_ticks(axes.yaxis, names, 2 * MOST_KEYS)
    axes.set(ylim=(len(values) - 0.4, -0.6), xlim=(0, 1.12 * values.max() or 1))


def legend(
    figure: Plot, result: Result, missing: bool = False, below: bool = False, shown: Any = None
) -> None:
    most = result.k > MOST_KEYS and shown is None
    shown = [*(result.largest(MOST_KEYS) if shown is None else shown), *[-1] * missing]
    height, columns = figure.get_figheight(), 1 + len(shown) // 11
    if below:
        figure.set_figheight(height + 0.55 + 0.2 * columns)
    else:
        figure.set_figheight(max(height, 0.5 + 0.2 * min(len(shown), 11)))
    figure.legend(
        [Patch(color=c) for c in colors(result.k)[shown]],
        [str(j) if j >= 0 else "none" for j in shown],
        title=f"largest {result.cluster}s" if most else result.cluster,
        loc="outside lower center" if below else "outside right upper",
        ncols=11 if below else columns,
        handlelength=1,
    )


def heat_map(
    result: Result,
    shown: np.ndarray,
    names: Sequence[str],
    shades: np.ndarray,
    text: Callable[[int, int], str],
    scale: str,
    **colouring: Any,
) -> Plot:
    """Clusters across and names down. `shades` is names by clusters, as are `text`'s arguments."""
    figure, [axes] = canvas(max(0.8 + 1.1 * LINE * len(names), 2))
    gaps = {"edgecolors": "white", "linewidth": 1} if len(shown) <= 2 * MOST_KEYS else {}
    places = np.arange(len(shown) + 1) - 0.5, np.arange(len(names) + 1) - 0.5
    mesh = axes.pcolormesh(*places, shades, rasterized=not gaps, **gaps, **colouring)
    if len(shown) <= MOST_VALUES:
        for (i, j), shade in np.ndenumerate(shades):
            ink = "white" if np.dot(mesh.to_rgba(shade)[:3], [0.3, 0.6, 0.1]) < 0.5 else INK
            look = {"color": ink, "fontsize": 8.5 if len(shown) < 10 else 7, "in_layout": False}
            axes.text(j, i, text(i, j), ha="center", va="center", **look)
    name_ticks(axes.xaxis, shown.tolist(), 20)
    name_ticks(axes.yaxis, names, len(names))
    axes.tick_params(axis="y", labelcolor=INK)
    axes.xaxis.tick_top()
    axes.xaxis.set_label_position("top")
    axes.set(xlabel=result.of_all(shown), frame_on=False)
    axes.invert_yaxis()
    length = min(room := figure.get_figheight() - 0.6, 2.4)
    place: Any = {"shrink": length / room, "anchor": (0, 1), "pad": 0.015}
    bar: Any = figure.colorbar(mesh, label=scale, aspect=8 * length, fraction=0.03, **place)
    bar.outline.set_visible(False)
    bar.ax.tick_params(labelsize=9, labelcolor=MUTED, length=0)
    return figure
