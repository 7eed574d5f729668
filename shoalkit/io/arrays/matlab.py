"""MATLAB's .mat files. From version 7.3 on they are HDF5, with every array transposed."""

from functools import partial
from typing import Any

import numpy as np
from scipy.io import loadmat, whosmat
from scipy.io.matlab import matfile_version

from shoalkit.errors import InputError
from shoalkit.io.arrays.matrix import from_workspace, portable, stored_sparse
from shoalkit.io.arrays.variables import Variables
from shoalkit.io.files import InputFile

NUMBERS = ("double", "single", "logical", "sparse", "int", "uint")  # how such classes' names begin
HEADER_BYTES = 128


def recognises(source: InputFile) -> bool:
    """`save -ascii`, Octave and FSL write text tables under this ending."""
    return b"\0" in source.head(HEADER_BYTES) or source.head(6) == b"MATLAB"


def read(source: InputFile, group: str | None) -> Variables:
    path = source.local_path
    if matfile_version(path)[0] < 2:
        return _variables(source, whosmat(path), partial(_load, source))
    with source.library("h5py").File(path) as file:
        items = {name: item for name, item in file.items() if "MATLAB_class" in item.attrs}
        found = [(name, _shape(item), _class(item)) for name, item in items.items()]
        return _variables(source, found, lambda name: _load_hdf5(source, items[name]))


def _variables(source: InputFile, found: list[tuple[str, tuple, str]], load: Any) -> Variables:
    shapes = {name: shape for name, shape, kind in found if kind.startswith(NUMBERS)}
    if not shapes:
        raise InputError(
            f"{source.name} holds no array of numbers; save a table's or a struct's as a matrix"
        )
    others = [name for name, _, kind in found if kind in ("cell", "char")]
    return from_workspace(source, shapes, others, load)


def _load(source: InputFile, name: str) -> Any:
    values = loadmat(source.local_path, variable_names=[name], spmatrix=False)[name]
    if values.dtype == object:  # a cell array, with a word or a number in each cell
        return np.array(["".join(map(str, np.ravel(cell))) for cell in values.flat], object)
    return np.strings.rstrip(values) if values.dtype.kind == "U" else values


def _class(item: Any) -> str:
    return np.bytes_(item.attrs["MATLAB_class"]).decode()


def _shape(item: Any) -> tuple[int, ...]:
    if "MATLAB_sparse" in item.attrs:
        return int(item.attrs["MATLAB_sparse"]), len(item["jc"]) - 1
    return (0, 0) if item.attrs.get("MATLAB_empty") else getattr(item, "shape", ())[::-1]


def _load_hdf5(source: InputFile, item: Any) -> Any:
    shape = _shape(item)
    if "MATLAB_sparse" in item.attrs:
        return stored_sparse(source, [item[n] for n in ("data", "ir", "jc")], shape, by_row=False)
    if _class(item) == "char":
        return np.array([_text(row).rstrip() for row in item[:].T], object)
    if _class(item) == "cell":
        cells = [item.file[reference] for reference in item[:].flat]
        return np.array([_cell(cell) for cell in cells], object)
    return item[:].T if np.prod(shape) in shape else _Transposed(portable(item))


def _cell(cell: Any) -> str:
    if cell.attrs.get("MATLAB_empty"):
        return ""
    return _text(cell[:]) if _class(cell) == "char" else "".join(map(str, cell[:].flat))


def _text(codes: np.ndarray) -> str:
    return codes.astype("<u2").tobytes().decode("utf-16-le")


class _Transposed:
    def __init__(self, array: Any) -> None:
        self.array, self.shape, self.dtype = array, array.shape[::-1], array.dtype
        self.chunks = array.chunks and array.chunks[::-1]

    def __getitem__(self, key: tuple) -> np.ndarray:
        return self.array[key[::-1]].T
