"""NetCDF and HDF5 files."""

import netCDF4  # noqa: F401  (xarray's engine; without it, the user is told what to install)

from shoalkit.io.arrays.variables import Variables
from shoalkit.io.files import InputFile


def read(source: InputFile, group: str | None) -> Variables:
    return Variables.from_xarray(source, source.local_path, engine="netcdf4", group=group)
