"""The harmony search (HSFC) that seeds fuzzy c-means. A harmony is a set of centres."""

from dataclasses import dataclass, replace
from functools import partial
from math import ceil, sqrt
from typing import Self

import numpy as np

from shoalkit.clustering.base.checkpoint import Checkpoint
from shoalkit.clustering.base.coreset import Sample
from shoalkit.clustering.base.partition import Partition
from shoalkit.clustering.base.population import (
    Generation,
    Population,
    evolve,
    matched,
    population_size,
    search_effort,
)
from shoalkit.clustering.base.settings import check_choice, check_number
from shoalkit.clustering.fuzzy.passes import nearest_others, settle, xie_beni
from shoalkit.clustering.kmeans.moves import Forager, Swarm
from shoalkit.runtime.tasks import Tasks

# Tuned on benchmarks/fuzzy.py.
SIZE, ROUNDS = 4, 6  # at an effort of 1: harmonies in the memory, and rounds of as many new ones
MAX_ALIKE_SPAN = 0.01  # the memory is alike when its fitness spans no more than this share
MIN_STEP_GAIN = 1e-6  # the share of the objective that a fuzzy step must save to earn another
SAME_OPTIMUM = 2e-5  # objectives within this share of each other count as one optimum
LLOYD_STEPS = 4  # cheap steps that bring a redrawn centre near its place
MAX_REDRAWN = 2  # centres in one new harmony
UTILITY_NOISE = 0.7  # sigma of a lognormal factor on utilities, so that harmonies differ

Found = tuple[np.ndarray, float]


@dataclass(frozen=True)
class Harmony:
    """Settings of the harmony search, for `FuzzyCMeans(init=Harmony(...))`.

    `Harmony.published()` gives the form of the paper [1]_.

    Parameters
    ----------
    size, rounds, batch : int, default=None
        Harmonies in the memory, the most rounds, and new harmonies in each round, which run at
        the same time. None derives them from `effort`.
    hmcr : float, default=0.9
        The chance that a value comes from the memory, rather than being drawn afresh.
    par, bw : float, default=0.25 and 0.2
        The chance that a remembered value is shifted, and the largest shift: in the column's
        standard deviations or, with `guided`, as a share of the way to the next centre.
    boost : float, default=2.0
        What `par` and `bw` are multiplied by in a round that finds the memory alike.
    steps : int, default=200
        The most fuzzy steps that a new harmony gets.
    delta : float, default=0.0
        Stop when the best fitness improves by less than this.
    fitness : {"objective", "xie_beni"}, default="objective"
        "xie_beni" also chooses k for `n_clusters="auto"`.
    guided : bool, default=True
        Start from k-means++, pair centres before mixing them, and redraw whole centres where
        the error is high. Otherwise every value is drawn alone, evenly in its column's range.

    References
    ----------
    .. [1] Wang, Luo, Gerndt and Petkov, Computer Engineering and Applications 49(19), 2013.

    Examples
    --------
    >>> from shoalkit import FuzzyCMeans, Harmony
    >>> model = FuzzyCMeans(2, init=Harmony.published(), random_state=0)
    >>> model.fit([[0], [1], [9], [10]]).sizes_.tolist()
    [2, 2]
    """

    size: int | None = None
    rounds: int | None = None
    batch: int | None = None
    hmcr: float = 0.9
    par: float = 0.25
    bw: float = 0.2
    boost: float = 2.0
    steps: int = 200
    delta: float = 0.0
    fitness: str = "objective"
    guided: bool = True

    @classmethod
    def published(cls) -> Self:
        """The paper's form and constants: one harmony a round, with one fuzzy step."""
        return cls(20, 100, 1, steps=1, delta=0.01, fitness="xie_beni", guided=False)

    def __post_init__(self) -> None:
        for name, low in {"size": 1, "rounds": 0, "batch": 1, "steps": 0}.items():
            if getattr(self, name) is not None or name == "steps":
                check_number(name, getattr(self, name), low, whole=True)
        for name, high in {"hmcr": 1, "par": 1, "bw": np.inf, "delta": np.inf}.items():
            check_number(name, getattr(self, name), 0, high=high)
        check_number("boost", self.boost, 1)
        check_choice("fitness", self.fitness, ["objective", "xie_beni"])

    def for_memory(self, costs: np.ndarray) -> Self:
        """The settings of the next round."""
        if costs.max() > costs.min() * (1 + MAX_ALIKE_SPAN):
            return self
        return replace(self, par=min(1, self.par * self.boost), bw=self.bw * self.boost)


def harmony_search(
    tasks: Tasks,
    k: int,
    m: float,
    settings: Harmony,
    effort: float,
    seed: int,
    checkpoint: Checkpoint,
    known: np.ndarray | None = None,
) -> Population:
    """Search the sample that `tasks` shares. `known` centres join the first memory."""
    size = settings.size or population_size(SIZE, effort)
    batch = settings.batch or size
    rounds = (
        ceil(ROUNDS * effort**0.3 * size / batch) if settings.rounds is None else settings.rounds
    )
    max_idle = ceil(sqrt(rounds) / 3) if settings.rounds is None else np.inf

    def start(generation: Generation) -> Population:
        given = [known, *[None] * (size - 1)]
        if settings.guided and size > 1:
            # k-means gives outliers their own centres, which is a poor start at a high m.
            given[-1] = tasks.shared.random_rows(k, generation.stream())
        first = generation.map("harmony-start", partial(_first, settings, k, m), given)
        return Population.best_of(first, size)

    def advance(generation: Generation, memory: Population) -> None:
        now = settings.for_memory(memory.costs)
        play = partial(_improvise, now, m, memory.centers, memory.costs)
        for centers, cost in generation.map("harmony-improvise", play, range(batch)):
            if cost < memory.costs[worst := memory.costs.argmax()]:
                memory.centers[worst], memory.costs[worst] = centers, cost

    def settled(memory: Population) -> bool:
        best = memory.history[-1]
        if k == 1 or best == 0 or best < memory.history[-2:][0] < best + settings.delta:
            return True
        near = best * (1 + SAME_OPTIMUM)
        idle, agreed = np.count_nonzero(memory.history <= near) - 1, np.mean(memory.costs <= near)
        return bool(idle >= (max_idle if agreed >= 0.75 else 3 * max_idle))

    return evolve("Harmony search", tasks, seed, checkpoint, rounds, start, advance, settled)


def hard_start(sample: Sample, k: int, rng: np.random.Generator) -> np.ndarray:
    """Good k-means centres, which cost far less than fuzzy steps do."""
    tries = 1 + int(k // 16 * search_effort(1, sample.step_work(k)))
    forager = Forager(Swarm(n_try=tries), rng, Partition(sample, sample.plus_plus(k, rng), 8))
    if k > 3:
        forager.prey(depth=2 + k // 10, may_wander=False)
    return forager.here.centers


def _first(
    settings: Harmony,
    k: int,
    m: float,
    sample: Sample,
    rng: np.random.Generator,
    centers: np.ndarray | None,
) -> Found:
    if centers is None and settings.guided:
        centers = hard_start(sample, k, rng)
    elif centers is None:
        centers = rng.uniform(*sample.bounds, (k, sample.rows.shape[1]))
    return _evaluated(settings, m, sample, centers, np.inf)


def _improvise(
    settings: Harmony,
    m: float,
    memory: np.ndarray,
    costs: np.ndarray,
    sample: Sample,
    rng: np.random.Generator,
    _: int,
) -> Found:
    improvise = by_centers if settings.guided else by_values
    return _evaluated(settings, m, sample, improvise(settings, memory, sample, rng), costs.max())


def _evaluated(
    settings: Harmony, m: float, sample: Sample, centers: np.ndarray, rival: float
) -> Found:
    if settings.fitness == "objective":
        return settle(sample, m, centers, settings.steps, MIN_STEP_GAIN, rival)
    centers = settle(sample, m, centers, settings.steps, MIN_STEP_GAIN)[0]
    return centers, min(xie_beni(sample, m, centers), 1e300)


def by_values(
    settings: Harmony, memory: np.ndarray, sample: Sample, rng: np.random.Generator
) -> np.ndarray:
    """A new harmony as published: each value on its own."""
    shape = memory.shape[1:]
    centers = np.take_along_axis(memory, rng.integers(len(memory), size=(1, *shape)), 0)[0]
    spread = np.sqrt(np.average((sample.rows - sample.mean) ** 2, 0, sample.weights))
    centers += _pitch(settings, shape, rng) * spread
    return np.where(rng.random(shape) < settings.hmcr, centers, rng.uniform(*sample.bounds, shape))


def by_centers(
    settings: Harmony, memory: np.ndarray, sample: Sample, rng: np.random.Generator
) -> np.ndarray:
    """A new harmony from two remembered ones, each of which gives the centres of one region."""
    centers, other = memory[rng.integers(len(memory), size=2)]
    k, other = len(centers), matched(centers, other)
    apart = np.square(centers - centers[rng.integers(k)]).sum(axis=1)
    region = np.argsort(apart)[: rng.integers(k)]
    centers[region] = other[region]
    centers += _pitch(settings, centers.shape, rng) * nearest_others(centers)[0][:, None]

    # A centre is redrawn with the paper's chance that any of its values is, 1 - hmcr**d.
    # Redrawing more than a few at once would lose what the memory has found.
    forgotten = rng.binomial(k, 1 - settings.hmcr ** centers.shape[1])
    if count := min(forgotten, int(rng.integers(MAX_REDRAWN)) + 1, k - 1):
        hard = Partition(sample, centers)
        kept = centers[np.argsort(hard.utility() * rng.lognormal(0, UTILITY_NOISE, k))[count:]]
        fresh = sample.plus_plus(count, rng, hard.squared, trials=int(rng.integers(1, 4)))
        centers = Partition(sample, np.concatenate([kept, fresh]), LLOYD_STEPS).centers
    return centers


def _pitch(settings: Harmony, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    return (rng.random(shape) < settings.par) * rng.uniform(-settings.bw, settings.bw, shape)
