"""A log played against a plan: each server works off its requests first come, first served."""

from collections.abc import Iterator

import numpy as np

from shoalkit.services.demand import Demand, spread
from shoalkit.services.servers import Servers


def responses(
    demand: Demand, plan: np.ndarray, servers: Servers
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Seconds from the log's start to each arrival, and to answer it; a part at a time."""
    steady = servers.loads / demand.span
    backlog, seen = np.zeros((2, len(servers.speeds)))  # in cost, at each server's last arrival
    for times, codes, costs in demand.slices():
        arrivals = spread(times) - demand.first
        placed = plan[codes].astype(np.uint16)  # which NumPy sorts in linear time
        order = np.argsort(placed, kind="stable")
        waits = np.empty(len(times))
        for server, rows in enumerate(np.split(order, np.bincount(placed).cumsum()[:-1])):
            if len(rows):
                # Lindley's recursion, wait = max(0, wait + cost - work done since), all at once.
                cost, speed = costs[rows].astype(np.float64), servers.speeds[server]
                done = (arrivals[rows] - seen[server]) * (speed - steady[server])
                free = backlog[server] + cost.cumsum() - cost - done
                work = free - np.minimum.accumulate(np.minimum(free, 0)) + cost
                waits[rows] = work / speed
                backlog[server], seen[server] = work[-1], arrivals[rows[-1]]
        yield arrivals, waits


def replay(demand: Demand, plan: np.ndarray, servers: Servers, deadline: float) -> dict[str, float]:
    end, waited, in_time, count = 0.0, 0.0, 0, demand.counts.sum()
    for arrivals, waits in responses(demand, plan, servers):
        end, waited = max(end, (arrivals + waits).max()), waited + waits.sum()
        in_time += int((waits <= deadline).sum())
    work = demand.totals.sum() + servers.loads.sum()
    return {
        "completion_time": float(end),
        "utilization": float(work / servers.speeds.sum() / max(end, demand.span)),
        "mean_response": float(waited / count),
        "within_deadline": float(in_time / count),
    }
