"""The table of input formats. A new format is one module, and one line in `FORMATS`.

A table format's module has `read(source, options)`, which gives a `tables.cells.Table`. An array
format's module has `read(source, group)`, which gives `arrays.variables.Variables`.
"""

from dataclasses import dataclass
from importlib import import_module
from typing import Any

from shoalkit.errors import InputError


@dataclass(frozen=True)
class Format:
    module: str  # in `tables` or `arrays`; imported when a file needs it
    suffixes: tuple[str, ...] = ()  # how names end, in lower case; "" stands for any name
    marks: tuple[str, ...] = ()  # for a format that is a folder: files, one of which it holds
    extra: str = "all"  # what to `pip install` if the module's library is absent
    probe: bool = False  # the name is not enough: the module's `recognises(source)` decides
    parts: bool = False  # a file may hold several tables, which `options.var` picks from

    def load(self, name: str) -> Any:
        """The module that reads the file called `name`."""
        try:
            return import_module(f"shoalkit.io.{self.module}")
        except ModuleNotFoundError:
            needed = f"pip install 'shoalkit[{self.extra}]'"
            raise InputError(f"reading {name} needs: {needed}") from None


# The first that fits a file is its format.
FORMATS = {
    "parquet": Format("tables.parquet", (".parquet", ".parq", ".pq")),
    "netcdf": Format("arrays.netcdf", (".nc", ".nc4", ".cdf", ".netcdf"), extra="netcdf"),
    "hdf5": Format("arrays.hdf5", (".h5", ".hdf5", ".he5"), extra="hdf5"),
    "npy": Format("arrays.npy", (".npy",)),
    "zarr": Format("arrays.zarr", marks=("zarr.json", ".zgroup", ".zarray")),
    "text": Format("tables.text", ("",)),
}
