"""Open, fit, write, score, summarise: the workflow behind every estimator's command."""

import warnings
from typing import Any

import xarray as xr

from shoalkit.budget import Budget
from shoalkit.errors import InputError, SpreadWarning
from shoalkit.io.arrays.screen import check_missing
from shoalkit.io.data import as_anomalies, read
from shoalkit.io.files import Paths
from shoalkit.io.options import ReadOptions
from shoalkit.io.tables import encode
from shoalkit.kinds import KINDS
from shoalkit.options import Output
from shoalkit.results.summary import Summary
from shoalkit.results.summary.fields import MOST_LISTED_FEATURES
from shoalkit.workflows import steps
from shoalkit.workflows.cluster import ClusterOptions
from shoalkit.workflows.describe import describe, describe_stability
from shoalkit.workflows.outputs import reserve


def fit(
    estimator: Any, inputs: Paths, to: Output, reading: ReadOptions, where: ClusterOptions
) -> Summary:
    """Cluster the inputs into a result store."""
    estimator._check_settings()  # now, not after a long read
    with reserve(to, inputs) as outputs:
        # Reading comes first, so that bad input is refused before any batch job is queued.
        series = KINDS[estimator.kind].any_width
        data = read(inputs, reading, outputs.scratch, where.threads, None, where.memory, series)
        if "encoding" in data.attrs and getattr(estimator, "standardize", None) == "auto":
            estimator.standardize = False  # encoding has scaled the columns already
        steps.allow_ragged(estimator, reading, data)
        if to.distances:
            steps.check_distances(data)
        if to.stability:
            from shoalkit.clustering.selection.resampling import check_stability

            check_stability(estimator, data["features"])

        with steps.computing(where) as limits, warnings.catch_warnings():
            if getattr(estimator, "standardize", None) is False:  # so the units are meant
                warnings.simplefilter("ignore", SpreadWarning)
            data = as_anomalies(data, where.memory, keep=bool(limits))  # limits: no cluster
            features = data["features"].assign_attrs(separate_quantities=_separate_quantities(data))
            if limits.get("memory_limit"):  # --memory is for the libraries too
                limits["memory_limit"] = Budget(where.memory).spare
            weights = steps.weights(data)
            steps.fit_resumably(estimator.set_params(**limits), features, outputs, **weights)
            summary = Summary.of(estimator.kind, estimator.summary() | steps.about_input(data))
            wanted = summary.n_samples - (summary.n_filtered or 0)
            if 2 * estimator.n_skipped_ > wanted and not reading.allow_missing:
                try:
                    check_missing(features)
                except InputError:
                    outputs.main.checkpoint.unlink(missing_ok=True)  # the next run's columns differ
                    raise
            model = estimator.to_dataset().assign(to.variables(estimator, features))
            if to.distances:
                model = model.assign(steps.distances(estimator, features).data_vars)
            if "feature" in features.coords:
                model = model.assign_coords(feature=features["feature"].variable)
            written = outputs.write(steps.with_labels(model, estimator.labels_, data))
            if to.stability:
                outputs.add(describe_stability(summary, estimator, features, weights))

        centers = model["centers"].values
        outputs.add(describe(summary, data, written))
        if len(centers.T) > MOST_LISTED_FEATURES:
            summary.feature_weights = None
        elif "feature_weights" in model:  # columns known by their place in the file, too
            summary.feature_weights = model["feature_weights"].to_series().rename(str).to_dict()
        if encoding := data.attrs.get("encoding"):
            summary.profiles = encode.describe(centers, model["sizes"].values, encoding)
        outputs.publish(summary, data.attrs | model.attrs, written, summary.id)
    summary.centers = steps.listed_centers(centers)  # the store has them as an array
    return summary


def _separate_quantities(data: xr.Dataset) -> bool:
    """A table's columns are different things, unless they are headed by times or wavelengths."""
    columns = data.attrs["columns"]
    words = (letter.isalpha() for name in columns["used"] for letter in name)
    return bool(columns.get("table")) and (not columns["named"] or any(words))
