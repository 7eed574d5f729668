"""A format is one module and one line of the table."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

from shoalkit import InputError, open_data
from shoalkit.io import files
from shoalkit.io.arrays.variables import Variables
from shoalkit.io.formats import FORMATS, Format


def test_a_new_format_needs_only_its_module_and_its_line(tmp_path, monkeypatch):
    def read(source, group):
        values = np.fromfile(source.local_path, offset=4).reshape(-1, 2)
        return Variables.from_arrays(source, {"pairs": values})

    def recognises(source):
        with source.open() as stream:
            return stream.read(4) == b"PAIR"

    module = SimpleNamespace(read=read, recognises=recognises)
    monkeypatch.setitem(sys.modules, "shoalkit.io.arrays.pairs", module)
    monkeypatch.setitem(FORMATS, "pairs", Format("arrays.pairs", (".dat",), probe=True))
    monkeypatch.setattr(files, "FORMATS", {"pairs": FORMATS["pairs"], **FORMATS})
    (tmp_path / "a.dat").write_bytes(b"PAIR" + np.array([1.5, 2, 3, 4]).tobytes())
    (tmp_path / "b.dat").write_text("1.5 2\n3 4\n")
    for name in ("a.dat", "b.dat"):
        assert open_data(tmp_path / name)["features"].values.tolist() == [[1.5, 2], [3, 4]]


def test_an_absent_library_names_its_extra(tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "shoalkit.io.arrays.netcdf", raising=False)
    monkeypatch.setitem(sys.modules, "netCDF4", None)
    (tmp_path / "x.nc").touch()
    with pytest.raises(InputError, match=r"pip install 'shoalkit\[netcdf\]'"):
        open_data(tmp_path / "x.nc")
