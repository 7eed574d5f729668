"""One fit in progress, and the stages of it that a checkpoint keeps.

A method's state is a dataclass of arrays and plain values. The method alone knows what they mean.
"""

import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from shoalkit.clustering.base.checkpoint import Checkpoint
from shoalkit.clustering.base.first_pass import Statistics
from shoalkit.progress import stage
from shoalkit.runtime.balance.stealing import passes_left
from shoalkit.runtime.base import Runtime

LONG_SECONDS = 600

PASSES = "passes", "Passes over all rows"  # a stage's name in a checkpoint, and as it is shown


@dataclass
class Fit:
    runtime: Runtime
    stats: Statistics
    seed: int
    checkpoint: Checkpoint
    n_jobs: int | None

    def expect_seconds(self, seconds: float) -> None:
        """Tell the user if the stage that is about to start will be long."""
        if seconds > LONG_SECONDS:
            minutes = float(f"{seconds / 60:.2g}")
            advice = "fewer clusters, a lower effort or more workers would shorten it"
            warnings.warn(
                f"this fit will take about {minutes:,.0f} minutes or more; {advice}", stacklevel=6
            )

    def once[State](self, name: str, kind: type[State], compute: Callable[[], State]) -> State:
        """The state that `compute` gives, or that it gave in the run being resumed."""
        if saved := self.checkpoint.get(name):
            return kind(**saved)
        self.checkpoint.put(name, **vars(state := compute()))
        self.checkpoint.flush()
        return state

    def iterate[State](
        self,
        step: Callable[[State], tuple[State, float]],
        state: State,
        tol: float,
        max_iter: int,
        names: tuple[str, str] = PASSES,
    ) -> tuple[State, np.ndarray]:
        """Repeat a pass until the change that it reports is at most `tol`.

        Gives the last state, and each pass's change.
        """
        changes: list[float] = []
        if saved := self.checkpoint.get(names[0]):
            changes, state = saved.pop("changes"), type(state)(**saved)
        with stage(names[1]) as report:
            while len(changes) < max_iter and not (changes and changes[-1] <= tol):
                self.runtime.expect(passes_left(changes, tol, max_iter))
                started = time.monotonic()
                state, change = step(state)
                changes = [*changes, change]
                self.checkpoint.put(names[0], changes=changes, **vars(state))
                if len(changes) == 3:  # enough to extrapolate, and the blocks are loaded by now
                    left = passes_left(changes, tol, max_iter) if change > tol else 0
                    self.expect_seconds((time.monotonic() - started) * left)
                report(len(changes), f"pass {len(changes)}, change {change:.1e}")
        return state, np.array(changes)
