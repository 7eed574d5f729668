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
LEAST_EFFORT = 0.1  # below this, one generation would be several times the work allowed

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
    def best_of(cls, found: Sequence[tuple[np.ndarray, float]], size: int) -> "Population":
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


def matched(centers: np.ndarray, other: np.ndarray) -> np.ndarray:
    """`other`, reordered so that each centre lies as near as can be to its twin in `centers`."""
    return other[linear_sum_assignment(cdist(centers, other))[1]]
