"""What one member of the swarm can do in its turn: the bee's move, and the fish's three."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from shoalkit.clustering.base.coreset import Sample
from shoalkit.clustering.base.partition import Partition
from shoalkit.clustering.base.population import SAME_COST, matched
from shoalkit.clustering.base.settings import check_choice, check_number

MOVES = ("employed", "onlooker", "scout", "prey", "swarm", "follow")

# Tuned on the public sets of benchmarks/search.py.
MAX_ROUNDS = 12  # of Lloyd steps that one candidate gets
MIN_ROUND_GAIN = 1e-5  # the share of the cost that a round must save to earn another
# Hartigan's moves are assumed to save at most this share of the cost, divided by n / k.
MAX_HARTIGAN_GAIN = 0.06
MIN_HARTIGAN_GAIN = 1e-4  # where they could save less, they are left out
MAX_HARTIGAN_SWEEPS = 5
UTILITY_NOISE = 0.15  # sigma of a lognormal factor on utilities, so that tries differ
KEEP_NEW_CHANCE = 0.2  # that a relocation keeps a new centre whatever its utility


@dataclass(frozen=True)
class Swarm:
    """Settings of the bee and fish swarm, for `KMeans(init=Swarm(...))`.

    `Swarm.published()` gives the form of the paper [1]_.

    Parameters
    ----------
    size, generations : int, default=None
        Members, and the most generations. None derives them from `effort`.
    limit : int, default=6
        Turns without improvement after which a scout replaces a member.
    n_try : int, default=3
        Tries in one prey move.
    visual : float, default=0.9
        How far a fish sees: a share of its distance to the farthest member and, for prey without
        `relocate`, of each column's range.
    crowding : float, default=0.75
        A fish does not join its neighbours if they are more than this share of the swarm.
    step : float, default=1.0
        The share of the way that a fish goes towards a better place.
    pressure : float, default=1.0
        From 0, where onlookers choose in proportion to the criterion, to 1, where they choose in
        proportion to its excess over the worst member's.
    plus_plus : bool, default=True
        Start from k-means++, rather than from points drawn evenly in the data's range.
    match : bool, default=True
        Pair two members' centres before mixing them, and mix only in one region.
    relocate : bool, default=True
        Prey moves the least useful centres to regions of high error, rather than all a little.
    lloyd_steps : int, default=8
        Lloyd steps in each round of refinement after a move; 0 for none.
    moves : tuple of str, default=all
        From "employed", "onlooker", "scout", "prey", "swarm" and "follow".

    References
    ----------
    .. [1] Tao and Mao, Science Technology and Engineering 21(21), 2021.

    Examples
    --------
    >>> from shoalkit import KMeans, Swarm
    >>> model = KMeans(2, init=Swarm.published(), random_state=0).fit([[0], [1], [9], [10]])
    >>> model.inertia_
    1.0
    """

    size: int | None = None
    generations: int | None = None
    limit: int = 6
    n_try: int = 3
    visual: float = 0.9
    crowding: float = 0.75
    step: float = 1.0
    pressure: float = 1.0
    plus_plus: bool = True
    match: bool = True
    relocate: bool = True
    lloyd_steps: int = 8
    moves: tuple[str, ...] = MOVES

    @classmethod
    def published(cls, size: int = 20, generations: int = 30) -> Self:
        """The paper's form: moves of coordinates alone, with Lloyd's algorithm only afterwards."""
        return cls(
            size=size,
            generations=generations,
            n_try=5,
            visual=0.5,
            step=0.5,
            pressure=0.0,
            plus_plus=False,
            match=False,
            relocate=False,
            lloyd_steps=0,
        )

    def __post_init__(self) -> None:
        wholes = {"size": 2, "generations": 0, "limit": 1, "n_try": 1, "lloyd_steps": 0}
        for name, low in wholes.items():
            if getattr(self, name) is not None or name not in ("size", "generations"):
                check_number(name, getattr(self, name), low, whole=True)
        for name in ("visual", "crowding", "step", "pressure"):
            check_number(name, getattr(self, name), 0, high=1)
        for move in self.moves:
            check_choice("each of moves", move, MOVES)


def refined(sample: Sample, settings: Swarm, centers: np.ndarray, rival: float) -> Partition:
    """Centres after Lloyd steps, for as long as they could still cost less than `rival`."""
    steps = settings.lloyd_steps
    candidate = Partition(sample, centers, min(steps, 1))
    if not steps:
        return candidate
    hartigan_share = MAX_HARTIGAN_GAIN * len(centers) / len(sample)
    for extra in range(MAX_ROUNDS):
        before = candidate.cost
        candidate.lloyd(steps + extra)
        gain = before - candidate.cost
        if candidate.cost - rival > gain + rival * hartigan_share:  # another round would not do
            return candidate
        if gain <= MIN_ROUND_GAIN * before:
            break
    if hartigan_share >= MIN_HARTIGAN_GAIN:
        candidate.hartigan(MAX_HARTIGAN_SWEEPS)
    return candidate


@dataclass
class Forager:
    """A member during its turn. Each move says whether it found a better place."""

    settings: Swarm
    rng: np.random.Generator
    here: Partition

    def bee(self, other: np.ndarray) -> bool:
        """v = x + phi (x - other), with a phi in (-1, 1) for each centre."""
        phi = self.rng.uniform(-1, 1, (len(other), 1))
        return self._try(self.here.centers - phi * self._way_to(other))

    def follow(self, leader: np.ndarray) -> bool:
        return self._try(self.here.centers + self._way_to(leader), self.settings.step)

    def swarm(self, neighbours: np.ndarray) -> bool:
        if self.settings.match:
            neighbours = np.array([matched(self.here.centers, other) for other in neighbours])
        return self.follow(neighbours.mean(axis=0))

    def prey(self, depth: int, may_wander: bool) -> bool:
        """`depth` is the most centres that one relocation takes."""
        settings, rng = self.settings, self.rng
        if settings.relocate:
            tries = min(settings.n_try, len(self.here.centers) // 2)  # k limits the distinct tries
            # `any` would stop at the first success, and all tries are wanted.
            return sum(self._try(self._relocated(depth)) for _ in range(tries)) > 0
        low, high = self.here.sample.bounds
        for _ in range(settings.n_try):
            way = rng.uniform(-1, 1, self.here.centers.shape) * (high - low) * settings.visual
            way *= rng.random() ** 2
            if self._try(self.here.centers + way, settings.step):
                return True
        if may_wander:
            self.here = self._probe(self.here.centers + way * settings.step * rng.random())
        return False

    def _relocated(self, depth: int) -> np.ndarray:
        """Add centres where the error is high, let all adapt, and drop the least useful."""
        here, rng = self.here, self.rng
        count = int(rng.integers(depth)) + 1
        new = here.sample.plus_plus(count, rng, here.squared, trials=int(rng.integers(1, 5)))
        crowd = Partition(here.sample, np.concatenate([here.centers, new]), steps=3)
        centers, utility = crowd.centers, crowd.utility()
        utility *= rng.lognormal(0, UTILITY_NOISE, len(utility))
        if rng.random() < KEEP_NEW_CHANCE:
            utility[-1] = np.inf
        keep = np.ones(len(centers), bool)
        for _ in range(count):
            j = utility.argmin()
            keep[j], utility[j] = False, np.inf
            # Each of two close centres has a low utility, but only while the other stays.
            apart = np.square(centers - centers[j]).sum(axis=1)
            apart[j] = np.inf
            utility[apart.argmin()] += here.cost
        return centers[keep]

    def _way_to(self, other: np.ndarray) -> np.ndarray:
        """The step to another member: with matching, for the centres of one region only."""
        centers = self.here.centers
        if not self.settings.match:
            return other - centers
        way = matched(centers, other) - centers
        focus = np.argmax(np.abs(way).sum(axis=1) * self.rng.random(len(way)) ** 2)
        ends = np.array([centers, centers + way])
        far = np.square(ends - ends[:, focus, None]).sum(axis=2).min(axis=0)
        way[np.argsort(far)[1 + int(len(way) * self.rng.uniform(0.1, 0.7)) :]] = 0
        return way

    def _try(self, centers: np.ndarray, step: float = 1.0) -> bool:
        if np.array_equal(centers, self.here.centers):
            return False
        there = self._probe(centers)
        if not there.cost < self.here.cost * (1 - SAME_COST):
            return False
        start = self.here.centers
        self.here = there if step == 1 else self._probe(start + step * (there.centers - start))
        return True

    def _probe(self, centers: np.ndarray) -> Partition:
        return refined(self.here.sample, self.settings, centers, self.here.cost)
