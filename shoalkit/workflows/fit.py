"""Open, fit, write, score, summarise: the job behind every command that clusters."""

import warnings
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import xarray as xr

from shoalkit.errors import InputError, StaleCheckpoint
from shoalkit.io.arrays.reader import check_missing
from shoalkit.io.data import read
from shoalkit.io.files import Paths
from shoalkit.io.options import ReadOptions
from shoalkit.io.output import store
from shoalkit.io.output.export import export
from shoalkit.io.tables import encode
from shoalkit.workflows import steps
from shoalkit.workflows.cluster import ClusterOptions
from shoalkit.workflows.options import ResultOutput
from shoalkit.workflows.report import reported

# More variables for the result, such as memberships, from the fitted estimator and the features.
Extras = Callable[[Any, xr.DataArray], dict[str, xr.DataArray]]


@reported
def fit(
    estimator: Any,
    inputs: Paths,
    output: ResultOutput,
    reading: ReadOptions,
    where: ClusterOptions,
    extras: Extras = lambda estimator, features: {},
) -> dict[str, Any]:
    """Cluster the inputs into a result store, and give the summary."""
    estimator._check_settings()  # now, not after a long read
    with ExitStack() as stack:
        space = stack.enter_context(
            steps.reserve(output.output, output.overwrite, inputs, table=False)
        )
        table = None
        if output.export:
            table = stack.enter_context(
                steps.reserve(output.export, output.overwrite, inputs, table=True)
            )
        if output.restart:
            space.checkpoint.unlink(missing_ok=True)
        # Reading comes first, so that bad input is refused before any job is queued.
        data = read(inputs, reading, lambda: space.run, where.threads)
        features = data["features"]

        with steps.computing(where) as limits:
            estimator.set_params(checkpoint=space.checkpoint, **limits)
            weights = {"sample_weight": data["weight"]} if "weight" in data else {}
            try:
                estimator.fit(features, **weights)
            except StaleCheckpoint:
                # One killed night must not stop a scheduled job on all the nights after it.
                if not (space.witness and space.witness.overwrite):
                    raise
                warnings.warn("dropped a checkpoint for other data or settings", stacklevel=2)
                space.checkpoint.unlink()
                estimator.fit(features, **weights)
            summary = estimator.summary()
            if 2 * summary["n_skipped"] > summary["n_samples"] and not reading.allow_missing:
                try:
                    check_missing(features)
                except InputError:
                    space.checkpoint.unlink(missing_ok=True)  # the next run has other columns
                    raise
            model = estimator.to_dataset().assign(extras(estimator, features))
            if "feature" in features.coords:
                model = model.assign_coords(feature=features["feature"].variable)
            written = steps.write(space.draft, steps.with_labels(model, estimator.labels_, data))

        summary |= steps.agreement(written, data) | steps.about_input(data)
        if "feature_weights" in model:  # columns known by their place in the file, too
            summary["feature_weights"] = model["feature_weights"].to_series().rename(str).to_dict()
        if encoding := data.attrs.get("encoding"):
            summary["profiles"] = encode.describe(
                model["centers"].values, model["sizes"].values, encoding
            )
        store.seal(space.draft, "result", {**data.attrs, **model.attrs, "summary": summary})
        if table:
            export(table.draft, written, summary.get("id"), table.output)
        space.publish()
        if table:
            table.publish()
    return summary | {"centers": model["centers"].values.tolist(), "output": output.output}
