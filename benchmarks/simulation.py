"""The real balancing policy on 16 to 1,024 simulated workers."""

import argparse
import heapq
from collections import deque
from itertools import count
from typing import NamedTuple

import numpy as np

from benchmarks.common import header, row
from shoalkit.runtime.balance.balancer import LoadBalancer, WorkStealer
from shoalkit.runtime.balance.stealing import Progress
from shoalkit.runtime.dask.tree import MergeTree, Partial, parent_of, tree_threshold

LOAD_SECONDS = 0.025  # reading a block at 600 MB/s
ROUND_TRIP = 0.002
BYTES_PER_SECOND = 400e6  # on any one link, as measured for TLS on loopback


class Shape(NamedTuple):
    block_seconds: float  # on one thread
    job_bytes: float = 0
    result_bytes: float = 0


NARROW = Shape(0.025)  # 131,072 x 28 at k=256; the messages are too small to count
WIDE = Shape(0.1, 4096 * 384 * 8, 2 * 4096 * 392 * 8)  # 8,192 x 384 at k=4,096


class Cluster:
    """Workers of speeds 1 to 4 that the policy does not know, on blocks of uneven cost.

    Each worker's speed also wavers from pass to pass, and halfway through one in twenty falls to a
    third. The driver sends one message at a time, each taking `call_seconds` and the time for
    its bytes. Two workers that pull the job from one parent share its link, and a merge takes half
    as long again as its transfer.
    """

    def __init__(self, workers, blocks_each, call_seconds, seed=0, shape=NARROW, tree=True):
        self.shape, self.tree = shape, tree and shape.job_bytes >= tree_threshold(workers)
        self.rng = rng = np.random.default_rng(seed)
        self.speeds, self.call_seconds = rng.uniform(1, 4, workers) / 2.5, call_seconds
        self.costs = shape.block_seconds * rng.gamma(25, 1 / 25, workers * blocks_each)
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
        driver, now = 0.0, 0.0  # when it is next free, and the time
        job_seconds, result_seconds = np.divide(self.shape[1:], BYTES_PER_SECOND)
        has_job, arrivals, transfers = set(), [], []

        def call_worker(at, sending=0.0):
            nonlocal driver
            driver = max(driver, at) + self.call_seconds + sending
            return driver

        def merge(target, _):
            done = call_worker(now) + 2 * ROUND_TRIP + 1.5 * result_seconds
            heapq.heappush(transfers, (done, target.key, tree.merged))

        def fetch(part):
            done = call_worker(now, result_seconds) + ROUND_TRIP
            heapq.heappush(transfers, (done, part.key, tree.pending.pop))

        tree = MergeTree(merge, fetch)

        def start(worker, blocks, at):
            pulls = self.tree and arrivals and worker not in has_job
            began = call_worker(at, 0 if pulls or worker in has_job else job_seconds)
            began += ROUND_TRIP / 2
            if pulls:
                began = (
                    max(began, arrivals[parent_of(len(arrivals))]) + ROUND_TRIP + 2 * job_seconds
                )
            if worker not in has_job:
                has_job.add(worker)
                arrivals.append(began)
            blocks = np.array(blocks)
            blocks = blocks[np.argsort(self.holder[blocks] == worker, kind="stable")]
            new = self.holder[blocks] != worker
            seconds = (self.costs[blocks] + LOAD_SECONDS * new) / speeds[worker]
            set_off(worker, began, blocks, seconds, new)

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
        stealer, answers = WorkStealer(balancer), deque()
        while running or tree:
            due = [queue[0][0] for queue in (ends, answers, transfers) if queue]
            now = max(now, min(stealer.wake_at, *due))
            while transfers and transfers[0][0] <= now:
                _, key, finish = heapq.heappop(transfers)
                finish(key)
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
                    if self.tree:
                        tree.ready.append(Partial(worker, next(order), []))
                    else:
                        driver = max(driver, now) + result_seconds
                    if new.any():
                        fresh[worker] = np.median(seconds[new])
                    if not new.all():
                        warm[worker] = seconds[~new].mean() + lag / len(blocks)
            tree.advance(bool(running))
            if not (balanced and 0 < len(running) < len(balancer.blocks)):
                stealer.pause()
                continue
            if stealer.should_plan(now):
                idle = {w: warm.get(w) or fresh.get(w) for w in balancer.blocks if w not in running}
                for victim, thief, wanted in stealer.steals(now, idle, running):
                    if number := min(wanted, progress(victim, call_worker(now)).queued):
                        began, blocks, seconds, new = running[victim]
                        set_off(victim, began, blocks[:-number], seconds[:-number], new[:-number])
                        balancer.assign(blocks[-number:].tolist(), thief, victim)
                        start(thief, blocks[-number:], now + ROUND_TRIP)
                        self.moved += number
            if stealer.should_poll(now, len(running)):
                for worker in running:
                    answers.append((call_worker(now) + ROUND_TRIP, worker))
        balancer.measure(warm, fresh)
        return max(now, driver)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, nargs="+", default=[16, 128, 1024])
    parser.add_argument("--call-ms", type=float, default=0.5, help="see the `driver` benchmark")
    parser.add_argument("--blocks", type=int, default=320, help="for each worker, on average")
    parser.add_argument("--passes", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    def ratio(workers, shape, balanced=True, tree=True):
        settings = options.blocks, options.call_ms / 1e3, options.seed, shape, tree
        return f"{np.divide(*Cluster(workers, *settings).run(options.passes, balanced)):.3f}"

    title = f"Time over the ideal, {options.passes} passes of {options.blocks} blocks a worker"
    columns = "narrow, static", "narrow", "wide, without trees", "wide", "wide, 4 times as fast"
    header(title, "workers", *columns)
    fast = WIDE._replace(block_seconds=WIDE.block_seconds / 4)
    for n in options.workers:
        narrow = ratio(n, NARROW, balanced=False), ratio(n, NARROW)
        row(n, *narrow, ratio(n, WIDE, tree=False), ratio(n, WIDE), ratio(n, fast))


if __name__ == "__main__":
    main()
