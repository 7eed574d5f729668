"""From a parallel run's profile to its groups of ranks and their bottlenecks."""

from contextlib import ExitStack
from dataclasses import asdict
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import xarray as xr

from shoalkit.budget import Budget
from shoalkit.clustering.base.settings import check_number
from shoalkit.io.options import ReadOptions
from shoalkit.options import DEFAULT_SEED, EstimatorOptions
from shoalkit.profiles.description import describe, summarize
from shoalkit.profiles.grouping import group_ranks
from shoalkit.profiles.options import ProfileOptions, ProfileOutput, TableOptions
from shoalkit.profiles.readers import read_profile
from shoalkit.profiles.readers.model import Profile
from shoalkit.profiles.summary import ProfileSummary
from shoalkit.progress import stage
from shoalkit.workflows import steps
from shoalkit.workflows.cluster import ClusterOptions
from shoalkit.workflows.outputs import Outputs, reserve

RESOLUTION = 2.0  # at the usual threshold; a lower one asks for finer groups
LEAST_RESOLUTION = 0.02  # of the highest severity, for tables in larger units than percent


def analyze_profile(
    path_or_matrix: Any,
    *,
    threshold: float = ProfileOptions.threshold,
    metric: str | None = None,
    resolution: float | None = None,
    n_clusters: int | str = "auto",
    k_range: tuple[int, int] | None = None,
    random_state: Any = DEFAULT_SEED,
    n_jobs: int | None = None,
    **options: Any,
) -> xr.Dataset:
    """Find the ranks of a parallel run that behave alike, and what slows each group.

    Parameters
    ----------
    path_or_matrix
        A Periscope, CUBE or Caliper file, a TAU folder or a table; or severities in memory, as
        ranks by bottlenecks or as a frame of process, property, region and severity.
    threshold
        A group's bottlenecks are those with a mean severity above this.
    metric
        What to measure, if not exclusive time or the column "severity".
    resolution
        Groups differ by at least this in some severity: 2, or less with a threshold below 5.
    n_clusters, k_range, random_state, n_jobs
        As for `FuzzyCMeans`.
    **options
        How to read a table: `id` (the column of ranks), `drop`, `delimiter` and so on.

    Returns
    -------
    A Dataset with `labels(process)`, `membership(process, cluster)`, `predicted(process,
    bottleneck)`, `severity(cluster, bottleneck)` and `ranks(cluster)`, among others.
    `attrs["summary"]["groups"]` lists each group's bottlenecks in order.
    """
    _check(threshold, resolution)
    reading = ReadOptions(**asdict(TableOptions(**options)))
    with ExitStack() as stack:
        scratch = cache(lambda: Path(stack.enter_context(TemporaryDirectory(prefix="shoalkit-"))))
        found = read_profile(path_or_matrix, metric, reading, scratch, Budget())
    settings = {"n_clusters": n_clusters, "k_range": k_range, "random_state": random_state}
    return _analyze(found, threshold, resolution, settings | {"n_jobs": n_jobs})


def profile(
    path: str, to: ProfileOutput, options: ProfileOptions, table: Any, where: ClusterOptions
) -> ProfileSummary:
    """Analyse a profile into a result store."""
    _check(options.threshold, options.resolution)
    settings = EstimatorOptions(options.k, options.seed).settings()
    budget = where.budget()
    with reserve(to, path) as outputs:
        with stage("Reading"):
            reading = ReadOptions(**asdict(table))
            found = read_profile(path, options.metric, reading, outputs.scratch, budget)
        with steps.computing(where) as limits:
            result = _analyze(found, options.threshold, options.resolution, settings | limits)
        return publish(outputs, result.assign_attrs(source=[path]))


def _check(threshold: float, resolution: float | None) -> None:
    check_number("threshold", threshold, 0)
    if resolution is not None:
        check_number("resolution", resolution, 1e-12)


def _analyze(
    found: Profile, threshold: float, resolution: float | None, settings: dict[str, Any]
) -> xr.Dataset:
    highest = float(found.values.max(initial=0))
    if resolution is None:
        finer = min(threshold / ProfileOptions.threshold, 1)
        resolution = max(RESOLUTION * finer, LEAST_RESOLUTION * highest)
    about = about_run(found) | {"threshold": float(threshold), "resolution": float(resolution)}
    if not highest:
        result = describe(found, np.ones((len(found.ranks), 1)), threshold)
    else:
        with stage("Grouping"):
            groups = group_ranks(
                found.values, resolution, gappy=found.whole is None, settings=settings
            )
        result = describe(found, groups.membership, threshold)
        model = groups.estimator.to_dataset()
        model = model.assign_coords(feature=result["bottleneck"].values[groups.columns])
        result = model.assign_coords(result.coords).assign(result.data_vars)
        about |= {"gaps": groups.gaps and asdict(groups.gaps)}
    summary = summarize(result, about, found.notes)
    return result.assign_attrs(kind=ProfileSummary.kind, profile=about, summary=summary)


def about_run(found: Profile) -> dict[str, Any]:
    return {name: getattr(found, name) for name in ("format", "metric", "whole", "unit")}


def publish(outputs: Outputs, result: xr.Dataset) -> ProfileSummary:
    """A table has each rank's group, its membership of it, and the bottlenecks predicted for it."""
    summary = ProfileSummary.from_json(result.attrs["summary"])
    if outputs.keeps_store:
        outputs.write(result)
    if not outputs.table:
        return outputs.publish(summary, result.attrs)
    titles = result["bottleneck"].values
    predicted = np.array(["; ".join(titles[row]) for row in result["predicted"].values], object)
    extra = {"membership": result["membership"].max("cluster"), "predicted": ("process", predicted)}
    rows = result[["labels"]].assign(extra)
    return outputs.publish(summary, result.attrs, rows, columns=list(extra))
