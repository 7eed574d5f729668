"""HDF5 files, through h5py. Those that the NetCDF library wrote are left to that."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import h5py
import numpy as np

from shoalkit.errors import InputError
from shoalkit.io.arrays.variables import UNNAMED, Variables
from shoalkit.io.files import InputFile, listed
from shoalkit.missing.attributes import hdf5_attrs
from shoalkit.missing.decoder import Decoder
from shoalkit.missing.limits import check_stored

NETCDF_MARK = "_NCProperties"


class StoredArray:
    """A dataset that opens its file for each read, so that it can be sent to a worker."""

    def __init__(self, dataset: h5py.Dataset) -> None:
        self.path, self.name = dataset.file.filename, dataset.name
        self.shape, self.chunks, self.attrs = dataset.shape, dataset.chunks, hdf5_attrs(dataset)
        self.is_text = h5py.check_string_dtype(dataset.dtype) is not None
        self.dtype = np.dtype(object) if self.is_text else dataset.dtype

    def __getitem__(self, key: Any) -> np.ndarray:
        with h5py.File(self.path) as file:
            dataset = file[self.name]
            return (dataset.asstr("utf-8") if self.is_text else dataset)[key]


class _File(Variables):
    def check(self, name: Hashable, decoder: Decoder) -> None:
        with h5py.File(self.stored[name].path) as file:
            check_stored(file[self.stored[name].name], decoder)


def read(source: InputFile, group: str | None) -> Variables:
    with h5py.File(source.local_path) as file:
        if NETCDF_MARK not in file.attrs:
            return _read(source, file, group or "/")
    return replace(source, format="netcdf").reader.read(source, group)


def _read(source: InputFile, file: h5py.File, group: str) -> Variables:
    if not isinstance(node := file.get(group), h5py.Group):
        raise InputError(f"{source.name} has no group {group!r}; it holds {listed(_walk(file))}")
    members = {name: item for name, item in node.items() if isinstance(item, h5py.Dataset)}
    datasets = {name: item for name, item in members.items() if item.shape and _has_values(item)}
    arrays = {name: StoredArray(dataset) for name, dataset in datasets.items()}
    found = _File.from_arrays(source, arrays, {name: _dims(d) for name, d in datasets.items()})
    found.nested = [] if arrays else _walk(file)
    return found


def _has_values(dataset: h5py.Dataset) -> bool:
    return "but not a netCDF variable" not in str(dataset.attrs.get("NAME"))


def _dims(dataset: h5py.Dataset) -> list[str]:
    """The names of a dataset's dimension scales, or else its dimensions' labels."""
    names = []
    for axis, (dim, length) in enumerate(zip(dataset.dims, dataset.shape, strict=True)):
        scale = dataset if dataset.is_scale and not axis else dim[0] if len(dim) else None
        name = dim.label if scale is None else scale.name.rpartition("/")[2]
        names.append(name if name and name not in names else f"{UNNAMED}{axis}_{length}")
    return names


def _walk(file: h5py.File) -> list[str]:
    names: list[str] = []
    file.visit(names.append)
    return [name for name in names if isinstance(file[name], h5py.Dataset)]


def is_beyond_netcdf(path: str) -> bool:
    """Whether a file has float16, which crashes the NetCDF library, or h5py's own compression."""
    if not h5py.is_hdf5(path):
        return False
    with h5py.File(path) as file:
        datasets = [] if NETCDF_MARK in file.attrs else [file[name] for name in _walk(file)]
        return any(d.dtype.str[1:] == "f2" or d.compression == "lzf" for d in datasets)
