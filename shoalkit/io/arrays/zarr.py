"""zarr 2 and 3: a group, or a bare array."""

from collections.abc import Hashable
from typing import Any

import zarr

from shoalkit.io import sparse
from shoalkit.io.arrays.variables import Variables, open_raw
from shoalkit.io.files import InputFile
from shoalkit.io.output import store
from shoalkit.missing.attributes import zarr_attrs, zarr_dims
from shoalkit.missing.decoder import Decoder
from shoalkit.missing.limits import check_stored


class _Array:
    """A zarr array whose attributes also say what its fill value stands for."""

    def __init__(self, array: Any) -> None:
        self.array, self.attrs = array, zarr_attrs(array)
        self.shape, self.dtype, self.chunks = array.shape, array.dtype, array.chunks

    def __getitem__(self, key: Any) -> Any:
        return self.array[key]


class _Foreign(Variables):
    """Another program's store. Ours hold every chunk, and are checked whole when opened."""

    def check(self, name: Hashable, decoder: Decoder) -> None:
        check_stored(self.stored[name].array, decoder)


def read(source: InputFile, group: str | None) -> Variables:
    path = source.path if source.local else source.name
    node = zarr.open(path, mode="r", path=group)
    arrays = {"features": node} if isinstance(node, zarr.Array) else dict(node.arrays())
    if "shoalkit_format" in node.attrs:
        store.check(source, node, arrays)
        raw = open_raw(path, engine="zarr")
        if sparse.STORED[0] not in raw:
            return Variables(source, raw)
        rows = sparse.unpacked(node, source.name)
        raw = raw.drop_vars(sparse.STORED).assign(features=(("sample", "feature"), rows))
        return Variables(source, raw, {"features": rows})
    dims = {name: zarr_dims(array) for name, array in arrays.items()}
    return _Foreign.from_arrays(source, {name: _Array(a) for name, a in arrays.items()}, dims)
