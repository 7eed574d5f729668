"""AnnData, as .h5ad or zarr: X, raw, a layer or an obsm entry, with obs columns for the roles."""

import json
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from shoalkit.io.arrays.matrix import described, in_memory, portable, stored_sparse
from shoalkit.io.arrays.variables import Variables
from shoalkit.io.files import InputFile

INDEX = "obs_names"


def recognises(source: InputFile) -> bool:
    if not source.is_folder:
        return True
    for name in ("zarr.json", ".zattrs"):
        if source.fs.exists(path := f"{source.path.rstrip('/')}/{name}"):
            try:
                about = json.loads(source.fs.cat_file(path))
                return about.get("attributes", about).get("encoding-type") == "anndata"
            except ValueError, AttributeError:  # the zarr format reports that
                return False
    return False


def read(source: InputFile, group: str | None) -> Variables:
    anndata = source.library("anndata")
    with warnings.catch_warnings():
        # anndata advises on old layouts and repeated names, which make no difference here.
        warnings.simplefilter("ignore")
        if source.is_folder:
            root = source.library("zarr").open_group(source.url, mode="r")
            return _read(source, root, anndata)
        with source.library("h5py").File(source.local_path) as file:
            return _read(source, file, anndata)


def _read(source: InputFile, root: Any, anndata: Any) -> Variables:
    paths = {"X": "X", "raw": "raw/X" if "raw" in root else "raw.X"}
    choices = {name: root[path] for name, path in paths.items() if path in root}
    for group in ("layers", "obsm"):
        if group in root and not _is_array(root[group]):
            choices |= {f"{group}/{name}": root[group][name] for name in sorted(root[group])}
    read_elem, old = anndata.io.read_elem, None
    if _is_array(root["obs"]):  # before anndata 0.7, tables were arrays of records
        old = anndata.read_h5ad(source.local_path, backed="r")
        old.file.close()
        choices |= {f"obsm/{name}": values for name, values in old.obsm.items()}
    part = source.request.choose(source.name, "matrix", list(choices), "X" if "X" in root else None)
    item, names = choices[part], None
    if not part.startswith("obsm/"):
        if old is None:
            genes = _Frame(root["raw/var" if part == "raw" else "var"], read_elem)
        else:
            genes = _Frame((old.raw if part == "raw" else old).var, read_elem)
        names = genes.column(INDEX).tolist()
    elif getattr(item, "attrs", {}).get("encoding-type") == "dataframe":
        frame = read_elem(item).select_dtypes("number")
        item, names = frame.to_numpy(np.float64, na_value=np.nan), list(map(str, frame))
    obs = _Frame(root["obs"] if old is None else old.obs, read_elem)
    return described(source, _matrix(source, item), names, obs.names, obs.column, {"id": INDEX})


def _is_array(item: Any) -> bool:
    return hasattr(item, "dtype")


def _matrix(source: InputFile, item: Any) -> Any:
    if isinstance(item, np.ndarray):
        return in_memory(source, item)
    if _is_array(item):
        return portable(item)
    attrs = dict(item.attrs)
    layout = attrs.get("encoding-type") or attrs["h5sparse_format"]
    shape = attrs["shape"] if "shape" in attrs else attrs["h5sparse_shape"]
    arrays = [item[name] for name in ("data", "indices", "indptr")]
    return stored_sparse(source, arrays, shape, by_row=layout.startswith("csr"))


class _Frame:
    """obs or var, stored or in memory. Where it can be, each column is read alone."""

    def __init__(self, table: Any, read_elem: Callable) -> None:
        if table.attrs.get("encoding-version") == "0.1.0":  # categories lie apart from their codes
            table = read_elem(table)
        self.table, self.read_elem, self.stored = table, read_elem, "_index" in table.attrs
        self.names = [INDEX, *(table.attrs["column-order"] if self.stored else table)]

    def column(self, name: str) -> np.ndarray:
        """Numbers with NaN where one is missing, or text with "" there."""
        table = self.table
        if self.stored:
            values = self.read_elem(table[table.attrs["_index"] if name == INDEX else name])
        else:
            values = table.index if name == INDEX else table[name]
        if isinstance(values, np.ndarray):
            return values
        if (values := pd.Series(values)).dtype.kind not in "biuf":
            return values.astype("string").fillna("").to_numpy(object)
        return values.to_numpy(np.float64, na_value=np.nan) if values.hasnans else np.array(values)
