"""From a parallel run's profile to its groups of ranks and their bottlenecks."""

import warnings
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
from shoalkit.errors import SpreadWarning
from shoalkit.io.options import ReadOptions
from shoalkit.options import DEFAULT_SEED, EstimatorOptions
from shoalkit.profiles.description import completed, describe
from shoalkit.profiles.grouping import group_ranks
from shoalkit.profiles.options import ProfileOptions, ProfileOutput, TableOptions
from shoalkit.profiles.readers import read_profile
from shoalkit.profiles.readers.model import Profile
from shoalkit.profiles.summary import ProfileSummary
from shoalkit.progress import stage
from shoalkit.resources import limit_threads
from shoalkit.workflows import steps
from shoalkit.workflows.cluster import ClusterOptions
from shoalkit.workflows.outputs import Outputs, reserve

# The default resolution, as chosen for the profiles benchmark. It shrinks with the threshold.
DEFAULT_RESOLUTION = 2.0
MIN_RESOLUTION_SHARE = 0.02  # of the highest severity, for tables in larger units than percent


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
    memory_limit: int | str | None = None,
    **options: Any,
) -> xr.Dataset:
    """Find the ranks of a parallel run that behave alike, and what slows each group.

    A bottleneck is a function or a finding at one place in the code, and its severity is what it
    costs a rank, in percent of the run. The ranks are grouped by fuzzy c-means on their
    severities [1]_. A profile of time also gives the POP efficiencies [2]_ and the stragglers.

    Parameters
    ----------
    path_or_matrix : path, array-like of shape (n_ranks, n_bottlenecks), or DataFrame
        A Periscope, CUBE or Caliper file, a TAU folder or a table. In memory, severities as an
        array, DataArray or frame, or a frame of process, property, region and severity.
    threshold : float, default=5.0
        A group's bottlenecks are those with a mean severity above this.
    metric : str, default=None
        What to measure, if not exclusive time or the column "severity".
    resolution : float, default=None
        Groups differ by at least this in some severity: 2, or less with a threshold below 5.
    n_clusters : int or "auto", default="auto"
        The number of groups.
    k_range : (int, int), default=None
        The lowest and highest number of groups for `n_clusters="auto"`.
    random_state : int, numpy.random.Generator or RandomState, default=0
        The same seed gives the same groups.
    n_jobs : int, default=None
        Threads. None takes the CPUs that this process was given, at most 8 on a login node.
    memory_limit : int or str, default=None
        Bytes, or a size such as "4GB". A profile that would not fit is refused.
    **options
        How to read a table: `id` (the column of ranks), `drop`, `delimiter` and so on.

    Returns
    -------
    result : xarray.Dataset
        `labels` (process), `membership` (process, cluster), `severity` (cluster, bottleneck),
        `ranks` (cluster) and, for a profile of time, `computing` and `waiting` (process), among
        others. `attrs["summary"]` holds what `shoalkit profile --json` prints.

    Raises
    ------
    InputError
        If the profile cannot be read or is beyond a limit, or a setting is out of range.

    References
    ----------
    .. [1] Wang, Luo, Gerndt and Petkov, Computer Engineering and Applications 49(19), 2013.
    .. [2] The POP Centre of Excellence, standard metrics, https://co-design.pop-coe.eu/metrics/.

    Examples
    --------
    Rank 5 takes 90 seconds to solve, and the others wait 30 for it.

    >>> import pandas as pd
    >>> from shoalkit import analyze_profile
    >>> seconds = pd.DataFrame({"solve": [60] * 8, "MPI_Allreduce": [40] * 8})
    >>> seconds.loc[5] = [90, 10]
    >>> result = analyze_profile(seconds)
    >>> result["ranks"].values.tolist()
    ['0-4,6-7', '5']
    >>> summary = result.attrs["summary"]
    >>> summary["stragglers"], summary["causes"][0]["function"]
    ([5], 'solve')
    >>> round(summary["balance"]["load_balance"], 2)
    0.71
    """
    _check(threshold, resolution)
    reading = ReadOptions(**asdict(TableOptions(**options)))
    settings = {"n_clusters": n_clusters, "k_range": k_range, "random_state": random_state}
    settings |= {"n_jobs": n_jobs, "memory_limit": memory_limit}
    with ExitStack() as stack, limit_threads(n_jobs):
        scratch = cache(lambda: Path(stack.enter_context(TemporaryDirectory(prefix="shoalkit-"))))
        found = read_profile(path_or_matrix, metric, reading, scratch, Budget(memory_limit))
        return _analyze(found, threshold, resolution, settings)


def profile(
    path: str, to: ProfileOutput, options: ProfileOptions, table: Any, where: ClusterOptions
) -> ProfileSummary:
    """Analyse a profile into a result store."""
    _check(options.threshold, options.resolution)
    settings = EstimatorOptions(options.k, options.seed).settings()
    budget = where.budget()
    with reserve(to, path) as outputs, limit_threads(where.threads):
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
        resolution = max(DEFAULT_RESOLUTION * finer, MIN_RESOLUTION_SHARE * highest)
    about = about_run(found) | {"threshold": float(threshold), "resolution": float(resolution)}
    if not highest:
        result = describe(found, np.ones((len(found.ranks), 1)), threshold)
    else:
        # Severities share one unit, so the columns that vary most are meant to decide.
        with stage("Grouping"), warnings.catch_warnings(action="ignore", category=SpreadWarning):
            groups = group_ranks(
                found.values, resolution, gappy=found.whole is None, settings=settings
            )
        result = describe(found, groups.membership, threshold)
        model = groups.estimator.to_dataset()
        model = model.assign_coords(feature=result["bottleneck"].values[groups.columns])
        result = model.assign_coords(result.coords).assign(result.data_vars)
        about |= {"gaps": groups.gaps and asdict(groups.gaps)}
    return completed(result, found, about).assign_attrs(kind=ProfileSummary.kind)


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
