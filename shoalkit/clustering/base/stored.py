"""A fitted estimator as an `xarray.Dataset` of plain arrays and JSON attributes, and back."""

from importlib import import_module
from typing import Any

import numpy as np
import xarray as xr

from shoalkit.clustering.base.projection import project_prototypes
from shoalkit.clustering.base.settings import plain
from shoalkit.errors import InputError

ESTIMATORS = ("KMeans", "FuzzyCMeans", "SeriesClusterer")

# Fitted arrays: the attribute, its variable and its dimensions.
ARRAYS = {
    "cluster_centers_": ("centers", ("cluster", "feature")),
    "sizes_": ("sizes", ("cluster",)),
    "scale_": ("scale", ("feature",)),
    "feature_mean_": ("feature_mean", ("feature",)),
    "feature_std_": ("feature_std", ("feature",)),
    "feature_weights_": ("feature_weights", ("feature",)),
    "shifts_": ("shifts", ("iteration",)),
    "search_history_": ("search_history", ("generation",)),
    "seed_centers_": ("seed_centers", ("cluster", "feature")),
    "shapes_": ("shapes", ("cluster", "feature")),
    "spread_": ("spread", ("cluster", "feature")),
    "subcluster_labels_": ("subcluster_labels", ("subcluster",)),
    "subcluster_counts_": ("subcluster_counts", ("subcluster",)),
    "subcluster_sums_": ("subcluster_sums", ("subcluster", "feature")),
    "subcluster_squares_": ("subcluster_squares", ("subcluster", "feature")),
    "subcluster_levels_": ("subcluster_levels", ("subcluster", "moment")),
}
# Fitted values, each an attribute of the dataset under its name less the underscore.
VALUES = (
    *("inertia_", "n_iter_", "n_samples_", "n_skipped_", "seed_", "fingerprint_"),
    *("k_scores_", "k_at_edge_", "worker_seconds_", "moves_"),
    *("m_", "objective_", "validity_"),
    *("threshold_", "distortion_", "provisional_"),
)


def to_dataset(estimator: Any) -> xr.Dataset:
    fitted = vars(estimator)
    variables = {name: (dims, fitted[key]) for key, (name, dims) in ARRAYS.items() if key in fitted}
    # Worked out only now, so that a fit does not wait for it.
    variables |= project_prototypes(estimator) if "shapes_" in fitted else estimator._projection()
    coords: dict[str, Any] = {"cluster": np.arange(estimator.n_clusters_)}
    if "feature_names_in_" in fitted:
        coords["feature"] = fitted["feature_names_in_"]
    attrs = {
        "estimator": type(estimator).__name__,
        "settings": estimator._settings(),
        "scores": estimator.scores_,
        **{key[:-1]: plain(fitted[key]) for key in VALUES if key in fitted},
    }
    return xr.Dataset(variables, coords, attrs)


def from_dataset(dataset: xr.Dataset) -> Any:
    attrs = dataset.attrs
    if attrs.get("estimator") not in ESTIMATORS:
        raise InputError(f"the result holds an unknown estimator, {attrs.get('estimator')!r}")
    kind = getattr(import_module("shoalkit"), attrs["estimator"])
    settings = dict(attrs["settings"])
    if isinstance(settings.get("init"), dict):
        settings["init"] = kind._search_settings(**settings["init"])
    estimator = kind(**settings, random_state=attrs["seed"])
    fitted = vars(estimator)
    fitted |= {key: dataset[name].values for key, (name, _) in ARRAYS.items() if name in dataset}
    fitted |= {key: attrs[key[:-1]] for key in VALUES if key[:-1] in attrs}
    fitted["_scores"] = attrs["scores"]
    plane = [name for name in map(str, dataset) if name.startswith("projection")]
    fitted["_projection"] = {name: dataset[name].variable.compute() for name in plane}.copy
    fitted["n_clusters_"], fitted["n_features_in_"] = dataset["centers"].shape
    if "feature" in dataset.coords and dataset["feature"].dtype.kind in "OUT":
        fitted["feature_names_in_"] = dataset["feature"].values.astype(object)
    return estimator
