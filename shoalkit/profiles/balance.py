"""Where a run's time goes: the POP efficiencies, the stragglers, and totals by function.

The rank that spends longest in an MPI call is usually waiting for another. The ranks that hold up a
run are those that spend longest outside communication. All times are in percent of the run.
"""

from collections import defaultdict
from typing import Any

import numpy as np
import xarray as xr
from scipy.stats import median_abs_deviation

from shoalkit.profiles.readers.model import Profile

# Round numbers, not tuned. A straggler computes at least MIN_EXCESS longer than the mean rank, and
# is either an outlier or within TOP_SHARE of the way from the slowest rank down to the mean.
MIN_EXCESS = 2.0
OUTLIER_DEVIATIONS = 5  # above the median; normal noise passes this once in 3 million ranks
TOP_SHARE = 0.25
MIN_CAUSE_SHARE = 0.05  # of the stragglers' excess, for a function to be named as a cause
# The summary's lists are cut to these lengths. The result's variables are whole.
MAX_STRAGGLERS, MAX_CAUSES, MAX_FUNCTIONS = 1024, 5, 20


def balance(profile: Profile) -> tuple[xr.Dataset, dict[str, Any]]:
    """The result's variables and the summary's keys. A list of findings has no times to split."""
    result, summary = xr.Dataset(), dict[str, Any](stragglers=[])
    if profile.elapsed is None or profile.waiting is None:
        if profile.whole:  # a count, such as visits
            result = _functions(profile, 1, np.zeros(0, np.intp))
            summary["functions"] = _largest(result, "severity", MAX_FUNCTIONS)
        return result, summary
    scale = 100 / profile.elapsed.max()
    waiting = profile.waiting * scale
    computing = np.maximum(profile.elapsed * scale - waiting, 0)
    late = stragglers(computing)
    result = _functions(profile, scale, late).assign(
        computing=("process", computing),
        waiting=("process", waiting),
        stragglers=("straggler", profile.ranks[late]),
    )
    mean, most = float(computing.mean()), float(computing.max())
    figures = {
        "computing": mean,
        "waiting": float(waiting.mean()),
        "slowest": profile.ranks[[computing.argmax()]].tolist()[0],
        "slowest_computing": most,
    }
    # Unless communication was recorded, waiting passes for work and every run looks balanced.
    if waiting.any() and most:
        figures |= {
            "load_balance": mean / most,
            "communication_efficiency": most / 100,
            "parallel_efficiency": mean / 100,
            "saving": most - mean,
        }
        if profile.whole:
            figures["saving_time"] = (most - mean) / 100 * profile.whole
    least = MIN_CAUSE_SHARE * (computing[late].mean() - mean) if len(late) else np.inf
    causes = (result["function_excess"] >= least) & ~result["function_communicates"]
    return result, {
        "balance": figures,
        "stragglers": profile.ranks[late[:MAX_STRAGGLERS]].tolist(),
        "n_stragglers": len(late),
        "causes": _largest(result.isel(function=causes.values), "excess", MAX_CAUSES),
        "functions": _largest(result, "severity", MAX_FUNCTIONS),
    }


def stragglers(computing: np.ndarray) -> np.ndarray:
    """The positions of the ranks that the others wait for, slowest first."""
    mean, most = computing.mean(), computing.max()
    spread = median_abs_deviation(computing, scale="normal")
    least = min(
        np.median(computing) + OUTLIER_DEVIATIONS * spread, most - TOP_SHARE * (most - mean)
    )
    late = np.flatnonzero(computing >= max(least, mean + MIN_EXCESS))
    return late[np.argsort(-computing[late], kind="stable")]


def _functions(profile: Profile, scale: float, late: np.ndarray) -> xr.Dataset:
    """Each function's severity summed over its call paths: its statistics over the ranks."""
    paths = defaultdict(list)
    for column, bottleneck in enumerate(profile.bottlenecks):
        paths[bottleneck.name].append(column)
    figures = np.zeros((4, len(paths)))
    for j, columns in enumerate(paths.values()):
        total = sum(profile.values[:, column].astype(float) for column in columns) * scale
        mean = np.mean(total)
        excess = np.take(total, late).mean() - mean if len(late) else 0
        figures[:, j] = mean, np.min(total), np.max(total), excess
    variables: dict[str, Any] = dict(
        zip(("severity", "lowest", "highest", "excess"), figures, strict=True),
        paths=[len(columns) for columns in paths.values()],
        communicates=[profile.bottlenecks[first].communicates for first, *_ in paths.values()],
    )
    return xr.Dataset(
        {f"function_{name}": ("function", values) for name, values in variables.items()},
        {"function": np.array(list(paths), object)},
    )


def _largest(result: xr.Dataset, figure: str, count: int) -> list[dict[str, Any]]:
    order = np.argsort(-result[f"function_{figure}"].values, kind="stable")[:count]
    names = [str(name) for name in result.variables if str(name).startswith("function")]
    columns = {n.removeprefix("function_"): result[n].values[order].tolist() for n in names}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
