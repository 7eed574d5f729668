import numpy as np
import pytest
from scipy.optimize import Bounds, LinearConstraint, milp

from shoalkit import InputError, schedule


def makespan(costs, speeds, loads=None):
    work = np.bincount(schedule(costs, speeds, loads), costs, len(speeds))
    return ((work + (0 if loads is None else loads)) / speeds).max()


def optimum(costs, speeds, loads):
    """Variables: one 0/1 for each task and server, then the makespan."""
    n, m = len(costs), len(speeds)
    once = np.c_[np.kron(np.eye(n), np.ones(m)), np.zeros(n)]
    ends = np.c_[np.kron(costs, np.eye(m)), -speeds]
    last = np.r_[np.zeros(n * m), 1]
    rules = [LinearConstraint(once, 1, 1), LinearConstraint(ends, ub=-loads)]
    bounds = Bounds(0, np.where(last, np.inf, 1))
    return milp(last, constraints=rules, integrality=1 - last, bounds=bounds).fun


@pytest.mark.parametrize(("tasks", "excess"), [(3000, 0.01), (300, 0.03)])
@pytest.mark.parametrize("seed", range(3))
def test_close_to_the_lower_bound(tasks, excess, seed):
    rng = np.random.default_rng(seed)
    costs, speeds = rng.gamma(2, size=tasks), rng.uniform(1, 4, 60)
    assert makespan(costs, speeds) <= (1 + excess) * costs.sum() / speeds.sum()


@pytest.mark.parametrize("seed", range(12))
def test_close_to_the_optimum_on_small_cases(seed):
    rng = np.random.default_rng(seed)
    costs, speeds = rng.gamma(2, size=rng.integers(4, 12)), rng.uniform(1, 4, rng.integers(2, 5))
    loads = rng.uniform(0, 3, len(speeds)) * (seed % 2)
    assert makespan(costs, speeds, loads) <= 1.02 * optimum(costs, speeds, loads)


@pytest.mark.parametrize("seed", range(5))
def test_equal_costs_take_the_earliest_slots(seed):
    rng = np.random.default_rng(seed)
    speeds, loads = rng.uniform(1, 4, 7), rng.uniform(0, 40, 7)
    slots = (loads[:, None] + np.arange(1, 201)) / speeds[:, None]
    expected = max(np.sort(slots, axis=None)[199], (loads / speeds).max())
    assert makespan(np.ones(200), speeds, loads) == pytest.approx(expected)
    assert (np.diff(schedule(np.ones(200), speeds, loads)) >= 0).all()


def test_edge_cases():
    assert schedule([], [1, 2]).tolist() == []
    assert schedule([0, 0, 5], [1]).tolist() == [0, 0, 0]
    assert schedule([4, 3, 3, 2], speeds=[2, 1]).tolist() == [1, 0, 0, 0]
    assert sorted(schedule([3, 2, 1], [1, 1, 1], [0, 100, 0])) in ([0, 0, 2], [0, 2, 2])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, -1], [1]), r"costs\[1\] is -1"),
        (([np.nan], [1]), r"costs\[0\] is nan"),
        ((["a"], [1]), "costs must be a list of numbers"),
        (([[1]], [1]), "flat list"),
        (([1], []), "at least one server"),
        (([1], [1, 0]), r"speeds\[1\] is 0"),
        (([1], [1, 1], [0]), "2 speeds but 1 loads"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(InputError, match=message):
        schedule(*arguments)
