"""Choosing the number of clusters on a sample.

A scan over k finds how finely the rows are best cut. Pieces with no dip in density between them
are then joined, and the groups that are left are the answer. Rows that seem one cloud get a second
look, in rescaled columns.
"""

from functools import partial
from typing import Any

import numpy as np

from shoalkit.clustering.base.center_fit import CenterFit
from shoalkit.clustering.base.coreset import Sample
from shoalkit.clustering.base.partition import Partition
from shoalkit.clustering.base.streams import stream
from shoalkit.clustering.selection.codes import beyond_codes
from shoalkit.clustering.selection.components import group_means
from shoalkit.clustering.selection.rescaled import rescaled_groups
from shoalkit.clustering.selection.result import KChoice
from shoalkit.clustering.selection.scan import Scan
from shoalkit.clustering.selection.separation import Groups
from shoalkit.clustering.selection.view import View
from shoalkit.progress import stage
from shoalkit.resources import single_threaded_blas

MAX_CLUSTERS = 256  # where the search ends if no range is given


def choose_k(fit: CenterFit, sample: Sample, low: int, high: int | None) -> KChoice:
    """Search from `low` to `high` or, if that is None, until the score has passed its peak."""
    return fit.once("k", KChoice, partial(_choose, fit, sample, low, high))


def _choose(fit: CenterFit, sample: Sample, low: int, high: int | None) -> KChoice:
    most = max(low, min(high, len(sample)) if high else min(MAX_CLUSTERS, len(sample) // 2))
    # The matrices are small, so BLAS threads would mostly wait for each other.
    with stage("Choosing k") as report, single_threaded_blas():
        rng = stream(fit.seed, "k")
        view = View.of(sample, rng, most)
        far = int(view.far.max()) + 1  # clusters, which count towards the range
        scan = Scan(view.sample, rng, max(low - far, 1), most - far, fit.frame.unit, report)
        scan.climb(until_past_peak=high is None)
        scan.close_in()
        groups = beyond_codes(view, scan.groups())
        groups = rescaled_groups(view, groups, scan.most, rng) or groups
        labels = groups.labels if groups.k >= scan.low else scan.labels[scan.low]
        centers = group_means(sample, view.all_labels(labels))
        centers = centers[np.arange(k := max(len(centers), low)) % len(centers)]  # if any is empty
        if k - far not in scan.rows:
            scan.record(scan.rough(group_means(scan.sample, labels)))
        evidence = _evidence(groups) | {"far_clusters": far, "few_valued": len(view.codes)}
        report(0, f"k = {k}")
    table = [scan.rows[j] | {"k": j + far} for j in sorted(scan.rows)]
    cut_above = scan.peak() == scan.most and groups.k > scan.most / 2
    return KChoice(k, table, low < most and (cut_above or 1 < k == low), centers, evidence)


def _evidence(groups: Groups) -> dict[str, Any]:
    """The runner-up lies beyond whichever boundary was the closer call."""
    k = groups.k
    found = {j: b for j, b in {k: groups.weakest, k + 1: groups.refused}.items() if b}
    closer = min(found, key=lambda j: abs(found[j].separation - found[j].needed), default=None)
    return {
        "groups": k,
        "rescaled": groups.rescaled,
        "runner_up": k - 1 if closer == k else closer,
        "boundaries": [{"groups": j, **boundary._asdict()} for j, boundary in found.items()],
    }


def keeps_groups(sample: Sample, groups: np.ndarray, centers: np.ndarray) -> bool:
    """Whether other centres give each of the sample's groups a cluster of its own.

    With unequal groups, the lowest sum of squares can split one and merge two others.
    """
    shared = np.zeros((len(groups), len(centers)))
    np.add.at(shared, (Partition(sample, groups).labels, Partition(sample, centers).labels), 1)
    return len(set(shared.argmax(axis=1))) == len(groups)
