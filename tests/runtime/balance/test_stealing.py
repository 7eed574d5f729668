import numpy as np
import pytest

from benchmarks.simulation import NARROW, WIDE, Cluster
from shoalkit.runtime.balance.balancer import LoadBalancer, WorkStealer
from shoalkit.runtime.balance.stealing import (
    CALL_SECONDS,
    HISTORY_PASSES,
    Backlog,
    passes_left,
    rebalance,
    split,
    steals,
)


def steady(*paces):
    return np.repeat(np.array(paces, float)[:, None], HISTORY_PASSES, axis=1)


def busy(queued, pace):
    return Backlog((queued + 0.5) * pace, queued, pace, resident=True)


def test_blocks_are_split_by_speed():
    # 40 blocks at 4 s each, against 1 s: both end after about 33 s.
    assert split(busy(40, 4), 1, cost=0, overhead=0) == 33
    assert split(busy(40, 1), 1, cost=0, overhead=0) == 20


def test_nothing_moves_unless_the_time_at_stake_is_twice_its_cost():
    assert split(busy(10, 1), 1, cost=0, overhead=5.0) > 0
    assert split(busy(10, 1), 1, cost=0, overhead=5.5) == 0
    assert split(busy(10, 1), 1, cost=20, overhead=0) == 0
    assert split(busy(0, 9), 1, cost=0, overhead=0) == 0


def test_the_fastest_idle_worker_relieves_the_one_with_the_longest_to_go():
    moves = steals([2, 1], [busy(30, 1), busy(40, 1)], cost=0, overhead=0)
    assert moves == [(1, 1, 20), (0, 0, 10)]


def test_the_passes_to_come_count():
    counts, history = np.array([50, 50]), steady(4, 1)
    assert rebalance(counts, history, 1, 0, cost=20).tolist() == [50, 50]
    assert rebalance(counts, history, 30, 0, cost=20).tolist() == [20, 80]


def test_one_odd_pass_moves_nothing_but_two_do():
    counts, history = np.array([50, 50]), steady(1, 1)
    history[0, -1] = 4
    assert rebalance(counts, history, 100, 0, 0).tolist() == [50, 50]
    history[0, -2] = 4
    assert rebalance(counts, history, 100, 0, 0).tolist() == [20, 80]


@pytest.mark.parametrize("seed", range(20))
def test_a_plan_keeps_every_block_and_is_near_the_best(seed):
    rng = np.random.default_rng(seed)
    counts, paces = rng.integers(1, 60, 30), rng.uniform(1, 4, 30)
    after = rebalance(counts, steady(*paces), 100, 0, 0)
    best = np.sort(paces[:, None] * np.arange(1, 2000), axis=None)[counts.sum() - 1]
    assert after.sum() == counts.sum()
    assert (after * paces).max() == pytest.approx(best)


def test_passes_left():
    assert passes_left([1.0] * 5, 0, 20) == 15
    assert passes_left([1e-2] * 5, 1e-4, 300) == pytest.approx(45)
    assert passes_left([1e-5], 1e-4, 300) == 0


def test_blocks_do_not_chase_speeds_that_wander():
    balancer, moved = LoadBalancer(0.004, cost=0.07), 0
    for worker in "ab":
        balancer.join(worker, 1)
    balancer.unplaced += range(84)
    balancer.place()
    for number in range(300):
        moved += sum(len(blocks) for *_, blocks in balancer.rebalance(300 - number))
        balancer.measure({"a": 0.0015 * (1.25 if number // 20 % 2 else 0.8), "b": 0.0015}, {})
    assert moved <= 20


def test_questions_take_at_most_a_quarter_of_the_drivers_time():
    stealer, workers, rounds = WorkStealer(LoadBalancer(0.004, None)), 1000, 0
    for now in np.arange(10, 20, 0.01):
        if stealer.should_poll(now, workers):
            rounds += 1
            stealer.pause()  # the idle worker got blocks, and at once another is idle
    assert 0 < rounds * workers * CALL_SECONDS <= 10 / 4


@pytest.mark.parametrize("shape", [NARROW, WIDE], ids=["narrow", "wide"])
def test_a_simulated_cluster_comes_close_to_the_ideal(shape):
    taken, ideal = Cluster(32, 200, call_seconds=0.0005, seed=1, shape=shape).run(40)
    assert ideal <= taken <= 1.1 * ideal
