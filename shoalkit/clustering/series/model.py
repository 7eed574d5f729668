"""A fitted model of series: what it keeps, and how it takes new data."""

from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from shoalkit.clustering.base.estimator import Clusterer
from shoalkit.clustering.base.projection import project
from shoalkit.clustering.series import channels
from shoalkit.clustering.series.blend import Blend
from shoalkit.clustering.series.convolution import Convolutions
from shoalkit.clustering.series.inputs import is_list, list_as_cube
from shoalkit.clustering.series.matching import Matcher
from shoalkit.clustering.series.metrics import METRICS, Metric, typical
from shoalkit.clustering.series.odd import Tally, odd_limits
from shoalkit.clustering.series.subclusters import Subclusters, unit
from shoalkit.errors import InputError
from shoalkit.features import Features
from shoalkit.missing.objects import decoded
from shoalkit.runtime.data.containers import Locate, as_data
from shoalkit.runtime.data.rows import Data


class SeriesModel(Clusterer):
    """`SeriesClusterer` adds the settings and the fit, and documents the attributes."""

    kind = "series"
    _stored_arrays = Clusterer._stored_arrays | {
        "shapes_": ("shapes", ("cluster", "feature")),
        "spread_": ("spread", ("cluster", "feature")),
        "radii_": ("radii", ("cluster",)),
        "odd_limits_": ("odd_limits", ("cluster",)),
        "distance_counts_": ("distance_counts", ("cluster", "distance_bin")),
        "convolutions_": ("convolutions", ("convolution_constant", "convolution")),
        "subcluster_labels_": ("subcluster_labels", ("subcluster",)),
        "subcluster_counts_": ("subcluster_counts", ("subcluster",)),
        "subcluster_sums_": ("subcluster_sums", ("subcluster", "subcluster_time")),
        "subcluster_squares_": ("subcluster_squares", ("subcluster", "subcluster_time")),
        "subcluster_levels_": ("subcluster_levels", ("subcluster", "moment")),
        "subcluster_exemplars_": ("subcluster_exemplars", ("subcluster", "subcluster_time")),
    }
    _stored_values = (
        *Clusterer._stored_values,
        *("threshold_", "distortion_", "provisional_", "from_list_", "step_", "n_channels_"),
        *("metric_weights_", "convolution_scale_", "overlapping_", "n_odd_", "odd_series_"),
    )

    metric: str
    window: float
    ragged: bool

    def summary(self) -> dict[str, Any]:
        names = [
            name for name in ("overlapping", "n_odd", "odd_series") if hasattr(self, f"{name}_")
        ]
        return super().summary() | {
            "n_channels": self.n_channels_,
            "metric": self.metric_,
            "metric_weights": self.metric_weights_,
            "n_prototypes": self.n_prototypes_,
            "threshold": self.threshold_,
            "compression": self.scores_["compression"],
            "distortion": self.distortion_,
            **{name: deepcopy(getattr(self, f"{name}_")) for name in names},
        }

    @property
    def metric_(self) -> str:
        return "+".join(sorted(self.metric_weights_, reverse=True))

    @property
    def n_prototypes_(self) -> int:
        return len(self.subcluster_counts_)

    @property
    def scores_(self) -> dict[str, float]:
        """Series for each prototype, the share of variance that this loses, and the distortion."""
        found = self._subclusters
        return {
            "compression": float(found.counts.mean()),
            "compression_loss": float(np.average(found.scatter, weights=found.counts)),
            "distortion": self.distortion_,
        }

    # What a fit leaves

    threshold_: float
    subcluster_counts_: np.ndarray
    subcluster_sums_: np.ndarray

    def _begin(self, data: Data, n_usable: int, seed: int) -> None:
        super()._begin(data, n_usable, seed)
        self.n_channels_ = max(len(self._features.by_channel()), 1)

    def _keep_blend(self, blend: Blend) -> None:
        self.metric_weights_ = blend.weights
        if blend.convolutions:
            self.convolutions_, self.convolution_scale_ = blend.convolutions.constants, blend.scale
        elif hasattr(self, "convolutions_"):
            del self.convolutions_, self.convolution_scale_

    def _keep_clusters(
        self, found: Subclusters, clusters: np.ndarray, distances: np.ndarray
    ) -> None:
        metric = self._blend.aligned
        members = [np.flatnonzero(clusters == j) for j in range(clusters.max() + 1)]
        outlines = [typical(metric, found, group, distances) for group in members]
        self.shapes_, self.spread_ = self._at_full_length(np.stack(outlines, axis=1))
        totals = found.merged(clusters)
        levels = (totals.levels / totals.counts[:, None]).reshape(len(members), -1, 2)
        centers = levels[..., :1] + levels[..., 1:] * metric.cube(self.shapes_)
        self.cluster_centers_, self.subcluster_labels_ = centers.reshape(len(members), -1), clusters
        for name, values in vars(found).items():
            setattr(self, f"subcluster_{name}_", values)

    def _keep_tally(self, tally: Tally) -> None:
        """Add a batch to the totals of any earlier ones."""
        sizes, counts = tally.histogram.sum(axis=1), tally.histogram.copy()
        squares, distortion = tally.squares.astype(float), tally.distortion
        if hasattr(self, "sizes_"):
            sizes[: len(self.sizes_)] += self.sizes_
            distortion += self.distortion_
        if hasattr(self, "radii_"):  # which a result of format 1 lacks
            counts[: len(self.radii_)] += self.distance_counts_
            earlier = np.nan_to_num(self.radii_) ** 2 * self.distance_counts_.sum(axis=1)
            squares[: len(earlier)] += earlier
        self.sizes_: np.ndarray = sizes
        self.distortion_: float = distortion
        self.distance_counts_: np.ndarray = counts
        with np.errstate(invalid="ignore"):
            self.radii_: np.ndarray = np.sqrt(squares / counts.sum(axis=1))
        self.odd_limits_ = odd_limits(counts)
        self.n_odd_, self.odd_series_ = tally.odd(self.odd_limits_, self.radii_)

    def _drop_distances(self) -> None:
        for name in ("radii_", "odd_limits_", "distance_counts_", "n_odd_", "odd_series_"):
            delattr(self, name)

    def _restore(self, result: Any) -> None:
        # Results from before this setting existed took every missing end for a shorter series.
        self.ragged = result.attrs["settings"].get("ragged", True)
        if "subcluster_exemplars" not in result:  # format 1
            self.subcluster_exemplars_ = unit(self.subcluster_sums_)
            self.n_channels_, self.metric_weights_ = 1, {self.metric: 1.0}

    def _projection(self) -> dict[str, Any]:
        """No sample is kept, so the subclusters stand for the series."""
        found, labels = self._subclusters, self.subcluster_labels_
        width = found.sums.shape[1]
        means = found.means * np.sqrt(width)
        # `shapes_` are means of aligned series, so they need not lie among these points.
        totals = [(labels == j) * found.counts for j in range(self.n_clusters_)]
        centers = [
            np.average(means, axis=0, weights=counts) if counts.any() else shape
            for counts, shape in zip(totals, self._averaged_shapes, strict=True)
        ]
        plane = project(means, labels, np.array(centers), np.ones(width))
        dims, axes = plane["projection_axes"]
        return plane | {"projection_axes": (dims, self._at_full_length(axes) / self._step)}

    # New data

    def _labels(self, data: Data) -> Any:
        return data.per_row(self._matcher(), np.int32, missing=self.missing, n_jobs=self.n_jobs)

    def _own_distances(self, X: Any) -> Any:
        """The distance, the outlier score and the label on a last axis, from one read of X."""
        data = self._like_fitted(X)
        radii = getattr(self, "radii_", np.full(self.n_clusters_, np.nan))
        measure = partial(self._matcher().own_distances, radii)
        return data.per_row(measure, None, 3, missing=self.missing, n_jobs=self.n_jobs)

    def _matcher(self) -> Matcher:
        model = self._blend, self._subclusters, self.subcluster_labels_, self._averaged_shapes
        return Matcher(*model, step=self._step, missing=self.missing, ragged=self.ragged)

    def _as_data(self, X: Any, locate: Locate | None = None) -> Data:
        X, fitted = decoded(X), locate is not None
        locate = locate or channels.channel_order
        if is_list(X):
            if not fitted:
                self.from_list_ = True
            X = list_as_cube(X, self._n_times if fitted else None, self.ragged, self.missing)
            X = X[:, :, 0] if X.shape[2] == 1 else X
        if hasattr(X, "dims"):
            single = fitted and self.n_channels_ == 1
            named = self.feature_dim if single else channels.feature_dims(X, self.feature_dim)
            return as_data(X, named, locate)
        if getattr(X, "ndim", 0) != 3:
            return super()._as_data(X, locate)
        if 1 in X.shape[1:]:  # as tslearn and aeon hold series with one channel
            return super()._as_data(X.reshape(len(X), -1), locate)
        rows, features = channels.flattened(X, fitted)
        places = locate(features)
        data = super()._as_data(rows, lambda _: places)
        if places is None:
            data.layout = replace(data.layout, features=features)
        return data

    def _locate(self, new: Features) -> np.ndarray | None:
        return channels.locate_channels(self._features, new, self.ragged)

    def _check_width(self, data: Data) -> None:
        if data.n_features != self.n_features_in_ and not (
            self.ragged or hasattr(self, "from_list_")
        ):
            found = f"X has {data.n_features} features, but SeriesClusterer is expecting "
            found += f"{self.n_features_in_} features as input"
            if self.n_channels_ > 1:
                found = f"the series have {data.n_features // self.n_channels_} times, but those "
                found += f"of the fit had {self._n_times}"
            raise InputError(
                f"{found}. Give missing readings as NaN; to stretch series of other lengths, pass "
                "a list or fit with ragged=True (--ragged)"
            )

    # The fitted attributes in other forms

    @property
    def _n_times(self) -> int:
        return self.n_features_in_ // self.n_channels_

    @property
    def _step(self) -> int:
        """How many times are averaged into one."""
        return getattr(self, "step_", 1)

    def _at_full_length(self, values: np.ndarray) -> np.ndarray:
        cube = self._blend.aligned.cube(values).repeat(self._step, axis=-1)
        return cube[..., : self._n_times].reshape(*values.shape[:-1], -1)

    @property
    def _averaged_shapes(self) -> np.ndarray:
        cube = self._blend.aligned.cube(self.shapes_)
        return cube[..., :: self._step].reshape(len(cube), -1)

    @property
    def _blend(self) -> Blend:
        """The metric. Before the first fit, the automatic one has no weights."""
        name = self.metric if self.metric in METRICS else "dtw"
        weights = (
            getattr(self, "metric_weights_", {}) if self.metric == "auto" else {self.metric: 1.0}
        )
        blend = Blend(weights, Metric(name, self.window, self.n_channels_))
        if hasattr(self, "convolutions_"):
            convolutions = Convolutions(self.n_channels_, self.convolutions_)
            blend = replace(blend, convolutions=convolutions, scale=self.convolution_scale_)
        return blend.with_weights(weights)

    @property
    def _subclusters(self) -> Subclusters:
        names = Subclusters.__dataclass_fields__
        return Subclusters(*(getattr(self, f"subcluster_{name}_") for name in names))
