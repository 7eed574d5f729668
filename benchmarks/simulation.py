"""The real balancing policy on 16 to 1,024 simulated workers, and where the driver is the limit."""

import argparse
import heapq
import time
from collections import deque
from itertools import count
from operator import add

import numpy as np

from benchmarks.common import header, row
from shoalkit.runtime.balance.balancer import LoadBalancer, WorkStealer
from shoalkit.runtime.balance.stealing import Progress

BLOCK_SECONDS = 0.025  # 131,072 x 28 at k=256 on one thread
LOAD_SECONDS = 0.025  # reading such a block at 600 MB/s
ROUND_TRIP = 0.002


class Cluster:
    """Workers of speeds 1 to 4 that the policy does not know, on blocks of uneven cost.

    Each worker's speed also wavers from pass to pass, and halfway through one in twenty falls to a
    third. The driver sends one message at a time, each taking `call_seconds`.
    """

    def __init__(self, workers, blocks_each, call_seconds, seed=0):
        self.rng = rng = np.random.default_rng(seed)
        self.speeds, self.call_seconds = rng.uniform(1, 4, workers) / 2.5, call_seconds
        self.costs = BLOCK_SECONDS * rng.gamma(25, 1 / 25, workers * blocks_each)
        self.holder = np.full(len(self.costs), -1)
        self.balancer = LoadBalancer(2 * ROUND_TRIP, None)
        for worker in range(workers):
            self.balancer.join(worker, 1)
        self.balancer.unplaced += range(len(self.costs))
        self.balancer.place()
        self.moved = 0

    def run(self, passes, balanced=True):
        """The seconds taken, and the ideal: free moves, divisible blocks, no driver."""
        taken = ideal = 0.0
        for number in range(passes):
            if number == passes // 2:
                self.speeds[::20] /= 3
            speeds = self.speeds * self.rng.lognormal(0, 0.03, len(self.speeds))
            loading = 0 if number else LOAD_SECONDS * len(self.costs)
            ideal += (self.costs.sum() + loading) / speeds.sum()
            if balanced:
                self.moved += sum(len(move[2]) for move in self.balancer.rebalance(passes - number))
            taken += self._pass(speeds, balanced)
        return taken, ideal

    def _pass(self, speeds, balanced):
        balancer, warm, fresh, running, ends, order = self.balancer, {}, {}, {}, [], count()
        driver = 0.0  # when it is next free

        def start(worker, blocks, now):
            nonlocal driver
            driver = max(driver, now) + self.call_seconds
            blocks = np.array(blocks)
            blocks = blocks[np.argsort(self.holder[blocks] == worker, kind="stable")]
            new = self.holder[blocks] != worker
            seconds = (self.costs[blocks] + LOAD_SECONDS * new) / speeds[worker]
            set_off(worker, driver + ROUND_TRIP / 2, blocks, seconds, new)

        def set_off(worker, began, blocks, seconds, new):
            running[worker] = call = (began, blocks, seconds, new)
            heapq.heappush(
                ends, (began + seconds.sum() + ROUND_TRIP / 2, next(order), worker, call)
            )

        def progress(worker, now):
            began, blocks, seconds, new = running[worker]
            done = min(int(np.searchsorted(seconds.cumsum(), now - began)), len(blocks) - 1)
            left = len(blocks) - done
            queued = int((~new[done + 1 :]).sum()) if balancer.passes else left - 1
            usual = seconds[:done][~new[:done]] if balancer.passes else seconds[:done]
            pace = np.sort(usual)[:-1].mean() if len(usual) > 1 else None
            return Progress(
                queued, left - queued, pace, now - began - seconds[:done].sum(), not new[-1]
            )

        for worker, blocks in balancer.blocks.items():
            if blocks:
                start(worker, blocks, 0.0)
        now, stealer, answers = 0.0, WorkStealer(balancer), deque()
        while running:
            now = max(now, min(ends[0][0], stealer.wake_at, answers[0][0] if answers else np.inf))
            while answers and answers[0][0] <= now:
                if (worker := answers.popleft()[1]) in running:
                    stealer.update(worker, progress(worker, now), now)
            while ends and ends[0][0] <= now:
                _, _, worker, call = heapq.heappop(ends)
                if running.get(worker) is call:
                    _, blocks, seconds, new = running.pop(worker)
                    lag = 0 if new.any() or worker in warm else now - seconds.sum()
                    self.holder[blocks] = worker
                    stealer.update(worker, None, now)
                    if new.any():
                        fresh[worker] = np.median(seconds[new])
                    if not new.all():
                        warm[worker] = seconds[~new].mean() + lag / len(blocks)
            if not (balanced and 0 < len(running) < len(balancer.blocks)):
                stealer.pause()
                continue
            if stealer.should_plan(now):
                idle = {w: warm.get(w) or fresh.get(w) for w in balancer.blocks if w not in running}
                for victim, thief, wanted in stealer.steals(now, idle, running):
                    driver = max(driver, now) + self.call_seconds
                    if number := min(wanted, progress(victim, driver).queued):
                        began, blocks, seconds, new = running[victim]
                        set_off(victim, began, blocks[:-number], seconds[:-number], new[:-number])
                        balancer.assign(blocks[-number:].tolist(), thief, victim)
                        start(thief, blocks[-number:], now + ROUND_TRIP)
                        self.moved += number
            if stealer.should_poll(now, len(running)):
                for worker in running:
                    driver = max(driver, now) + self.call_seconds
                    answers.append((driver + ROUND_TRIP, worker))
        balancer.measure(warm, fresh)
        return max(now, driver)


def driver_seconds(workers, blocks, passes=200):
    """This process's CPU time for an empty pass without moves; it hosts the scheduler too."""
    import dask.array as da

    from benchmarks.balance import static
    from shoalkit import open_cluster
    from shoalkit.runtime.dask.runtime import DaskRuntime
    from shoalkit.runtime.data.blocks import BlockSource
    from shoalkit.runtime.data.pieces import pieces_of

    centers, found = np.zeros((64, 32)), []
    with static(), open_cluster("local", threads=workers, processes=workers) as client:
        for size in blocks:
            rows = pieces_of(da.ones((size, 1), chunks=size // workers), client, 0)
            with DaskRuntime(
                BlockSource(np.arange(size + 1), rows, None), 1, client, None
            ) as runtime:
                for number in range(-20, passes):
                    if number == 0:
                        started = time.process_time()
                    runtime.reduce("empty", lambda block: centers, add)
                found.append((time.process_time() - started) / passes)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--call-ms", type=float, help="the driver's cost a call; default: measure")
    parser.add_argument("--blocks", type=int, default=320, help="for each worker, on average")
    parser.add_argument("--passes", type=int, default=40)
    options = parser.parse_args()
    if options.call_ms is None:
        header("The driver's CPU time a pass, in ms", "workers", "64 blocks", "1,024 blocks")
        few, many = driver_seconds(2, [64, 1024]), driver_seconds(8, [64, 1024])
        row(2, *(1e3 * seconds for seconds in few))
        row(8, *(1e3 * seconds for seconds in many))
        options.call_ms = 1e3 * (many[0] - few[0]) / 6
    print(f"\nA call costs the driver {options.call_ms:.2f} ms, so it can serve")
    print(f"{1e3 / options.call_ms:,.0f} workers for each second that a pass lasts.")

    title = f"Time over the ideal, {options.passes} passes of {options.blocks} blocks a worker"
    header(title, "workers", "static", "balanced", "with a free driver", "blocks moved")
    for workers in (16, 64, 256, 1024):
        ratios = []
        for balanced, call_ms in [(False, options.call_ms), (True, 0), (True, options.call_ms)]:
            cluster = Cluster(workers, options.blocks, call_ms / 1e3)
            ratios.append(np.divide(*cluster.run(options.passes, balanced)))
        moved = f"{cluster.moved / len(cluster.costs):.0%}"
        row(workers, *(f"{ratios[i]:.3f}" for i in (0, 2, 1)), moved)


if __name__ == "__main__":
    main()
