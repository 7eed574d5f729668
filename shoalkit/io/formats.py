"""The table of input formats. A new format is one module, and one line in `FORMATS`.

A table format's module has `read(source, options)`, which gives a `tables.cells.Table`. An array
format's module has `read(source, group)`, which gives `arrays.variables.Variables`.
"""

from dataclasses import dataclass
from importlib import import_module
from typing import Any

from shoalkit.errors import InputError


class MissingLibrary(InputError):
    """A format's library is not installed."""


@dataclass(frozen=True)
class Format:
    module: str  # in `tables` or `arrays`; imported when a file needs it
    suffixes: tuple[str, ...] = ()  # how names end, in lower case; "" stands for any name
    marks: tuple[str, ...] = ()  # for a format that is a folder: files, one of which it holds
    extra: str = "all"  # what to `pip install` if the module's library is absent
    probe: bool = False  # the name is not enough: the module's `recognises(source)` decides
    parts: bool = False  # a file may hold several tables or matrices: see `Request.choose`

    def load(self, name: str, module: str) -> Any:
        """Import a module that the file called `name` needs."""
        try:
            return import_module(module)
        except ModuleNotFoundError:
            needed = f"pip install 'shoalkit[{self.extra}]'"
            raise MissingLibrary(f"reading {name} needs: {needed}") from None


FITS = (".fits", ".fit", ".fts", ".fits.gz", ".fit.gz", ".fts.gz", ".fits.bz2")
HDF5 = (".h5", ".hdf5", ".he5")
SHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
ZARR = ("zarr.json", ".zgroup", ".zarray")

# The first that fits a file is its format.
FORMATS = {
    "parquet": Format("tables.parquet", (".parquet", ".parq", ".pq")),
    "arrow": Format("tables.arrow", (".arrow", ".arrows", ".feather", ".ipc")),
    "root": Format("tables.root", (".root",), extra="root", parts=True),
    "fits": Format("tables.fits", FITS, extra="fits", parts=True),
    "excel": Format("tables.excel", SHEETS, extra="excel", probe=True, parts=True),
    "anndata": Format("arrays.anndata", (".h5ad",), ZARR, "hdf5", probe=True, parts=True),
    "10x": Format("arrays.tenx", HDF5, extra="hdf5", probe=True, parts=True),
    "hdf5 table": Format("tables.hdf5", HDF5, extra="hdf5", probe=True, parts=True),
    "mtx": Format(
        "arrays.market", (".mtx", ".mtx.gz"), ("matrix.mtx", "matrix.mtx.gz"), parts=True
    ),
    "npz": Format("arrays.npz", (".npz",), parts=True),
    "matlab": Format("arrays.matlab", (".mat",), extra="hdf5", probe=True, parts=True),
    "netcdf": Format("arrays.netcdf", (".nc", ".nc4", ".cdf", ".netcdf"), extra="netcdf"),
    "hdf5": Format("arrays.hdf5", HDF5, extra="hdf5"),
    "npy": Format("arrays.npy", (".npy",)),
    "zarr": Format("arrays.zarr", marks=ZARR),
    "libsvm": Format("arrays.libsvm", ("",), probe=True),
    "text": Format("tables.text", ("",)),
}
