"""A fitted estimator as an `xarray.Dataset` of plain arrays and JSON attributes, and back."""

import warnings
from importlib import import_module
from typing import Any

import numpy as np
import xarray as xr

from shoalkit.clustering.base.estimator import Clusterer
from shoalkit.clustering.base.settings import plain
from shoalkit.errors import InputError
from shoalkit.features import Features
from shoalkit.io.origin import Origin
from shoalkit.io.output.netcdf import ResultDataset


def to_dataset(estimator: Clusterer) -> xr.Dataset:
    fitted, arrays = vars(estimator), estimator._stored_arrays
    variables = {
        name: (dims[: fitted[key].ndim], fitted[key])
        for key, (name, dims) in arrays.items()
        if key in fitted
    }
    coords = {"cluster": np.arange(estimator.n_clusters_), **estimator._features.coords()}
    attrs = {
        "estimator": type(estimator).__name__,
        "kind": estimator.kind,
        "settings": estimator._settings(),
        "scores": estimator.scores_,
        **{key[:-1]: plain(fitted[key]) for key in estimator._stored_values if key in fitted},
    }
    try:
        variables |= estimator._projection()
    except Exception as error:  # only a plot needs it, so it is no reason to lose the fit
        warnings.warn(f"the result has no projection: {error!r}", stacklevel=3)
    result = ResultDataset(variables, coords, attrs)
    return estimator._origin.added_to(result, estimator._features) if estimator._origin else result


def from_dataset(result: xr.Dataset) -> Any:
    attrs = result.attrs
    kind = getattr(import_module("shoalkit"), str(attrs.get("estimator")), None)
    if not (isinstance(kind, type) and issubclass(kind, Clusterer)):
        raise InputError(f"the result holds an unknown estimator, {attrs.get('estimator')!r}")
    estimator: Any = kind(**attrs["settings"], random_state=attrs["seed"])
    fitted, arrays = vars(estimator), kind._stored_arrays
    fitted |= {key: result[name].values for key, (name, _) in arrays.items() if name in result}
    fitted |= {key: attrs[key[:-1]] for key in kind._stored_values if key[:-1] in attrs}
    estimator.n_clusters_ = result.sizes["cluster"]
    estimator._format_1 = attrs.get("shoalkit_format") == 1
    estimator._keep_features(Features.of_xarray(result["centers"]))
    if "labels" in result:
        estimator.labels_ = result["labels"]
    if "grid" in attrs:
        estimator.feature_dim = attrs["grid"]["feature_dim"]
    estimator._origin = Origin.of_store(result)
    estimator._restore(result)
    return estimator
