"""zarr 2 and 3: a group, or a bare array."""

from collections.abc import Hashable
from typing import Any

import xarray as xr
import zarr

from shoalkit.io.arrays.variables import Variables
from shoalkit.io.files import InputFile
from shoalkit.io.output import store


class _Store(Variables):
    node: Any

    def lazy(self, name: Hashable, whole: Hashable | None = None) -> xr.DataArray:
        if "shoalkit_format" not in self.node.attrs:  # ours were checked whole when opened
            store.check(self.source, self.node, [str(name)])
        return super().lazy(name, whole)


def read(source: InputFile, group: str | None) -> Variables:
    path = source.path if source.local else source.name
    node = zarr.open(path, mode="r", path=group)
    arrays = {"features": node} if isinstance(node, zarr.Array) else dict(node.arrays())
    store.check(source, node, arrays if "shoalkit_format" in node.attrs else ())
    dims = {name: _dims(array) for name, array in arrays.items()}
    if isinstance(node, zarr.Array) or None in dims.values():
        found = _Store.from_arrays(source, arrays, dims)
    else:
        joint = node.metadata.consolidated_metadata is not None
        found = _Store.from_xarray(source, path, engine="zarr", group=group, consolidated=joint)
    found.node = node
    return found


def _dims(array: Any) -> Any:
    names = array.attrs.get("_ARRAY_DIMENSIONS", getattr(array.metadata, "dimension_names", None))
    return () if not array.ndim else names if names and None not in names else None
