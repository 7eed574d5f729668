"""A plan for the servers, and how it fares against simple rules on requests that it never saw."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from shoalkit import schedule
from shoalkit.errors import InputError
from shoalkit.services.demand import DAY, FINE_PERIODS, HOUR, Demand
from shoalkit.services.planning import least_loaded, place
from shoalkit.services.replay import replay
from shoalkit.services.rhythms import find_rhythms
from shoalkit.services.servers import Servers
from shoalkit.services.summary import IN_TIME_MARGIN, losses

# Defaults; round numbers.
UTILIZATION = 0.7  # of servers that are given as a count, in the busiest hour
DEADLINE_SERVICE_TIMES = 20  # the deadline, as a multiple of an average request's time
WHOLE_DAY = DAY - HOUR  # a log this long has seen every hour of the day

Plans = dict[str, np.ndarray]  # by policy, each service's server


def sized(servers: Servers, demand: Demand, utilization: float | None) -> Servers:
    """Scale the speeds so that the log's busiest hour takes this share of them all."""
    if not demand.totals.any():
        raise InputError("every request costs 0, so there is nothing to place")
    if utilization is None and not servers.relative:
        return servers
    busiest = demand.curves(np.zeros(len(demand.counts), int), 1, HOUR).max() / HOUR
    rate = max(busiest, demand.totals.sum() / demand.span) + servers.loads.sum() / demand.span
    scale = rate / (utilization or UTILIZATION) / servers.speeds.sum()
    return replace(servers, speeds=servers.speeds * scale, relative=False)


def default_deadline(demand: Demand, servers: Servers) -> float:
    mean_cost = demand.totals.sum() / demand.counts.sum()
    return float(DEADLINE_SERVICE_TIMES * mean_cost / servers.speeds.mean())


@dataclass
class Planner:
    servers: Servers
    width: float  # of the bins in which peak load is measured
    deadline: float
    min_requests: int
    seed: int

    def plans(self, demand: Demand, by_groups: bool = True) -> Plans:
        """The plan departs from least-loaded only for rhythms that repeat, and if that helps."""
        speeds, loads, n = self.servers.speeds, self.servers.loads, len(demand.totals)
        simple = least_loaded(demand.totals, speeds, loads)
        plans = {"plan": simple, "round_robin": np.arange(n) % len(speeds), "least_loaded": simple}
        kept = np.flatnonzero(demand.counts >= max(self.min_requests, 1))
        found = find_rhythms(demand, kept, self.seed) if by_groups and len(kept) > 1 else None
        if not (found and found.labels.any()):
            return plans
        # Rare services have no curve. They go first, as a steady load for the others to fit around.
        plan, rare = np.empty(n, np.intp), np.setdiff1d(np.arange(n), kept)
        plan[rare] = schedule(demand.totals[rare], speeds, loads)
        steady = loads + np.bincount(plan[rare], demand.totals[rare], len(speeds))
        steady *= (DAY / demand.span if found.daily else 1) / FINE_PERIODS
        curves = demand.periods(demand.rows(kept), len(kept) + 1, found.daily)[:-1]
        plan[kept] = place(curves, found.labels, speeds, steady, hedge=demand.span < WHOLE_DAY)
        figures, _ = self.compare(demand, {"plan": plan, "least_loaded": simple})
        # A plan from part of a day may fail at other hours, so it is used only to avoid overload.
        needless = demand.span < WHOLE_DAY and figures["least_loaded"]["peak_load"] < 1
        return plans if needless or losses(figures) else plans | {"plan": plan}

    def judged(
        self, demand: Demand, other: Demand | None, holdout: float
    ) -> tuple[np.ndarray, dict[str, Any], xr.Dataset]:
        """The plan from all of `demand`, and the summary's keys and the variables that judge it.

        Without an `other` log, a trial plan from the earlier requests is judged on the later ones.
        """
        plans = tried = self.plans(demand)
        departs = (plans["plan"] != plans["least_loaded"]).any()
        planned, played, judge, on = demand, other or demand, self, "replay" if other else "same"
        if not other and (parts := demand.split(holdout)):
            (planned, played), on = parts, "later"
            planner, judge = (self._during(part.span / demand.span) for part in parts)
            # A plan for daily rhythms cannot be tried on hours of the day that it has not seen.
            if departs and planned.span < WHOLE_DAY and (parts := demand.interleaved(holdout)):
                (planned, played), on = parts, "interleaved"
                planner, judge = self._slowed(1 - holdout), self._slowed(holdout)
            tried = planner.plans(planned, by_groups=departs)
        moved = {name: carried(plan, planned, played, self.servers) for name, plan in tried.items()}
        figures, loads = judge.compare(played, moved)
        for row in figures.values() if on == "interleaved" else ():
            row["mean_response"] *= holdout
        # Peak load is noisy, so a plan with a higher peak is kept if more requests were in time.
        ours, rival = (figures[name]["within_deadline"] for name in ("plan", "least_loaded"))
        departs &= on == "replay" or ours > rival + IN_TIME_MARGIN or not losses(figures)
        summary = {
            "n_servers": len(self.servers.speeds),
            "deadline": self.deadline,
            "replay": figures,
            "placed_by": "groups" if departs else "least_loaded",
            "judged": {
                "on": on,
                "n_requests": int(played.counts.sum()),
                "start": f"{np.datetime64(int(played.first), 's')}Z",
            },
        }
        return plans["plan" if departs else "least_loaded"], summary, loads

    def _slowed(self, share: float) -> Planner:
        """For a share of each period that is stretched to fill it."""
        return replace(self, deadline=self.deadline / share, width=self.width / share)

    def _during(self, share: float) -> Planner:
        """For a part of the log, which has its share of the servers' own load."""
        return replace(self, servers=replace(self.servers, loads=self.servers.loads * share))

    def compare(self, demand: Demand, plans: Plans) -> tuple[dict[str, Any], xr.Dataset]:
        """Each policy's figures, and the servers' loads over time."""
        servers, speeds, width = self.servers, self.servers.speeds, self.width
        rates = np.array([demand.curves(plan, len(speeds), width) for plan in plans.values()])
        shares = (rates / width + servers.loads[:, None] / demand.span) / speeds[:, None]
        figures = {
            name: {"peak_load": float(share.max()), **replay(demand, plan, servers, self.deadline)}
            for (name, plan), share in zip(plans.items(), shares, strict=True)
        }
        return figures, xr.Dataset(
            {"server_load": (("policy", "server", "bin"), shares), "speed": ("server", speeds)},
            {"policy": list(plans), "server": servers.names, "bin": demand.starts(width)},
        )


def carried(plan: np.ndarray, planned: Demand, played: Demand, servers: Servers) -> np.ndarray:
    """A plan for other requests. Services that it never saw are dealt out by speed."""
    known = planned.requests.services
    numbers = np.array([known.get(name, -1) for name in played.requests.services])
    placed, new = plan[numbers], (numbers < 0) | (planned.counts[numbers] == 0)
    placed[new] = schedule(np.ones(new.sum()), servers.speeds)
    return placed
