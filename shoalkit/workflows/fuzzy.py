"""The fuzzy job: the general fit, with memberships in the result on request."""

from typing import Any

import xarray as xr

from shoalkit.clustering.fuzzy.estimator import FuzzyCMeans
from shoalkit.io.files import Paths
from shoalkit.io.options import ReadOptions
from shoalkit.workflows.cluster import ClusterOptions
from shoalkit.workflows.fit import fit
from shoalkit.workflows.options import FuzzyOptions, FuzzyOutput


def fuzzy(
    inputs: Paths,
    output: FuzzyOutput,
    settings: FuzzyOptions,
    reading: ReadOptions,
    where: ClusterOptions,
) -> dict[str, Any]:
    """Cluster the inputs into a result store, and give the summary."""

    def extras(estimator: FuzzyCMeans, features: xr.DataArray) -> dict[str, xr.DataArray]:
        return {"memberships": estimator.predict_proba(features)} if output.memberships else {}

    return fit(FuzzyCMeans(**settings.settings()), inputs, output, reading, where, extras)
