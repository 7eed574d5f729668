"""NetCDF 3 and 4."""

import netCDF4  # noqa: F401  (xarray's engine; without it, the user is told what to install)

from shoalkit.io.arrays import hdf5
from shoalkit.io.arrays.variables import Variables, open_raw
from shoalkit.io.files import InputFile
from shoalkit.io.output.store import check_format
from shoalkit.missing import netcdf_attrs
from shoalkit.results.migration import with_nested_attrs


def read(source: InputFile, group: str | None) -> Variables:
    if hdf5.is_beyond_netcdf(source.local_path):
        return hdf5.read(source, group)
    raw = open_raw(source.local_path, engine="netcdf4", group=group)
    if "shoalkit_format" in raw.attrs:  # in which every value was written
        check_format(source, (raw := with_nested_attrs(raw)).attrs)
        return Variables(source, raw)
    for array in raw.data_vars.values():
        array.attrs = netcdf_attrs(array.attrs, array.dtype)
    return Variables(source, raw)
