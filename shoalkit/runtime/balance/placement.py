"""Place tasks on servers of different speeds so that the last one finishes soon."""

import numpy as np
from numpy.typing import ArrayLike

from shoalkit.errors import InputError

# Round figures, checked against an integer program's optimum in the tests.
TOLERANCE = 1e-3  # the search stops this close to the lower bound on the makespan
MAX_CANDIDATES = 10_000_000  # exchanges that one local search may evaluate
FEW_PER_SERVER = 8  # up to here, tasks are also exchanged two at a time
FEW_TASKS = 40  # up to here, a local optimum can be far off, so the search restarts
RESTARTS = 60


def schedule(costs: ArrayLike, speeds: ArrayLike, loads: ArrayLike | None = None) -> np.ndarray:
    """Assign tasks to servers of different speeds, so that the last one finishes early.

    A server ends at (its load + its tasks' costs) / its speed. The longest task goes first, each
    to the server that would finish it earliest (the LPT rule [1]_). Then the server that ends last
    exchanges tasks with others while that helps. The result is deterministic.

    Parameters
    ----------
    costs : array-like of shape (n_tasks,)
        The work in each task, in any unit. Not negative.
    speeds : array-like of shape (n_servers,)
        The work that each server does in a unit of time. Above 0.
    loads : array-like of shape (n_servers,), optional
        The work that each server already has. By default, none.

    Returns
    -------
    servers : ndarray of int, shape (n_tasks,)
        The index of each task's server.

    Raises
    ------
    InputError
        If a value is out of range or not finite, or the lengths disagree.

    References
    ----------
    .. [1] T. Gonzalez, O. H. Ibarra and S. Sahni, "Bounds for LPT schedules on uniform
       processors", SIAM Journal on Computing 6(1), 1977.

    Examples
    --------
    >>> from shoalkit import schedule
    >>> schedule([4, 3, 3, 2], speeds=[2, 1]).tolist()
    [1, 0, 0, 0]
    """
    costs, speeds = _vector("costs", costs), _vector("speeds", speeds)
    loads = np.zeros(len(speeds)) if loads is None else _vector("loads", loads)
    if not len(speeds):
        raise InputError("speeds is empty: there must be at least one server")
    if not speeds.all():
        raise InputError(f"speeds[{speeds.argmin()}] is 0; a speed must be above 0")
    if len(loads) != len(speeds):
        raise InputError(f"there are {len(speeds)} speeds but {len(loads)} loads")

    servers = _earliest_finish(costs, speeds, loads)
    if not len(costs) or costs.min() == costs.max():  # the greedy rule is optimal for these
        return servers
    bound = max(_level(costs.sum(), speeds, loads), ((loads + costs.max()) / speeds).min())
    goal = bound * (1 + TOLERANCE)
    end = _exchange(servers, costs, speeds, loads, goal)
    rng = np.random.default_rng(0)
    for _ in range(RESTARTS if len(np.unique(costs)) > 2 and len(costs) <= FEW_TASKS else 0):
        if end <= goal:
            break
        trial = servers.copy()
        trial[rng.integers(len(costs), size=4)] = rng.integers(len(speeds), size=4)
        if (trial_end := _exchange(trial, costs, speeds, loads, goal)) <= end:
            servers, end = trial, trial_end
    return servers


def _vector(name: str, values: ArrayLike) -> np.ndarray:
    try:
        vector = np.asarray(values, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a list of numbers: {error}") from None
    if vector.ndim != 1:
        raise InputError(f"{name} must be a flat list of numbers, not of shape {vector.shape}")
    for i in np.flatnonzero(~np.isfinite(vector) | (vector < 0))[:1]:
        raise InputError(f"{name}[{i}] is {vector[i]:g}; it must be finite and not negative")
    return vector


def _level(amount: float, speeds: np.ndarray, work: np.ndarray) -> float:
    """When `amount` more work would be done if it could be split freely."""
    order = np.argsort(work / speeds)
    return ((amount + work[order].cumsum()) / speeds[order].cumsum()).min()


def shares(count: int, speeds: np.ndarray, loads: np.ndarray) -> np.ndarray:
    """How many of `count` tasks of cost 1 each server takes; the time does not grow with them."""
    # Rounding the fractional optimum down leaves less than one task a server to place.
    room = _level(count, speeds, loads) * speeds - loads
    counts = np.clip(room - 1e-9 * (loads + count), 0, count).astype(np.intp)
    ends = (loads + counts + 1) / speeds
    for _ in range(count - counts.sum()):
        server = ends.argmin()
        counts[server] += 1
        ends[server] += 1 / speeds[server]
    return counts


def _earliest_finish(costs: np.ndarray, speeds: np.ndarray, loads: np.ndarray) -> np.ndarray:
    servers, work = np.empty(len(costs), np.intp), loads.copy()
    order = np.argsort(-costs, kind="stable")
    for tasks in np.split(order, np.flatnonzero(np.diff(costs[order])) + 1) if len(costs) else []:
        cost = costs[tasks[0]]
        if len(tasks) > 1 and cost > costs[order[0]] * 1e-9:
            counts = shares(len(tasks), speeds, work / cost)
            servers[tasks] = np.repeat(np.arange(len(speeds)), counts)  # neighbours stay together
            work += cost * counts
        else:
            servers[tasks] = server = ((work + cost) / speeds).argmin()
            work[server] += cost * len(tasks)
    return servers


def _bundles(servers: np.ndarray, n_servers: int) -> tuple[np.ndarray, np.ndarray]:
    """What each server can give: (owner, two tasks), with -1 for no task."""
    tasks, none = np.arange(len(servers)), np.full(n_servers, -1)
    owner, first, second = [np.arange(n_servers), servers], [none, tasks], [none, tasks * 0 - 1]
    if len(servers) <= max(FEW_TASKS, FEW_PER_SERVER * n_servers):
        order = np.argsort(servers, kind="stable")
        for gap in range(1, FEW_PER_SERVER):
            same = np.flatnonzero(servers[order[gap:]] == servers[order[:-gap]])
            owner.append(servers[order[same]])
            first.append(order[same])
            second.append(order[same + gap])
    return np.concatenate(owner), np.stack([np.concatenate(first), np.concatenate(second)])


def _exchange(
    servers: np.ndarray, costs: np.ndarray, speeds: np.ndarray, loads: np.ndarray, goal: float
) -> float:
    """Improve `servers` in place; return when the last server with a task ends."""
    padded, budget = np.append(costs, 0.0), MAX_CANDIDATES
    while True:
        work = loads + np.bincount(servers, costs, len(speeds))
        last = servers[(work / speeds)[servers].argmax()]
        end = work[last] / speeds[last]
        if end <= goal or budget <= 0:
            return end
        owner, tasks = _bundles(servers, len(speeds))
        sizes = padded[tasks[0]] + padded[tasks[1]]
        budget -= len(sizes)
        mine = np.flatnonzero(owner == last)
        mine = mine[np.argsort(sizes[mine])]
        # Against each bundle, try our two bundles nearest to the size that ends both together.
        even = (end * speeds[owner] - work[owner]) * speeds[last] / (speeds[last] + speeds[owner])
        above = np.searchsorted(sizes[mine], sizes + even)
        give = mine[np.clip([above - 1, above], 0, len(mine) - 1)]
        shift = sizes[give] - sizes
        ends = np.maximum(end - shift / speeds[last], (work[owner] + shift) / speeds[owner])
        side, take = np.unravel_index(ends.argmin(), ends.shape)
        if ends[side, take] >= end * (1 - 1e-9):
            return end
        for bundle, target in ((give[side, take], owner[take]), (take, last)):
            servers[tasks[:, bundle][tasks[:, bundle] >= 0]] = target
