"""The bee and fish swarm (IABC) that seeds k-means.

Its criterion is between- over within-cluster scatter. At a fixed k that ranks members as the sum
of squares does, so costs are compared directly, and the criterion sets the onlookers' odds.
"""

from dataclasses import dataclass
from functools import partial
from math import ceil, sqrt

import numpy as np
from scipy.special import rel_entr

from shoalkit.clustering.base.checkpoint import Checkpoint
from shoalkit.clustering.base.coreset import Sample
from shoalkit.clustering.base.partition import Partition
from shoalkit.clustering.base.population import (
    Generation,
    Population,
    evolve,
    matched,
    population_size,
)
from shoalkit.clustering.kmeans.moves import Forager, Swarm, refined
from shoalkit.runtime.tasks import Tasks

MIN_RELATIVE_ENTROPY = 1e-9  # closer members differ by rounding alone, and count as copies
# At an effort of 1: the members, and their generations. Tuned on benchmarks/search.py.
SIZE, GENERATIONS = 3, 2
# Many small clusters scale the effort by min((k - FEW_CENTERS) / 2, FEW_ROWS_PER_CLUSTER * k / n),
# up to MAX_EXTRA. That factor times a step's multiply-adds stays within MAX_EXTRA_WORK.
FEW_CENTERS, FEW_ROWS_PER_CLUSTER, MAX_EXTRA, MAX_EXTRA_WORK = 6, 250, 6, 20_000_000

Found = tuple[np.ndarray, float]


@dataclass
class _Turn:
    member: int
    onlooker: bool
    exhausted: bool


def swarm_search(
    tasks: Tasks,
    k: int,
    settings: Swarm,
    effort: float,
    seed: int,
    checkpoint: Checkpoint,
    known: np.ndarray | None = None,
) -> Population:
    """Search the sample that `tasks` shares. `known` centres join the first members."""
    extra = _extra_effort(tasks.shared, k)
    crowd = extra ** (0.3 / sqrt(max(effort, 1)))  # adds fewer members at a high effort
    size = settings.size or population_size(SIZE, effort * crowd)
    generations = settings.generations
    if generations is None:
        generations = ceil(GENERATIONS * effort**0.4 * extra**0.8)
    scatter = Partition(tasks.shared, tasks.shared.mean[None]).cost
    max_idle = max(1, ceil(sqrt(generations) - 1)) if settings.lloyd_steps else generations

    def start(generation: Generation) -> Population:
        given = [known, *[None] * (size - 1)]
        pairs = generation.map("swarm-start", partial(_start, settings, k), given)
        return Population.best_of([found for pair in pairs for found in pair], size)

    def settled(population: Population) -> bool:
        idle, turns = population.idle_generations(), (len(population.history) - 1) * size
        if population.agreement() == 1 and turns >= k * effort:  # about a turn for each centre
            return True
        agreed = population.agreement() >= 0.75
        return (
            k == 1 or population.history[-1] == 0 or idle >= (max_idle if agreed else 4 * max_idle)
        )

    advance = partial(_advance, settings, scatter)
    return evolve("Swarm search", tasks, seed, checkpoint, generations, start, advance, settled)


def _extra_effort(sample: Sample, k: int) -> float:
    """Many small clusters have many local optima, and a search for them is cheap."""
    needed = min((k - FEW_CENTERS) / 2, FEW_ROWS_PER_CLUSTER * k / len(sample))
    return max(1, min(needed, MAX_EXTRA, MAX_EXTRA_WORK / sample.step_work(k)))


def _draw(settings: Swarm, k: int, sample: Sample, rng: np.random.Generator) -> np.ndarray:
    if settings.plus_plus:
        return sample.plus_plus(k, rng)
    return rng.uniform(*sample.bounds, (k, sample.rows.shape[1]))


def _start(
    settings: Swarm, k: int, sample: Sample, rng: np.random.Generator, known: np.ndarray | None
) -> list[Found]:
    """A first member and its opposite."""
    centers = _draw(settings, k, sample, rng) if known is None else known
    member = refined(sample, settings, centers, np.inf)
    opposite = Partition(sample, np.add(*sample.bounds) - centers)
    return [(member.centers, member.cost), (opposite.centers, opposite.cost)]


def _advance(settings: Swarm, scatter: float, generation: Generation, swarm: Population) -> None:
    size = len(swarm.costs)
    turns = [_Turn(i, False, swarm.failures[i] >= settings.limit) for i in range(size)]
    if "onlooker" in settings.moves and swarm.agreement() < 1:  # some members differ
        criterion = np.maximum(scatter - swarm.costs, 0) / swarm.costs
        odds = criterion - settings.pressure * criterion.min() + 1e-12 * (1 + criterion.max())
        chosen = generation.stream().choice(size, size // 2, p=odds / odds.sum())
        turns += [_Turn(i, True, False) for i in chosen]
    k = swarm.centers.shape[1]
    depth = max(1, min(k // 2, int((4 + k / 5) / sqrt(generation.number))))
    forage = partial(_forage, settings, swarm.centers, swarm.costs, depth)
    found = generation.map("swarm-forage", forage, turns)
    for turn, (centers, cost) in zip(turns, found, strict=True):
        i = turn.member
        if cost < swarm.costs[i] or not turn.onlooker:
            swarm.failures[i] = swarm.failures[i] + 1 if cost == swarm.costs[i] else 0
            swarm.centers[i], swarm.costs[i] = centers, cost


def _forage(
    settings: Swarm,
    members: np.ndarray,
    costs: np.ndarray,
    depth: int,
    sample: Sample,
    rng: np.random.Generator,
    turn: _Turn,
) -> Found:
    me, moves = turn.member, settings.moves
    others = np.flatnonzero(np.arange(len(costs)) != me)
    ahead = (costs[others] < costs[me]) | ((costs[others] == costs[me]) & (others < me))
    apart = np.array([relative_entropy(members[me], members[i], sample) for i in others])
    spent = (turn.exhausted and ahead.any()) or (apart[ahead] < MIN_RELATIVE_ENTROPY).any()
    if "scout" in moves and spent and not turn.onlooker:
        here = refined(sample, settings, _draw(settings, members.shape[1], sample, rng), np.inf)
        moves = tuple({"prey"} & set(moves))  # the other moves would lead a scout straight back
    else:
        here = Partition(sample, members[me])
    fish = Forager(settings, rng, here)

    if turn.onlooker or "employed" in moves:
        fish.bee(members[rng.choice(others)])
    visible = others[(apart <= settings.visual * apart.max()) & (apart >= MIN_RELATIVE_ENTROPY)]
    joined = False
    if 0 < len(visible) <= settings.crowding * len(costs) and not turn.onlooker:
        leader = visible[costs[visible].argmin()]
        if "follow" in moves and costs[leader] < fish.here.cost:
            joined = fish.follow(members[leader])
        elif "swarm" in moves:
            joined = fish.swarm(members[visible])
    if "prey" in moves and (settings.relocate or not (joined or turn.onlooker)):
        fish.prey(depth, may_wander=bool(ahead.any()))
    return fish.here.centers, fish.here.cost


def relative_entropy(centers: np.ndarray, other: np.ndarray, sample: Sample) -> float:
    """The symmetrised distance between two members, as shares of the data's range."""
    low, high = sample.bounds
    pair = (np.array([centers, matched(centers, other)]) - low) / np.where(
        high > low, high - low, 1
    )
    pair = pair.clip(0, 1) + 0.01
    pair /= pair.sum(axis=(1, 2), keepdims=True)
    return float(rel_entr(pair, pair[::-1]).sum())
