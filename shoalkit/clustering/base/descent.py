"""Passes with momentum, for any method whose pass moves each centre to a mean of rows.

With more clusters than real groups, plain passes creep the same way for hundreds of steps. Each
pass here starts beyond the last result, along the way that it came (Nesterov's momentum), and is
thrown away if it ends higher.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from shoalkit.clustering.prepare.frame import Frame

MOMENTUM = 0.9  # the share of the last move that the next start adds; tuned on default_fit.py


@dataclass
class Moved:
    """What a pass finds: new centres, and the weight that each is the mean of.

    `terms` add up to the objective, apart from a constant. They are compared one by one, so that
    a far cluster's huge term cannot hide the change in the others.
    """

    centers: np.ndarray
    mass: np.ndarray
    terms: np.ndarray
    cost: float | None = None  # the objective itself, if the pass knows it

    @classmethod
    def to_means(cls, frame: Frame, means: np.ndarray, mass: np.ndarray) -> Moved:
        """For hard clusters, whose sum of squares is that of the rows less that of the means."""
        return cls(means, mass, -mass * squared_gaps(frame, means, frame.shift))


def squared_gaps(frame: Frame, centers: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The squared distance in the frame from each centre to its counterpart."""
    gaps = centers - others
    with np.errstate(over="ignore"):
        gaps *= frame.scale
        return np.square(gaps, out=gaps).sum(axis=1).clip(max=1e200)


@dataclass
class Descent:
    """The best `centers` so far with their `terms`, and the next pass's `start` if it differs."""

    centers: np.ndarray
    start: np.ndarray | None = None
    terms: np.ndarray | None = None
    shifts: list[float] = field(default_factory=list)  # each pass's, squared and in the frame

    @property
    def next_start(self) -> np.ndarray:
        return self.centers if self.start is None else self.start

    def after(self, frame: Frame, moved: Moved) -> tuple[Descent, float]:
        """The state after a pass from `start`, and the size of the pass's change in the objective.

        A pass that overshoots can leave the objective level, so the change is taken to be at
        least what moving from `start` to the means saves.
        """
        steps = squared_gaps(frame, moved.centers, self.next_start)
        gain = 0.0 if self.terms is None else float((self.terms - moved.terms).sum())
        change = max(abs(gain), float((moved.mass * steps).sum()))
        shifts = [*self.shifts, float(steps.sum())]
        if gain < 0 and self.start is not None:
            return replace(self, start=None, shifts=shifts), change
        return Descent(
            moved.centers, ahead(self.centers, moved.centers), moved.terms, shifts
        ), change


def ahead(before: np.ndarray, now: np.ndarray) -> np.ndarray:
    return now + MOMENTUM * (now - before)
