"""From web logs to groups of services, and to a plan that places them on servers."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from shoalkit.clustering.series.estimator import SeriesClusterer
from shoalkit.clustering.series.options import SeriesOptions
from shoalkit.io.files import as_names
from shoalkit.options import ResultOutput
from shoalkit.progress import stage
from shoalkit.resources import limit_threads
from shoalkit.services.demand import Demand, parse_duration
from shoalkit.services.groups import MIN_SHAPE_REQUESTS, by_counts, describe, frequent
from shoalkit.services.logs.reader import LogReader
from shoalkit.services.options import LogOptions, PlanOptions
from shoalkit.services.policies import Planner, default_deadline, sized
from shoalkit.services.rhythms import find_rhythms
from shoalkit.services.servers import read_servers
from shoalkit.services.summary import ServicesSummary
from shoalkit.workflows import steps
from shoalkit.workflows.cluster import ClusterOptions
from shoalkit.workflows.outputs import reserve

HOLDOUT = 1 / 3  # the default; of three days, one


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
    estimator = settings.estimator(SeriesClusterer, metric="euclidean", ragged=True)
    width = None if reading.bin is None else parse_duration(reading.bin, "bin")
    deadline = None if planning.deadline is None else parse_duration(planning.deadline, "deadline")
    inputs = [*as_names(logs), *(planning.replay or ()), *filter(None, [planning.servers])]
    with reserve(to, inputs) as outputs, limit_threads(where.threads):
        servers = None
        if planning.servers is not None:
            servers = read_servers(str(planning.servers), outputs.scratch)
        reader = LogReader(reading, outputs.scratch, where.threads, where.budget())
        demand, summary = _read(reader, logs)
        other = _read(reader, planning.replay)[0] if planning.replay else None
        kept = frequent(demand, reading.min_requests)
        width = width or demand.default_width(kept)
        curves, seed = demand.of_services(kept, width), estimator.random_state

        with stage("Comparing rhythms"):
            rhythms = find_rhythms(demand, kept, seed)
        with steps.computing(where) as limits:
            steps.fit_resumably(estimator.set_params(**limits), curves, outputs)
            # A setting that says how to compare shapes asks for groups by shape.
            free = not (settings.metric or settings.linkage or settings.threshold)
            free &= estimator.n_clusters == "auto" and not estimator.k_range
            thin = reading.bin is None and np.median(demand.counts[kept]) < MIN_SHAPE_REQUESTS
            model = by_counts(estimator, curves, rhythms, bool(thin)) if free else None
        summary |= {"grouped_by": "counts" if model else "shape"}
        summary |= {"k_scores": rhythms.k_scores} if model else {}
        model = model or estimator
        labels, names = model.labels_, np.array(list(demand.requests.services), object)
        rare = np.setdiff1d(np.flatnonzero(demand.counts), kept)
        listing, starts = np.append(kept, rare), demand.starts(width)
        groups = describe(demand, kept, labels, model.n_clusters_, rhythms.daily)
        model._drop_distances()  # its curves may be stand-ins, and thin ones would all be odd
        result = model.to_dataset().assign_coords(time=("feature", starts))
        result["curves"] = ("curve", "feature"), curves
        for name in ("load_share", "peak", "peak_ratio", "peak_seconds"):
            result[name] = "cluster", pd.Series(group[name] for group in groups).to_numpy()
        each = {"id": names[listing], "requests": demand.counts[listing].astype(np.int64)}
        each["labels"] = np.append(labels, np.full(len(rare), -1, labels.dtype))
        summary = model.summary() | summary
        summary |= {
            "n_samples": len(listing),
            "n_skipped": len(rare),
            "n_rare_requests": int(demand.counts[rare].sum()),
            "bin_seconds": width,
            "start": f"{starts[0].astype('M8[s]')}Z",
            "examples": [names[kept[labels == j][:3]].tolist() for j in range(len(groups))],
            "groups": groups,
            "shared_rhythm": len(kept) > 1 and len(groups) == 1 and not rhythms.labels.any(),
        }
        if len(listing) == 1 and names[listing[0]].count("/") == reading.depth > 0:
            summary["notes"].append("all requests go to one service; a higher --depth may split it")

        if servers:
            servers = sized(servers, demand, planning.utilization)
            deadline = deadline or default_deadline(other or demand, servers)
            planner = Planner(servers, width, deadline, reading.min_requests, seed)
            with stage("Planning"):
                holdout = HOLDOUT if planning.holdout is None else planning.holdout
                plan, figures, loads = planner.judged(demand, other, holdout)
            each["placement"] = np.array(servers.names, object)[plan[listing]]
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
