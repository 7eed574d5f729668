"""NetCDF 3 and 4."""

from pathlib import Path
from typing import Any

import netCDF4
from xarray.backends import CachingFileManager, NetCDF4DataStore
from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK  # which has no public name

from shoalkit.io.arrays import hdf5
from shoalkit.io.arrays.variables import Variables, open_raw
from shoalkit.io.files import InputFile
from shoalkit.io.output.store import check_format
from shoalkit.missing.attributes import netcdf_attrs
from shoalkit.results.migration import with_nested_attrs

# Chunks are read whole and once, so the library's 64 MB for each open variable would be wasted.
CHUNK_CACHE_BYTES = 2**20


def read(source: InputFile, group: str | None) -> Variables:
    if hdf5.is_beyond_netcdf(source.local_path):
        return hdf5.read(source, group)
    usual = netCDF4.get_chunk_cache()
    netCDF4.set_chunk_cache(CHUNK_CACHE_BYTES)  # which a file takes on as it is opened
    try:
        raw = open_raw(_store(source.local_path, group))
    finally:
        netCDF4.set_chunk_cache(*usual)
    if "shoalkit_format" in raw.attrs:  # in which every value was written
        check_format(source, (raw := with_nested_attrs(raw)).attrs)
        return Variables(source, raw)
    for array in raw.data_vars.values():
        array.attrs = netcdf_attrs(array.attrs, array.dtype)
    return Variables(source, raw)


def _store(path: str, group: str | None) -> NetCDF4DataStore:
    """xarray shares open files by their path, and so would go on reading one that was replaced."""
    about = Path(path).stat()
    arguments = str(Path(path).absolute()), (about.st_ino, about.st_mtime_ns, about.st_size)
    manager = CachingFileManager(_open, *arguments, mode="r", lock=NETCDF4_PYTHON_LOCK, share=True)
    return NetCDF4DataStore(manager, group, "r")


def _open(path: str, version: Any, mode: str) -> Any:
    return netCDF4.Dataset(path, "r")
