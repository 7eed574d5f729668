"""What each cluster is made of: its yield, and its known classes."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from shoalkit.results.summary.fields import MOST_CLASS_COLUMNS
from shoalkit.words import json_numbers

# The stored table is dense, so that it is easy to use. These bounds keep it under 40 MB.
MOST_STORED_CLASSES, MOST_STORED_CELLS = 1000, 2**20
MOST_LISTED_CLASSES, MOST_LISTED_CELLS = 12, 5000  # in the summary: of one cluster, and in all
OTHERS = "(all others)"
SUMS = ["rows", "yield", "squares"]
DIMS = ("cluster", "known_class")


def describe(pairs: pd.DataFrame, names: np.ndarray, k: int) -> tuple[xr.Dataset, dict[str, Any]]:
    """The result's variables and the summary's fields.

    `pairs` has the `SUMS` for each `cluster` and `class` that occur together, with a class given
    by its place in `names`.
    """
    by_class = np.bincount(pairs["class"], pairs["yield"], len(names))
    by_cluster = np.bincount(pairs["cluster"], pairs["yield"], k)

    most = min(MOST_STORED_CLASSES, max(MOST_STORED_CELLS // k, 2))
    ranked = np.argsort(np.where(names == OTHERS, np.inf, -np.abs(by_class)), kind="stable")
    kept = ranked if len(ranked) <= most else ranked[: most - 1]
    columns = np.full(len(names), len(kept))
    columns[kept] = np.arange(len(kept))
    headings = np.append(names[kept], OTHERS)[: min(len(names), most)]
    cells = pairs["cluster"].to_numpy() * len(headings) + columns[pairs["class"]]
    dense = {n: np.bincount(cells, pairs[n], k * len(headings)).reshape(k, -1) for n in SUMS}
    stored = _measures(dense, by_cluster[:, None], dense["yield"].sum(axis=0), by_class.sum())
    table = xr.Dataset({f"class_{n}": (DIMS, v) for n, v in stored.items()}, {DIMS[1]: headings})

    each = min(MOST_LISTED_CLASSES, max(MOST_LISTED_CELLS // k, MOST_CLASS_COLUMNS))
    order = np.lexsort([pairs["class"], -pairs["yield"].abs(), pairs["cluster"]])
    top = pairs.iloc[order].groupby("cluster").head(each)
    listed = _measures(top, by_cluster[top["cluster"]], by_class[top["class"]], by_class.sum())
    lists: list[list[dict[str, Any]]] = [[] for _ in range(k)]
    values = map(json_numbers, listed.values())
    for j, *entry in zip(top["cluster"], names[top["class"]], *values, strict=True):
        lists[j].append(dict(zip(["class", *listed], entry, strict=True)))
    return table, {"n_classes": len(names), "composition": lists}


def _measures(sums: Any, of_cluster: Any, of_class: Any, total: float) -> dict[str, np.ndarray]:
    """From the yields of some pairs, and of their whole clusters and classes."""
    yields = np.asarray(sums["yield"], float)
    fraction = _ratio(yields, of_cluster)
    return {
        "rows": np.asarray(sums["rows"], np.int64),
        "yield": yields,
        "yield_error": np.sqrt(np.asarray(sums["squares"], float)),
        "fraction": fraction,
        "enrichment": _ratio(fraction * total, np.maximum(of_class, 0)),
    }


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """NaN where signed weights cancel, or there are no rows."""
    return above / np.where(below == 0, np.nan, below)


def with_earlier(
    pairs: pd.DataFrame, names: np.ndarray, result: xr.Dataset
) -> tuple[pd.DataFrame, np.ndarray]:
    """The pairs and names of some new rows, together with those that a result holds."""
    clusters, classes = np.nonzero(result["class_rows"].values)
    stored = result["class_rows"], result["class_yield"], result["class_yield_error"] ** 2
    sums = {name: v.values[clusters, classes] for name, v in zip(SUMS, stored, strict=True)}
    codes, names = pd.factorize(np.append(names, result[DIMS[1]].values.astype(object)))
    classes = codes[len(codes) - result.sizes[DIMS[1]] + classes]
    both = pd.concat([pairs, pd.DataFrame({"cluster": clusters, "class": classes, **sums})])
    return both.groupby(["cluster", "class"], as_index=False).sum(), names
