"""NetCDF 3 and 4."""

import netCDF4

from shoalkit.io.arrays import hdf5
from shoalkit.io.arrays.variables import Variables, open_raw
from shoalkit.io.files import InputFile
from shoalkit.io.output.store import check_format
from shoalkit.missing import netcdf_attrs
from shoalkit.results.migration import with_nested_attrs

# Chunks are read whole and once, so the library's 64 MB for each open variable would be wasted.
CHUNK_CACHE_BYTES = 2**20


def read(source: InputFile, group: str | None) -> Variables:
    if hdf5.is_beyond_netcdf(source.local_path):
        return hdf5.read(source, group)
    usual = netCDF4.get_chunk_cache()
    netCDF4.set_chunk_cache(CHUNK_CACHE_BYTES)  # which a file takes on as it is opened
    try:
        raw = open_raw(source.local_path, engine="netcdf4", group=group)
    finally:
        netCDF4.set_chunk_cache(*usual)
    if "shoalkit_format" in raw.attrs:  # in which every value was written
        check_format(source, (raw := with_nested_attrs(raw)).attrs)
        return Variables(source, raw)
    for array in raw.data_vars.values():
        array.attrs = netcdf_attrs(array.attrs, array.dtype)
    return Variables(source, raw)
