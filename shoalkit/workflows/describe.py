"""What is worked out from the written labels: yields, classes, regimes and exemplars.

Each function fills fields of the summary, and gives variables for the store.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from shoalkit.clustering import scores
from shoalkit.clustering.contingency import Contingency, contingency
from shoalkit.features import SPATIAL_DIMS
from shoalkit.io.origin import Origin
from shoalkit.results import composition
from shoalkit.results.regimes import regimes
from shoalkit.results.summary import Summary
from shoalkit.words import PLACE_DIGITS, as_text, cause, json_numbers, to_spacing

Variables = dict[Any, Any]


def describe(
    summary: Summary,
    data: xr.Dataset,
    written: xr.Dataset,
    update: tuple[xr.Dataset, xr.Dataset] | None = None,
) -> xr.Dataset:
    """`written` is the drafted store, with the labels of `data`.

    After an update it has the earlier rows too, and `update` is (earlier result, new labels).
    """
    found: Variables = {}
    earlier, new = update or (None, written)
    if "label" in data or summary.weight:
        with _optional("yields or scores against the label"):
            found |= _classes(summary, data, new["labels"], earlier)
    if "exemplars" in written:
        with _optional("names for the exemplars"):
            found |= _exemplars(summary, written)
    if odd := getattr(summary, "odd_series", None):
        with _optional("names for the odd series"):
            ids = _row_names(new, np.array([series["row"] for series in odd]))
            for series, name in zip(odd, [] if ids is None else ids.tolist(), strict=False):
                series["id"] = name
    if any(str(dim).lower() in SPATIAL_DIMS for dim in Origin(data.attrs).dims):
        with _optional("persistence"):
            found |= _regimes(summary, written["labels"])
    return xr.Dataset(found)


def describe_stability(
    summary: Summary, estimator: Any, features: xr.DataArray, weights: dict[str, Any]
) -> xr.Dataset:
    from shoalkit.clustering.selection.resampling import stability

    with _optional("stability"):
        found = stability(estimator, features, **weights)
        summary.stability = found.attrs | {
            name: float(found[name]) for name in ("ari", "ari_error")
        }
        summary.stability["jaccard"] = json_numbers(found["jaccard"].values)
        return xr.Dataset({"jaccard": found["jaccard"].variable})
    return xr.Dataset()


@contextmanager
def _optional(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the fit is still published, with a warning
        warnings.warn(f"no {what}: {cause(error)}", stacklevel=2)


def _classes(
    summary: Summary, data: xr.Dataset, labels: xr.DataArray, earlier: xr.Dataset | None
) -> Variables:
    """An update adds to the `earlier` totals, and has none if those rows were not counted."""
    truth = data["label"].transpose(*labels.dims) if "label" in data else None
    if truth is not None and truth.dtype.kind in "OUT":
        truth = truth.astype(object).where(truth != "")
    weights = data["weight"].transpose(*labels.dims) if summary.weight else None
    table, k, found = contingency(labels, truth, weights), summary.n_clusters or 0, Variables()

    if weights is not None and (earlier is None or "yields" in earlier):
        sums = np.zeros((2, k))
        sums[:, list(table.clusters)] = table.unknown[1:] + [t.sum(1) for t in table.tables[1:]]
        if earlier is not None:
            sums += [earlier["yields"].values, earlier["yield_errors"].values ** 2]
        yields, errors = sums[0], np.sqrt(sums[1])
        summary.yields, summary.yield_errors = json_numbers(yields), json_numbers(errors)
        found |= {"yields": ("cluster", yields), "yield_errors": ("cluster", errors)}
    if truth is None:
        return found
    with _optional("scores against the label"):
        summary.agreement = scores.agreement_of(table.tables[0])
    if len(table.classes) and (earlier is None or "class_rows" in earlier):
        pairs, names = _pairs(table), as_text(table.classes.to_numpy())
        if earlier is not None:
            pairs, names = composition.with_earlier(pairs, names, earlier)
        stored, listed = composition.describe(pairs, names, k)
        summary.n_classes, summary.composition = listed["n_classes"], listed["composition"]
        found |= stored.data_vars
    return found


def _pairs(table: Contingency) -> pd.DataFrame:
    lines, columns = table.tables[0].nonzero()
    sums = [part[lines, columns] for part in table.tables]
    sums *= 3 // len(sums)  # without weights, each row weighs 1
    pairs = {"cluster": table.clusters.to_numpy(np.int64)[lines], "class": columns}
    return pd.DataFrame(pairs | dict(zip(composition.SUMS, sums, strict=True)))


def _exemplars(summary: Summary, written: xr.Dataset) -> Variables:
    rows = written["exemplars"].values
    summary.exemplars = [row if row >= 0 else None for row in rows.tolist()]
    if (ids := _row_names(written, rows.clip(0))) is None:
        return {}
    summary.exemplar_ids = np.where(rows < 0, np.array(None), ids).tolist()
    return {
        "exemplar_id": ("cluster", np.where(rows < 0, 0 if ids.dtype.kind in "iu" else "", ids))
    }


def _row_names(written: xr.Dataset, rows: np.ndarray) -> np.ndarray | None:
    """Their ids, or else their coordinates, as whole numbers or text."""
    labels = written["labels"]
    places = np.unravel_index(rows, labels.shape)
    at = {dim: xr.Variable("row", i) for dim, i in zip(labels.dims, places, strict=True)}
    if "id" in written:
        ids = written["id"].variable.isel(at).values
    elif len(dims := labels.dims) > 1 or dims[0] in written.coords:
        parts = []
        for dim in dims:
            values = written[dim].values
            values = (to_spacing(values) if dims[1:] else values)[at[dim].values]
            text = as_text(values, PLACE_DIGITS if dims[1:] else None)
            parts.append(text if values.dtype.kind in "MOUT" else f"{dim} " + text)
        ids = np.array(list(map(", ".join, zip(*parts, strict=True))), object)
    else:
        return None
    return ids if ids.dtype.kind in "iu" else as_text(ids)


def _regimes(summary: Summary, labels: xr.DataArray) -> Variables:
    if not (found := regimes(labels, summary.n_clusters or 0)):
        return {}
    stored, summary.time_step = found
    summary.frequency = json_numbers(stored["frequency"].values)
    summary.persistence = json_numbers(stored["persistence"].values)
    return dict(stored.data_vars)
