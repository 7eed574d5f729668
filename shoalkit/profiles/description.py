"""The description of a run's groups: the result's variables, and the summary made from them."""

from typing import Any

import numpy as np
import xarray as xr

from shoalkit.profiles.balance import balance
from shoalkit.profiles.grouping import JITTER
from shoalkit.profiles.imputation import Totals, blocks
from shoalkit.profiles.readers.model import Bottleneck, Profile

MAX_HIGHLIGHTS = 3  # entries in a group's lists `apart` and `on_some_ranks`, to keep them short
# A bottleneck is listed `on_some_ranks` if one rank is this far above the group's mean (empirical).
MIN_EXCESS_RESOLUTIONS = 2
TABLE = ("cluster", "bottleneck")


def describe(
    profile: Profile, membership: np.ndarray, threshold: float, expected: np.ndarray | None = None
) -> xr.Dataset:
    """`expected` marks what each group predicts, where that comes from another run."""
    values, ranks, k = profile.values, profile.ranks, membership.shape[1]
    labels = membership.argmax(axis=1).astype(np.int32)
    totals = Totals.of(values, labels, k)
    mean, sizes = totals.mean, totals.sizes
    expected = totals.level > threshold if expected is None else expected
    lowest, highest = np.full(mean.shape, np.inf), np.full(mean.shape, -np.inf)
    worst, distance = np.zeros(mean.shape, np.intp), np.empty(len(values))
    predicted = np.empty(values.shape, bool)
    for block in blocks(values):
        rows, own = values[block], labels[block]
        distance[block] = np.square(rows - mean[own]).sum(axis=1)
        predicted[block] = expected[own] & (rows == 0)
        for group in np.unique(own):
            at = np.flatnonzero(own == group)
            top = rows[at].max(axis=0)
            found = block.start + at[rows[at].argmax(axis=0)]
            worst[group] = np.where(top > highest[group], found, worst[group])
            highest[group] = np.maximum(highest[group], top)
            lowest[group] = np.minimum(lowest[group], rows[at].min(axis=0))
    members = [np.flatnonzero(labels == group) for group in range(k)]
    none = -1 if ranks.dtype.kind == "i" else ""
    central = [ranks[at[distance[at].argmin()]] if len(at) else none for at in members]
    with np.errstate(invalid="ignore", divide="ignore"):
        others = (totals.sums.sum(axis=0) - totals.sums) / (len(values) - sizes)
    priority = np.argsort(np.argsort(-mean, axis=1, kind="stable"), axis=1) + 1
    about = {
        part: ("bottleneck", np.array([b[i] for b in profile.bottlenecks], object))
        for i, part in enumerate(Bottleneck._fields)
    }
    return xr.Dataset(
        {
            "labels": ("process", labels),
            "membership": (("process", "cluster"), membership),
            "observed": (("process", "bottleneck"), values),
            "predicted": (("process", "bottleneck"), predicted),
            "sizes": ("cluster", sizes[:, 0]),
            "ranks": ("cluster", np.array([as_ranges(ranks[at]) for at in members], object)),
            "representative": ("cluster", np.array(central, ranks.dtype)),
            "severity": (TABLE, mean),
            "priority": (TABLE, np.where(mean > threshold, priority, 0).astype(np.int32)),
            "expected": (TABLE, expected),
            "others": (TABLE, others),
            "shown": (TABLE, totals.counts / np.maximum(sizes, 1)),
            "lowest": (TABLE, np.where(sizes, lowest, 0)),
            "highest": (TABLE, np.where(sizes, highest, 0)),
            "worst": (TABLE, np.where(sizes, ranks[worst], none).astype(ranks.dtype)),
        },
        {
            "process": ranks,
            "cluster": np.arange(k),
            "bottleneck": np.array(profile.titles(), object),
            **about,
        },
    )


def as_ranges(ranks: np.ndarray) -> str:
    """Such as "0-15,32". Ranks with names are listed."""
    if ranks.dtype.kind != "i" or not len(ranks):
        return ",".join(map(str, ranks))
    ranks = np.sort(ranks)
    starts = np.flatnonzero(np.diff(ranks, prepend=ranks[0] - 2) > 1)
    runs = zip(ranks[starts].tolist(), ranks[np.roll(starts - 1, -1)].tolist(), strict=True)
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)


def completed(result: xr.Dataset, profile: Profile, about: dict[str, Any]) -> xr.Dataset:
    """`result` with the run's balance, and with its summary as an attribute."""
    variables, figures = balance(profile)
    summary = _summarize(result, about, profile.notes) | figures
    return result.assign(variables.data_vars).assign_attrs(profile=about, summary=summary)


def _summarize(result: xr.Dataset, about: dict[str, Any], notes: list[str]) -> dict[str, Any]:
    """The groups in plain values, ready for JSON."""
    means = result["severity"].values[result["sizes"].values > 0]
    alike = np.ptp(means, axis=0) < np.maximum(about["resolution"], JITTER * means.max(axis=0))
    common = alike & (means > about["threshold"]).all(axis=0) & (len(means) > 1)
    return {
        "n_samples": result.sizes["process"],
        "n_skipped": 0,
        "n_features": result.sizes["bottleneck"],
        "n_clusters": result.sizes["cluster"],
        "sizes": result["sizes"].values.tolist(),
        "profile": about,
        "highest": float(result["highest"].values.max(initial=0)),
        "in_every_group": result["bottleneck"].values[common].tolist(),
        "groups": [_group(result, int(j), about) for j in np.flatnonzero(result["sizes"].values)],
        "notes": notes,
    }


def _group(result: xr.Dataset, number: int, about: dict[str, Any]) -> dict[str, Any]:
    group = result.isel(cluster=number)
    mean, highest = group["severity"].values, group["highest"].values
    threshold, resolution = about["threshold"], about["resolution"]
    facts = ("name", "region", "source", "severity", "lowest", "highest", "worst", "others")
    columns = {fact: group[fact].values for fact in ("bottleneck", *facts)}

    def entry(j: int) -> dict[str, Any]:
        found = {fact: column[j : j + 1].tolist()[0] for fact, column in columns.items()}
        return found | ({} if np.isfinite(found["others"]) else {"others": None})

    def largest(scores: np.ndarray, chosen: np.ndarray) -> list[int]:
        return [j for j in np.argsort(-scores, kind="stable") if chosen[j]]

    contrast = np.nan_to_num(np.abs(mean - group["others"].values))
    apart = largest(contrast, (contrast >= resolution) & (contrast >= contrast.max(initial=0) / 4))
    excess = highest - mean >= MIN_EXCESS_RESOLUTIONS * resolution
    uneven = (mean <= threshold) & (highest > threshold) & excess
    members, predicted = np.flatnonzero(result["labels"].values == number), []
    flags = result["predicted"].values[members]
    for j in largest(mean, flags.max(axis=0)):
        ranks = result["process"].values[members[flags[:, j]]]
        title = columns["bottleneck"][j]
        predicted.append({"bottleneck": title, "count": len(ranks), "ranks": as_ranges(ranks)})
    return {
        "cluster": number,
        "size": len(members),
        "ranks": group["ranks"].item(),
        "representative": group["representative"].item(),
        "bottlenecks": [entry(j) for j in largest(mean, mean > threshold)],
        "apart": [entry(j) for j in apart[:MAX_HIGHLIGHTS]],
        "on_some_ranks": [entry(j) for j in largest(highest, uneven)[:MAX_HIGHLIGHTS]],
        "predicted": predicted,
    }
