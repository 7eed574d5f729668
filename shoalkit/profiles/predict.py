"""Putting the ranks of another run into stored groups."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from shoalkit.clustering.base.stored import from_dataset
from shoalkit.errors import InputError
from shoalkit.io.files import as_names, listed
from shoalkit.io.options import ReadOptions
from shoalkit.profiles.description import as_ranges, completed, describe
from shoalkit.profiles.grouping import JITTER, ODD_GAP, take
from shoalkit.profiles.imputation import Gaps, blocks, evened
from shoalkit.profiles.readers import read_profile
from shoalkit.profiles.readers.model import Bottleneck, Profile, base_name
from shoalkit.profiles.summary import ProfileSummary
from shoalkit.profiles.workflow import about_run, publish
from shoalkit.workflows import steps
from shoalkit.workflows.cluster import ClusterOptions
from shoalkit.workflows.outputs import Outputs


def predict(
    stored: xr.Dataset, inputs: Any, outputs: Outputs, reading: ReadOptions, where: ClusterOptions
) -> ProfileSummary:
    """Publish the new run's labels and description."""
    if len(names := as_names(inputs)) != 1:
        raise InputError("a profile's groups take one run at a time; name one file or folder")
    about = stored.attrs["profile"]
    metric = None if about["metric"] == "severity" else about["metric"]
    found = read_profile(names[0], metric, reading, outputs.scratch, where.budget())
    place = _align(found, stored, names[0])
    membership = np.ones((len(found.ranks), 1))
    if "centers" in stored:
        features = stored.get_index("bottleneck").get_indexer(stored["feature"].values)
        rows, centers = take(found.values, place[features]), stored["centers"].values
        if about["gaps"]:
            usual = stored["shown"].values[:, features] >= 0.5
            with evened(rows, about["resolution"]) as even:
                Gaps(**about["gaps"]).fill(rows, even(centers * usual), stored["sizes"].values)
        with steps.computing(where) as limits:
            membership = from_dataset(stored).set_params(**limits).predict_proba(rows)
        del rows

    def widened(name: str) -> np.ndarray:
        table = np.zeros((stored.sizes["cluster"], len(found.bottlenecks)))
        table[:, place] = stored[name].values
        return table

    result = describe(found, membership, about["threshold"], widened("expected") > 0)
    low, high, labels = widened("lowest"), widened("highest"), result["labels"].values
    margin = np.maximum(ODD_GAP * about["resolution"], 2 * JITTER * high)
    unlike = np.empty(len(labels), bool)
    for block in blocks(found.values):
        rows, own = found.values[block], labels[block]
        unlike[block] = ((rows > (high + margin)[own]) | (rows < (low - margin)[own])).any(axis=1)
    result = completed(result.assign(unlike=("process", unlike)), found, about | about_run(found))
    result.attrs["summary"]["unlike"] = as_ranges(found.ranks[unlike])
    return publish(outputs, result.assign_attrs(source=names))


def _align(found: Profile, stored: xr.Dataset, name: str) -> np.ndarray:
    """Each stored bottleneck's column in `found`, which gains empty ones for those it lacks."""
    parts = (stored[part].values for part in ("name", "region", "source", "within"))
    known = [Bottleneck(*b) for b in zip(*parts, strict=True)]
    place = np.full(len(known), -1)
    # Match by name, region and line first. Functions may then match on any line, as code moves.
    keys: list[Any] = [lambda b: (b.name, b.region, base_name(b.source))]
    keys += [lambda b: (b.name, b.region)] if found.whole is not None else []
    for key in keys:
        free: dict[Sequence[str], list[int]] = {}
        for j in np.setdiff1d(np.arange(len(found.bottlenecks)), place):
            free.setdefault(key(found.bottlenecks[j]), []).append(j)
        for i in np.flatnonzero(place < 0):
            place[i] = matches.pop(0) if (matches := free.get(key(known[i]))) else -1
    absent = np.flatnonzero(place < 0)
    if len(absent) == len(known) > 0 and found.bottlenecks:
        raise InputError(
            f"{name} has none of the result's bottlenecks: it has {listed(found.titles(), 3)}, "
            f"and the result {listed(list(stored['bottleneck'].values), 3)}"
        )
    unnamed = known and all(b.name.isdigit() and not b.region for b in known)
    if unnamed and len(known) != len(found.bottlenecks):
        raise InputError(
            f"the result has {len(known)} unnamed columns, but {name} has {len(found.bottlenecks)}"
        )
    if len(absent):
        place[absent] = len(found.bottlenecks) + np.arange(len(absent))
        found.values = np.pad(found.values, ((0, 0), (0, len(absent))))
        found.bottlenecks += [known[i] for i in absent]
    return place
