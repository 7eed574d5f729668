"""The outcome of choosing k, whichever method chose it."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass
class KChoice:
    k: int
    scores: list[dict[str, Any]]  # a row for each k tried
    at_edge: bool  # whether the range may have cut the search short
    centers: np.ndarray | None = None  # of the groups on the sample, if the method found them
    evidence: dict[str, Any] | None = None  # what decided, as docs/choosing-k.md describes
