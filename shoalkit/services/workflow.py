"""From web logs to groups of services, and to a plan that places them on servers."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from shoalkit import schedule
from shoalkit.clustering.series.estimator import SeriesClusterer
from shoalkit.clustering.series.options import SeriesOptions
from shoalkit.errors import InputError
from shoalkit.io.files import as_names
from shoalkit.options import ResultOutput
from shoalkit.progress import stage
from shoalkit.services.demand import HOUR, Demand, parse_duration
from shoalkit.services.logs.reader import LogReader
from shoalkit.services.options import LogOptions, PlanOptions
from shoalkit.services.planning import least_loaded, place
from shoalkit.services.replay import replay
from shoalkit.services.servers import Servers, read_servers
from shoalkit.services.summary import ServicesSummary
from shoalkit.workflows import steps
from shoalkit.workflows.cluster import ClusterOptions
from shoalkit.workflows.outputs import reserve

UTILIZATION = 0.7  # of servers that are given as a count, in the busiest hour
DEADLINE_SERVICE_TIMES = 20  # the default deadline, as a multiple of an average request's time


def services(
    logs: list[str],
    to: ResultOutput,
    settings: SeriesOptions,
    reading: LogOptions,
    planning: PlanOptions,
    where: ClusterOptions,
) -> ServicesSummary:
    """Cluster the services' request curves into a result store."""
    # Services that peak at different hours are different, so time is not warped.
    estimator = settings.estimator(SeriesClusterer, metric="euclidean")
    width = None if reading.bin is None else parse_duration(reading.bin, "bin")
    deadline = None if planning.deadline is None else parse_duration(planning.deadline, "deadline")
    inputs = [*as_names(logs), *(planning.replay or ()), *filter(None, [planning.servers])]
    with reserve(to, inputs) as outputs:
        servers = None
        if planning.servers is not None:
            servers = read_servers(str(planning.servers), outputs.scratch)
        reader = LogReader(reading, outputs.scratch, where.threads, where.budget())
        demand, summary = _read(reader, logs)
        kept = frequent(demand, reading.min_requests)
        width = width or demand.default_width(kept)
        curves = demand.of_services(kept, width)

        with steps.computing(where) as limits:
            steps.fit_resumably(estimator.set_params(**limits), curves, outputs)
        labels, names = estimator.labels_, np.array(list(demand.requests.services), object)
        rare = np.setdiff1d(np.flatnonzero(demand.counts), kept)
        listing = np.append(kept, rare)
        starts = demand.starts(width)
        result = estimator.to_dataset().assign_coords(time=("feature", starts))
        each = {"id": names[listing], "requests": demand.counts[listing].astype(np.int64)}
        each["labels"] = np.append(labels, np.full(len(rare), -1, labels.dtype))
        result["curves"] = ("curve", "feature"), curves
        summary |= estimator.summary() | {
            "n_samples": len(listing),
            "n_skipped": len(rare),
            "n_rare_requests": int(demand.counts[rare].sum()),
            "bin_seconds": width,
            "start": f"{starts[0].astype('M8[s]')}Z",
            "examples": [names[kept[labels == j][:3]].tolist() for j in range(labels.max() + 1)],
        }

        if servers:
            servers = sized(servers, demand, planning.utilization)
            with stage("Planning"):
                plans = policies(demand, kept, curves, labels, servers)
            each["placement"] = np.array(servers.names, object)[plans["plan"][listing]]
            if planning.replay:
                later, _ = _read(reader, planning.replay)
                plans = {
                    name: carried(plan, demand, later, servers) for name, plan in plans.items()
                }
                demand = later
            with stage("Replaying"):
                figures, loads = _compare(demand, plans, servers, width, deadline)
            summary, result = summary | figures, result.merge(loads)

        result = result.assign({name: ("sample", values) for name, values in each.items()})
        columns = [name for name in ("requests", "placement") if name in each]
        attrs, written = result.attrs | {"source": logs}, outputs.write(result)
        typed = ServicesSummary.from_json(summary)
        return outputs.publish(typed, attrs, written, "service", columns)


def _read(reader: LogReader, logs: list[str]) -> tuple[Demand, dict[str, Any]]:
    requests = reader.read(logs)
    demand = Demand.of(requests)
    count = int(demand.counts.sum())
    summary: dict[str, Any] = {"n_requests": count, "n_unreadable": requests.unreadable}
    summary["notes"] = requests.notes
    if requests.first_unreadable:
        # The line itself stays out of the result: it may name a client in any way.
        summary["first_unreadable"], text = requests.first_unreadable
        message = f"unreadable lines: {requests.unreadable:,}; the first is "
        warnings.warn(f"{message}{summary['first_unreadable']}: {text}", stacklevel=2)
    if stray := requests.count - count:
        summary["n_stray"] = stray
        warnings.warn(f"requests left out as dated far from the rest: {stray:,}", stacklevel=2)
    return demand, summary


def frequent(demand: Demand, least: int) -> np.ndarray:
    """The services that get a curve, busiest first."""
    kept = np.flatnonzero(demand.counts >= max(least, 1))
    if not len(kept):
        raise InputError(
            f"no service has {least:,} requests (the busiest has {demand.counts.max():,.0f}); "
            "lower --min-requests or --depth"
        )
    return kept[np.argsort(-demand.counts[kept], kind="stable")]


def sized(servers: Servers, demand: Demand, utilization: float | None) -> Servers:
    """Scale the speeds so that the log's busiest hour takes this share of them all."""
    if not demand.totals.any():
        raise InputError("every request costs 0, so there is nothing to place")
    if utilization is None and not servers.relative:
        return servers
    span = demand.last - demand.first + 1
    busiest = demand.curves(np.zeros(len(demand.counts), int), 1, HOUR).max() / HOUR
    rate = max(busiest, demand.totals.sum() / span) + servers.loads.sum() / span
    scale = rate / (utilization or UTILIZATION) / servers.speeds.sum()
    return replace(servers, speeds=servers.speeds * scale, relative=False)


def policies(
    demand: Demand, kept: np.ndarray, curves: np.ndarray, labels: np.ndarray, servers: Servers
) -> dict[str, np.ndarray]:
    """Each service's server under our plan, and under the two rules that it is compared with."""
    speeds, loads, n = servers.speeds, servers.loads, len(demand.totals)
    plan, rare = np.empty(n, np.intp), np.setdiff1d(np.arange(n), kept)
    # Rare services have no curve. They go first, as a steady load for the others to fit around.
    plan[rare] = schedule(demand.totals[rare], speeds, loads)
    steady = loads + np.bincount(plan[rare], demand.totals[rare], len(speeds))
    plan[kept] = place(curves, labels, speeds, steady / curves.shape[1])
    return {
        "plan": plan,
        "round_robin": np.arange(n) % len(speeds),
        "least_loaded": least_loaded(demand.totals, speeds, loads),
    }


def carried(plan: np.ndarray, planned: Demand, later: Demand, servers: Servers) -> np.ndarray:
    """A plan for another log. Services that it never saw are dealt out by the servers' speeds."""
    known = planned.requests.services
    numbers = np.array([known.get(name, -1) for name in later.requests.services])
    homes = plan[numbers]
    homes[numbers < 0] = schedule(np.ones((numbers < 0).sum()), servers.speeds)
    return homes


def _compare(
    demand: Demand,
    plans: dict[str, np.ndarray],
    servers: Servers,
    width: float,
    deadline: float | None,
) -> tuple[dict[str, Any], xr.Dataset]:
    """The summary's figures for each policy, and the servers' loads over time."""
    speeds, span = servers.speeds, demand.last - demand.first + 1
    deadline = (
        deadline
        or DEADLINE_SERVICE_TIMES * demand.totals.sum() / demand.counts.sum() / speeds.mean()
    )
    rates = np.array([demand.curves(plan, len(speeds), width) / width for plan in plans.values()])
    shares = (rates + servers.loads[:, None] / span) / speeds[:, None]
    figures = {
        name: {"peak_load": float(share.max()), **replay(demand, plan, servers, deadline)}
        for (name, plan), share in zip(plans.items(), shares, strict=True)
    }
    starts = demand.starts(width)
    loads = xr.Dataset(
        {"server_load": (("policy", "server", "bin"), shares), "speed": ("server", speeds)},
        {"policy": list(plans), "server": servers.names, "bin": starts},
    )
    return {"n_servers": len(speeds), "deadline": float(deadline), "replay": figures}, loads
