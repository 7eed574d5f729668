"""What the swarm and the harmony search share: a population that tasks improve in generations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from shoalkit.clustering.base.checkpoint import Checkpoint
from shoalkit.clustering.base.streams import stream
from shoalkit.progress import stage
from shoalkit.runtime.tasks import Tasks

SAME_COST = 1e-6  # relative; closer costs count as the same solution
# Tuned on benchmarks/search.py and benchmarks/default_fit.py.
MAX_FULL_SEARCH_WORK = 6_000_000  # multiply-adds in one step, at an effort of 1
LEAST_EFFORT = 0.25  # below this, the first members alone would cost more than is allowed

# A member's task: (the shared sample, its own random stream, an item) to any result.
Member = Callable[[Any, np.random.Generator, Any], Any]


@dataclass
class Population:
    """Sets of centres (members, k, d), their costs, and how often each has failed to improve."""

    centers: np.ndarray
    costs: np.ndarray
    failures: np.ndarray
    history: np.ndarray  # the lowest cost after each generation, the start included

    @classmethod
    def best_of(cls, found: Sequence[tuple[np.ndarray, float]], size: int) -> Population:
        centers, costs = map(np.array, zip(*found, strict=True))
        keep = np.argsort(costs, kind="stable")[:size]
        return cls(centers[keep], costs[keep], np.zeros(len(keep), int), costs[keep[:1]])

    def finalists(self, count: int) -> list[np.ndarray]:
        """The best members that differ in cost, best first."""
        order = np.argsort(self.costs, kind="stable")
        differs = np.diff(self.costs[order], prepend=-np.inf) > SAME_COST * self.costs.min()
        return list(self.centers[order[differs][:count]])

    def agreement(self) -> float:
        """The share of members that have reached the lowest cost."""
        return float(np.mean(self.costs <= self.costs.min() * (1 + SAME_COST)))

    def idle_generations(self) -> int:
        return int(np.count_nonzero(self.history <= self.history[-1] * (1 + SAME_COST))) - 1


@dataclass
class Generation:
    """Runs members' tasks, each with a random stream that depends only on its place."""

    tasks: Tasks
    seed: int
    number: int

    def map(self, name: str, member: Member, items: Sequence[Any]) -> list[Any]:
        seeded = partial(_seeded, member, self.seed, name, self.number)
        return self.tasks.map(name, seeded, list(enumerate(items)))

    def stream(self) -> np.random.Generator:
        return stream(self.seed, "generation", self.number)


def _seeded(member: Member, seed: int, name: str, number: int, shared: Any, item: Any) -> Any:
    return member(shared, stream(seed, name, number, item[0]), item[1])


def evolve(
    name: str,
    tasks: Tasks,
    seed: int,
    checkpoint: Checkpoint,
    generations: int,
    start: Callable[[Generation], Population],
    advance: Callable[[Generation, Population], None],
    settled: Callable[[Population], bool],
) -> Population:
    """Start a population, or resume it, and advance it in place until it has settled."""
    with stage(name, generations) as report:
        saved = checkpoint.get("search")
        population = Population(**saved) if saved else start(Generation(tasks, seed, 0))
        while (number := len(population.history)) <= generations and not settled(population):
            checkpoint.put("search", **vars(population))
            advance(Generation(tasks, seed, number), population)
            population.history = np.append(population.history, population.costs.min())
            report(number, f"generation {number}")
    return population


def search_effort(effort: float, work: int) -> float:
    """The effort that a search gets if one step on its sample takes `work` multiply-adds.

    It is `effort`, or less if that would cost too much, or 0 for no search at all.
    """
    allowed = effort * min(1, effort * MAX_FULL_SEARCH_WORK / work)
    return allowed if allowed >= LEAST_EFFORT else 0.0


def population_size(at_one: int, effort: float) -> int:
    """`at_one` members at an effort of 1, and enough for 32 workers from about 20."""
    return max(2, round(at_one * effort**0.8))


def matched(centers: np.ndarray, other: np.ndarray) -> np.ndarray:
    """`other`, reordered so that each centre lies as near as can be to its twin in `centers`."""
    return other[linear_sum_assignment(cdist(centers, other))[1]]
