"""The lifecycle of a fit, which every estimator shares."""

import warnings
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self, dataclass_transform

import numpy as np
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from shoalkit.clustering.base import settings
from shoalkit.clustering.base.checkpoint import Checkpoint
from shoalkit.clustering.base.first_pass import Scanner, Statistics, first_pass
from shoalkit.clustering.base.fit import Fit
from shoalkit.clustering.selection.result import KChoice
from shoalkit.errors import InputError, no_row_passes
from shoalkit.features import Features
from shoalkit.progress import show_progress, stage
from shoalkit.resources import limit_threads
from shoalkit.runtime.base import Runtime
from shoalkit.runtime.data.containers import (
    Locate,
    as_data,
    as_trajectories,
    for_each_row,
    is_trajectories,
)
from shoalkit.runtime.data.rows import Data
from shoalkit.runtime.data.sparse import is_sparse
from shoalkit.runtime.start import start_runtime

# For each fitted array, its attribute's name, then its variable and dimensions in a result.
StoredArrays = dict[str, tuple[str, tuple[str, ...]]]


@dataclass_transform(eq_default=False)
def with_settings[T](cls: type[T]) -> type[T]:
    """Make `__init__` from the annotated settings, and leave the rest to scikit-learn."""
    return dataclass(cls, repr=False, eq=False)


@with_settings
class Clusterer(ClusterMixin, BaseEstimator):
    """Checks settings, opens the data, makes the first pass, and leaves `_fit` to the method."""

    kind: ClassVar[str]
    _k_setting: ClassVar[str] = "n_clusters"
    _missing_rules: ClassVar[tuple[str, ...]] = ("skip", "error")
    # What a result keeps of a fit. Values become attributes, named without the underscore.
    _stored_arrays: ClassVar[StoredArrays] = {
        "cluster_centers_": ("centers", ("cluster", "feature")),
        "sizes_": ("sizes", ("cluster",)),
    }
    _stored_values: ClassVar[tuple[str, ...]] = (
        *("n_samples_", "n_skipped_", "n_filtered_", "seed_", "fingerprint_"),
        *("k_scores_", "k_at_edge_", "k_evidence_", "rival_", "worker_seconds_", "moves_"),
    )

    # A model that is loaded from a result has these, and one fitted on xarray the second.
    _format_1: ClassVar[bool] = False  # that format matched coordinates by position
    _origin: ClassVar[Any] = None  # the `io.origin.Origin` of its data

    _: KW_ONLY
    k_range: tuple[int, int] | None = None
    missing: str = "skip"
    checkpoint: Any = None
    random_state: Any = None
    n_jobs: int | None = None
    memory_limit: int | str | None = None
    feature_dim: Any = None
    verbose: bool = False

    @abstractmethod
    def _fit(self, fit: Fit, data: Data) -> None:
        """Set the centres, sizes, labels and the method's own attributes."""

    @abstractmethod
    def _labels(self, data: Data) -> Any:
        """Each row's cluster, in the input's kind of container."""

    @abstractmethod
    def _projection(self) -> dict[str, Any]:
        """The result's variables that show the clusters on a plane."""

    def predict(self, X: Any) -> Any:
        """Give each row its cluster.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            In any container that `fit` takes. Columns are matched by name or coordinate.

        Returns
        -------
        labels : array of int32, shape (n_samples,)
            -1 for a row that is left out as missing. Lazy if X is, and on its grid for xarray.
        """
        return self._labels(self._like_fitted(X))

    def summary(self) -> dict[str, Any]:
        """Describe the fit in plain numbers.

        Returns
        -------
        summary : dict
            The counts, sizes and scores, ready for JSON.
        """
        check_is_fitted(self)
        summary = {
            "n_samples": self.n_samples_,
            "n_skipped": self.n_skipped_,
            "n_features": self.n_features_in_,
            "n_clusters": self.n_clusters_,
            "sizes": self.sizes_.tolist(),
            "seed": self.seed_,
            "scores": self.scores_,
        }
        if hasattr(self, "n_filtered_"):
            summary["n_filtered"] = self.n_filtered_
        if hasattr(self, "k_scores_"):
            summary |= {"k_scores": self.k_scores_, "k_at_edge": self.k_at_edge_}
        names = [name for name in ("k_evidence", "rival") if hasattr(self, f"{name}_")]
        summary |= {name: getattr(self, f"{name}_") for name in names}
        return summary

    def to_dataset(self) -> Any:
        """Gather everything but the labels.

        Returns
        -------
        result : xarray.Dataset
            With the variables and attributes of a stored result.
        """
        from shoalkit.clustering.base.stored import to_dataset

        check_is_fitted(self)
        with limit_threads(self.n_jobs):
            return to_dataset(self)

    def _learn(self, X: Any, sample_weight: Any = None, update: bool = False) -> Self:
        """Fit, or with `update` add to the fit. A failure leaves the estimator as it was."""
        self._check_settings()
        model: Any = copy(self) if update else self._unfitted()
        data = model._like_fitted(X) if update else model._as_data(X)
        model._check_data(data)
        if data.labelled is not None and not update:
            from shoalkit.io.origin import Origin

            model._origin = Origin.of_data(X, self.feature_dim, data.layout.features)
        n_filtered = _count_filtered(data)
        checkpoint = Checkpoint(None if update else self.checkpoint)
        resumed = bool(checkpoint.about)
        seed = self.seed_ if update else self._choose_seed(checkpoint)
        about = {"estimator": type(self).__name__, **self._settings(), "random_state": seed}
        checkpoint.claim(about)

        reading = model._read(data, sample_weight, seed)
        with show_progress(self.verbose), limit_threads(self.n_jobs), reading as (runtime, stats):
            checkpoint.claim(about, stats.fingerprint)
            if resumed:
                warnings.warn(f"resumed from the checkpoint {self.checkpoint}", stacklevel=3)
            fit = Fit(runtime, stats, seed, checkpoint, self.n_jobs)
            if update:
                model._update(fit, data)
            else:
                model._begin(data, stats.n_usable, seed)
                model._fit(fit, data)

        model.n_clusters_ = len(model.cluster_centers_)
        model.n_samples_ += stats.n_rows
        model.n_skipped_ += stats.n_skipped - (n_filtered or 0)
        if n_filtered is not None:
            model.n_filtered_ = getattr(model, "n_filtered_", 0) + n_filtered
        model.fingerprint_, model.resumed_ = stats.fingerprint, resumed
        model.worker_seconds_, model.moves_ = runtime.busy, runtime.moves
        self.__dict__ = model.__dict__
        return self

    def _update(self, fit: Fit, data: Data) -> None:
        """As `_fit`, on top of the attributes of an earlier fit."""
        self._fit(fit, data)

    def _unfitted(self) -> Self:
        """A copy without an earlier fit, as not every fit sets every attribute."""
        model = copy(self)
        for name in vars(self):
            if name in ("_origin", "_format_1") or (name.endswith("_") and name[0] != "_"):
                delattr(model, name)
        return model

    def _begin(self, data: Data, n_usable: int, seed: int) -> None:
        """Set what a first fit fixes for good."""
        if (k := self._k_bounds()[0]) > n_usable:
            raise InputError(f"cannot make {k:,} clusters from n_samples={n_usable:,} usable rows")
        self.seed_, self.n_samples_, self.n_skipped_ = seed, 0, 0
        self._keep_features(data.layout.features)

    def _keep_features(self, features: Features) -> None:
        self._features, self.n_features_in_ = features, features.size
        if features.names:
            self.feature_names_in_ = np.array(features.names, object)

    def _keep_choice(self, choice: KChoice) -> None:
        self.k_scores_, self.k_at_edge_ = choice.scores, choice.at_edge
        if choice.evidence:
            self.k_evidence_ = choice.evidence

    def _restore(self, result: Any) -> None:
        """Take from a result whatever the method needs beyond what it declares as stored."""

    def _as_data(self, X: Any, locate: Locate = lambda _: None) -> Data:
        if is_trajectories(X):
            return as_trajectories(X, self.feature_dim, locate)
        data = as_data(X, self.feature_dim, locate)
        if is_sparse(data.array) and not self._takes_sparse:
            raise InputError(
                f"{type(self).__name__} cannot take sparse rows. KMeans can, and so can the other "
                "methods for rows once they are projected with pca (--pca 50); or make them dense"
            )
        return data

    @property
    def _takes_sparse(self) -> bool:
        return False

    def _like_fitted(self, X: Any) -> Data:
        """New data, with the features of the fit in their order."""
        check_is_fitted(self)
        data = self._as_data(self._origin.replay(X) if self._origin else X, self._locate)
        if self._origin and "where" in self._origin.attrs:
            data.layout = replace(data.layout, filtered=True)
        self._check_width(data)
        return data

    def _locate(self, new: Features) -> np.ndarray | None:
        fitted = self._features
        if self._format_1 and not (fitted.names and new.names) and (fitted.find(new) < 0).any():
            if not (fitted.numbered or new.numbered):
                warnings.warn(
                    "the coordinates are not the result's; going by position", stacklevel=6
                )
            return None
        return fitted.positions(new)

    def _check_width(self, data: Data) -> None:
        if data.n_features != self.n_features_in_:
            raise InputError(
                f"X has {data.n_features} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input"
            )

    def _scanner(self, data: Data, seed: int) -> Scanner:
        return Scanner(data.layout, self.missing, seed)

    def _check_data(self, data: Data) -> None:
        """Refuse settings that do not suit the data's shape, before any of it is read."""

    def _check_settings(self) -> None:
        name, k = self._k_setting, getattr(self, self._k_setting)
        if isinstance(k, str):
            settings.check_choice(name, k, ["auto"])
        else:
            settings.check_number(name, k, 1, whole=True)
        if self.k_range is not None:
            settings.check_range("k_range", self.k_range)
            if k != "auto":
                raise InputError(f"k_range needs {name}='auto'", "k_range")
        settings.check_choice("missing", self.missing, self._missing_rules)
        if not isinstance(self.random_state, np.random.RandomState | np.random.Generator | None):
            settings.check_number("random_state", self.random_state, 0, whole=True)

    def _k_bounds(self) -> tuple[int, int | None]:
        """The fewest and the most clusters allowed; None leaves the search to find its end."""
        if isinstance(k := getattr(self, self._k_setting), str):
            return (1, None) if self.k_range is None else (self.k_range[0], self.k_range[1])
        return int(k), int(k)

    def _settings(self) -> dict[str, Any]:
        """The settings that decide the result, apart from the seed."""
        left_out = (*settings.RUN_SETTINGS, "random_state")
        given = self.get_params(deep=False)
        return {name: settings.plain(given[name]) for name in given if name not in left_out}

    def _choose_seed(self, checkpoint: Checkpoint) -> int:
        if isinstance(self.random_state, int | np.integer):
            return int(self.random_state)
        if "random_state" in checkpoint.about:
            return checkpoint.about["random_state"]
        if isinstance(self.random_state, np.random.Generator):
            return int(self.random_state.integers(2**31))
        return int(check_random_state(self.random_state).randint(2**31))

    @contextmanager
    def _read(self, data: Data, weights: Any, seed: int) -> Iterator[tuple[Runtime, Statistics]]:
        """The rows that the method is to cluster, and what the first pass finds in them."""
        with self._open(data, weights) as runtime:
            yield runtime, self._first_pass(runtime, self._scanner(data, seed))

    def _first_pass(self, runtime: Runtime, scanner: Scanner) -> Statistics:
        with stage("Reading"):
            return first_pass(runtime, scanner)

    def _open(self, data: Data, weights: Any) -> Runtime:
        rows = data.rows(self.memory_limit, self.n_jobs)
        if not len(rows):
            raise InputError("the data has no rows")
        return self._start(rows, self._weights(data, weights))

    def _start(self, rows: Any, weights: Any) -> Runtime:
        return start_runtime(rows, weights, self.n_jobs, self.memory_limit)

    def _weights(self, data: Data, weights: Any) -> Any:
        return None if weights is None else for_each_row(data, weights, "sample_weight")

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        """A notebook shows the clusters once there are any, and until then the settings."""
        if not self.__sklearn_is_fitted__():
            return super()._repr_mimebundle_(**options)
        from shoalkit.plots.page import card

        return {"text/plain": repr(self), "text/html": card(self)}

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "cluster_centers_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing != "error"
        tags.input_tags.sparse = self._takes_sparse
        return tags


def _count_filtered(data: Data) -> int | None:
    """How many rows failed the cut of `open_data`, if there was one."""
    if data.labelled is None or "selected" not in data.labelled.coords:
        return None
    rows = {dim: data.labelled.sizes[dim] for dim in data.labelled.dims[:-1]}
    selected = data.labelled["selected"].variable.set_dims(rows)
    if not (passed := int(selected.sum().values)):
        raise no_row_passes()
    return selected.size - passed
