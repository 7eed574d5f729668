"""What is said of clustered time series."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from shoalkit.results.result import Result
from shoalkit.results.summary import Summary
from shoalkit.words import number

SPARK_WIDTH, SPARK_HEIGHT, SPARK_MARGIN = 120, 30, 2  # pixels, as in plots/report.html


@dataclass(kw_only=True)
class SeriesSummary(Summary):
    kind, method = "series", "Time series"
    item, feature, column = "series", "step", "Shape"
    iterative, omitted_plots = False, ("centers",)

    metric: str | None = None
    n_prototypes: int | None = None
    threshold: float | None = None
    compression: float | None = None
    distortion: float | None = None

    def cluster_row(self, result: Result, j: int) -> dict[str, Any]:
        center = result["centers"][j]
        peak = f"{number(float(center.max()))} at {self.moment(result, center.argmax())}"
        return {"spark": _sparkline(result["shapes"][j]), "traits": [("", "peak", peak)]}

    def moment(self, result: Result, step: int) -> str:
        return f"step {step:,}"


def _sparkline(shape: np.ndarray) -> str:
    """The points of an SVG polyline, at most one for each pixel of its width."""
    values = np.array([part.mean() for part in np.array_split(shape, min(len(shape), SPARK_WIDTH))])
    drops = (values.max() - values) / np.ptp(values) if np.ptp(values) else np.ones(len(values))
    heights = SPARK_MARGIN + (SPARK_HEIGHT - 2 * SPARK_MARGIN) * drops
    places = np.linspace(0, SPARK_WIDTH, len(values))
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(places, heights, strict=True))


SUMMARY = SeriesSummary
