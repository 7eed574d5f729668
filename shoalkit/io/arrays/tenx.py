"""10x Genomics' count matrices in HDF5, as Cell Ranger writes them: a column for each cell."""

from typing import Any

import dask.array as da
import numpy as np

from shoalkit.io.arrays.matrix import described, stored_sparse
from shoalkit.io.arrays.variables import Variables
from shoalkit.io.files import InputFile, listed, reading

GENES = "Gene Expression"


def recognises(source: InputFile) -> bool:
    if not (h5py := source.library("h5py")).is_hdf5(source.local_path):
        return False
    with reading(source.name), h5py.File(source.local_path) as file:
        return bool(_matrices(file))


def _matrices(file: Any) -> list[str]:
    """One group, called "matrix", from Cell Ranger 3 on; before that, one for each genome."""
    groups = {name: item for name, item in file.items() if hasattr(item, "keys")}
    return [name for name, group in groups.items() if "barcodes" in group and "indptr" in group]


def read(source: InputFile, group: str | None) -> Variables:
    with source.library("h5py").File(source.local_path) as file:
        if "matrix" in (genomes := _matrices(file)):
            stored = file["matrix"]
            names, kinds = (
                stored["features"][n].asstr("utf-8")[:] for n in ("name", "feature_type")
            )
        else:
            stored = file[source.request.choose(source.name, "genome", genomes)]
            names, kinds = stored["gene_names"].asstr("utf-8")[:], None
        arrays = [stored[name] for name in ("data", "indices", "indptr")]
        counts = stored_sparse(source, arrays, stored["shape"][:][::-1], True, np.float32)
        return cells(source, counts, names, kinds, stored["barcodes"][:])


def cells(
    source: InputFile, counts: da.Array, names: Any, kinds: Any, barcodes: np.ndarray
) -> Variables:
    """The features of one kind: antibody counts, say, are on another scale than genes'."""
    if kinds is not None:
        choices = list(dict.fromkeys(kinds.tolist()))
        usual = GENES if GENES in choices else None
        kind = source.request.choose(source.name, "type of feature", choices, usual)
        if others := [choice for choice in choices if choice != kind]:
            source.request.note(f"the features are {kind!r}; --var picks {listed(others)}")
            positions = np.flatnonzero(kinds == kind)
            counts, names = counts[:, positions], names[positions]
    return described(
        source, counts, names.tolist(), ["barcode"], lambda _: barcodes, {"id": "barcode"}
    )
