"""The kinds of result, and the package that holds each one's code.

A package has `summary.py`, whose `SUMMARY` is its subclass of `results.summary.Summary`. That of an
estimator also has `estimator.py`, and `options.py`, whose `COMMAND` describes its command. Each is
imported only when it is needed, so that --help loads no numerical library.
"""

from importlib import import_module
from typing import Any, NamedTuple

from shoalkit.errors import InputError


class Kind(NamedTuple):
    package: str
    estimator: str | None = None  # its class; applications have none of their own
    predicts: bool = False  # whether the package's `predict.py` replaces the general workflow
    any_width: bool = False  # whether new rows may be longer or shorter than the fitted ones


KINDS = {
    "kmeans": Kind("clustering.kmeans", "KMeans"),
    "fuzzy": Kind("clustering.fuzzy", "FuzzyCMeans"),
    "mixture": Kind("clustering.mixture", "GaussianMixture"),
    "series": Kind("clustering.series", "SeriesClusterer", any_width=True),
    "profile": Kind("profiles", predicts=True),
    "services": Kind("services", any_width=True),
}

# Each estimator's module within shoalkit, by the name of its class.
ESTIMATORS = {k.estimator: f"{k.package}.estimator" for k in KINDS.values() if k.estimator}


def find(kind: str) -> Kind:
    if kind not in KINDS:
        raise InputError(f"this release knows no result of the kind {kind!r}; upgrade shoalkit")
    return KINDS[kind]


def module_of(kind: str, name: str) -> Any:
    return import_module(f"shoalkit.{find(kind).package}.{name}")
