"""An array has the same gaps whichever way it arrives, and they are those of its own library."""

import pickle

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr

from shoalkit import InputError, KMeans, open_data
from shoalkit.io.output import store
from shoalkit.missing.objects import decoded

X = np.random.default_rng(0).normal(15, 3, (60, 4)).round(2)
GAPS = np.random.default_rng(1).random(X.shape) < 0.05
DIMS = ("cell", "band")
PACKED = np.round((X - 10) * 100).astype("i2")
PACKING = {"scale_factor": 0.01, "add_offset": 10.0}

# The stored values where there is no gap, the mark where there is one, and the attributes.
CASES = {
    "fill value": (X.astype("f4"), -999.9, {"_FillValue": -999.9}),
    "two missing values": (X, -8.0, {"missing_value": [-8.0, -9.0]}),
    "valid range": (X, -999, {"valid_range": [-5.0, 40.0]}),
    "valid maximum": (X.astype("f4"), 41, {"valid_max": 40.0}),
    "nodata": (PACKED.astype("i4") + 5000, 0, {"nodata": 0}),
    "nodata as text": (X.astype("f4"), -3.3, {"NoDataValue": "-3.3"}),
    "packed": (PACKED, -32768, {"_FillValue": -32768, **PACKING}),
    "packed range": (PACKED, 3001, {"valid_range": [-1500, 3000], **PACKING}),
    "packed, with a range in real units": (PACKED, 3001, {"valid_range": [-5.0, 40.0], **PACKING}),
    "big-endian": (X.astype(">f4"), -1.5, {"missing_value": -1.5}),
}


def write_netcdf(path, values, attrs, form="NETCDF4"):
    attrs, dtype = dict(attrs), values.dtype.newbyteorder("=")
    with netCDF4.Dataset(path, "w", format=form) as file:
        dims = [file.createDimension(*dim) for dim in zip(DIMS, values.shape, strict=True)]
        variable = file.createVariable("x", dtype, dims, fill_value=attrs.pop("_FillValue", None))
        variable[:] = values
        variable.setncatts(attrs)


def ways(folder, values, attrs):
    """The array as it is read in each way."""
    write_netcdf(folder / "x.nc", values, attrs)
    yield "netcdf", open_data(folder / "x.nc")["features"]
    with netCDF4.Dataset(folder / "x.nc") as file:
        yield "netCDF4 variable", decoded(file["x"])
    for options in ({}, {"chunks": 7}, {"mask_and_scale": False}):
        with xr.open_dataset(folder / "x.nc", **options) as dataset:
            yield f"xarray {options}", decoded(decoded(dataset)["x"])
    with h5py.File(folder / "x.h5", "w") as file:
        file.create_dataset("x", data=values).attrs.update(attrs)
        yield "h5py dataset", decoded(file["x"])
    yield "hdf5", open_data(folder / "x.h5")["features"]
    group = zarr.open_group(folder / "x.zarr")
    array = group.create_array("x", data=values, chunks=(25, 3), dimension_names=DIMS)
    array.attrs.update(attrs)
    yield "zarr group", open_data(folder / "x.zarr")["features"]
    yield "bare zarr array", open_data(folder / "x.zarr/x")["features"]
    yield "zarr object", decoded(array)
    group.create_array("other", data=np.ones(3))
    yield "beside an unnamed array", open_data(folder / "x.zarr", var="x")["features"]


@pytest.mark.filterwarnings("ignore:.*(multiple fill values|cannot be safely cast)")
@pytest.mark.parametrize("case", CASES)
def test_every_way_gives_the_same_gaps(tmp_path, case):
    values, mark, attrs = CASES[case]
    expected = np.where(GAPS, np.nan, X if "scale_factor" in attrs else values)
    stored = np.where(GAPS, mark, values).astype(values.dtype)
    for way, found in ways(tmp_path, stored, attrs):
        np.testing.assert_allclose(np.asarray(found), expected, rtol=1e-6, err_msg=way)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i2", "i4", "i8", "u2"])
@pytest.mark.parametrize("attrs", [{}, {"scale_factor": np.float32(0.5)}])
def test_what_netcdf4_masks_without_a_fill_value_is_missing(tmp_path, dtype, attrs):
    write_netcdf(path := tmp_path / "x.nc", np.ma.array(X.astype(dtype), mask=GAPS), attrs)
    with netCDF4.Dataset(path) as file, xr.open_dataset(path) as dataset:
        expected = file["x"][:].astype(float).filled(np.nan)
        assert (np.isnan(expected) == GAPS).all()
        for found in (open_data(path)["features"], decoded(file["x"]), decoded(dataset["x"])):
            np.testing.assert_allclose(np.asarray(found), expected, rtol=1e-6)
        assert file["x"].mask and file["x"].scale


def test_bytes_have_no_default_fill_value_and_others_can_be_kept(tmp_path):
    for dtype, options in (("u1", {}), ("u2", {"not_na": 65535})):
        image = np.where(GAPS, np.iinfo(dtype).max, X).astype(dtype)
        write_netcdf(path := tmp_path / f"{dtype}.nc", image, {})
        np.testing.assert_array_equal(open_data(path, **options)["features"], image)


def test_unsigned_bytes_in_netcdf_3(tmp_path):
    values = np.where(GAPS, 255, X + 150).astype("u1")
    attrs = {"_Unsigned": "true", "_FillValue": -1}
    write_netcdf(tmp_path / "x.nc", values.view("i1"), attrs, "NETCDF3_CLASSIC")
    features = open_data(tmp_path / "x.nc")["features"]
    np.testing.assert_array_equal(features, np.where(GAPS, np.nan, values))


@pytest.mark.filterwarnings("ignore:Consolidated")
@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("encoding", [{"dtype": "i2", **PACKING}, {"dtype": "f4"}])
def test_stores_that_xarray_wrote(tmp_path, zarr_format, encoding):
    array = xr.DataArray(np.where(GAPS, np.nan, X), {"band": [0, 1, 2, 3]}, DIMS, "sst")
    encoding = {"sst": encoding | {"_FillValue": -3000}}
    array.to_zarr(path := tmp_path / "cf.zarr", zarr_format=zarr_format, encoding=encoding)
    for found in (open_data(path), open_data(path / "sst")):
        np.testing.assert_allclose(found["features"], array, rtol=1e-6)
    for given in (zarr.open_array(path / "sst"), xr.open_zarr(path)["sst"]):
        np.testing.assert_allclose(np.asarray(decoded(given)), array, rtol=1e-6)


def test_a_range_does_not_outlive_arithmetic():
    array = xr.DataArray(np.where(GAPS, -999, X + 273), attrs={"valid_range": [270, 310]})
    celsius = decoded(array) - 273
    np.testing.assert_allclose(celsius, np.where(GAPS, np.nan, X))
    assert not np.isnan(decoded(xr.DataArray(X, attrs=array.attrs))).any()


def test_zeros_under_zarr_2s_default_fill_value(tmp_path):
    counts, group = np.where(GAPS, 0, X).astype("i4"), zarr.open_group(tmp_path, zarr_format=2)
    for name, values, dims in (("n", counts, DIMS), ("band", np.arange(4), DIMS[1:])):
        group.create_array(name, data=values, attributes={"_ARRAY_DIMENSIONS": dims})
    with pytest.raises(InputError, match=r"--not-na 0 if they are real, or --na 0"):
        open_data(tmp_path)
    real = open_data(tmp_path, not_na=0)
    np.testing.assert_array_equal(real["features"], counts)
    assert real["feature"].values.tolist() == [0, 1, 2, 3]
    np.testing.assert_array_equal(np.isnan(open_data(tmp_path, na=0)["features"]), GAPS)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_a_mark_is_compared_in_the_arrays_type(tmp_path, dtype):
    np.save(tmp_path / "x.npy", np.where(GAPS, -999.9, X).astype(dtype))
    features = open_data(tmp_path / "x.npy", na=-999.9)["features"]
    np.testing.assert_array_equal(np.isnan(features), GAPS)


@pytest.mark.parametrize(("stored", "mark"), [(-10900, -99), (-999, -999)])
def test_a_mark_for_packed_values(tmp_path, stored, mark):
    write_netcdf(tmp_path / "x.nc", np.where(GAPS, stored, PACKED).astype("i2"), PACKING)
    features = open_data(tmp_path / "x.nc", na=mark)["features"]
    np.testing.assert_array_equal(np.isnan(features), GAPS)


def test_absent_chunks_are_reported_in_every_way(tmp_path):
    array = zarr.create_array(tmp_path / "x.zarr", shape=X.shape, chunks=(10, 4), dtype="f8")
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_dataset("x", X.shape, "f8", chunks=(10, 4))[:30] = array[:30] = X[:30]
    for name in ("x.zarr", "x.h5"):
        with pytest.warns(UserWarning, match="3 of 6 chunks, which read as 0.*--na 0"):
            open_data(tmp_path / name)
        assert np.isnan(open_data(tmp_path / name, na=0)["features"][30:]).all()
    with pytest.warns(UserWarning, match="3 of 6 chunks"):
        KMeans(2).fit(array)


@pytest.mark.parametrize("shards", [None, (20, 4)])
def test_an_emptied_chunk_is_damage(tmp_path, shards):
    zarr.create_array(tmp_path, data=X, chunks=(10, 4), shards=shards)
    (tmp_path / "c/1/0").write_bytes(b"")
    with pytest.raises(InputError, match="damaged"):
        open_data(tmp_path)


def test_a_pile_stops_the_read_wherever_it_lies(tmp_path, monkeypatch):
    values = np.tile(X, (4, 1)).astype("f4")
    values[-9:, 2] = -999.9
    np.save(path := tmp_path / "x.npy", values)
    message = r"in '2' .* --na -999\.9 .* --not-na -999\.9 "
    with pytest.raises(InputError, match=message):
        open_data(path)
    monkeypatch.setattr(store, "BLOCK_VALUES", 256)
    with pytest.raises(InputError, match=message):
        KMeans(2).fit(open_data(path)["features"])
    np.testing.assert_array_equal(open_data(path, not_na=-999.9)["features"], values)
    np.testing.assert_array_equal(open_data(path, drop=2)["features"], values[:, [0, 1, 3]])


def test_an_outage_in_one_series_is_a_pile_but_one_huge_row_is_not(tmp_path):
    values = X.copy()
    values[7, 1:3] = -999
    np.save(tmp_path / "x.npy", values)
    with pytest.raises(InputError, match="--na -999 "):
        open_data(tmp_path / "x.npy")
    values[7] = 1e20
    np.save(tmp_path / "x.npy", values)
    np.testing.assert_array_equal(open_data(tmp_path / "x.npy")["features"], values)


@pytest.mark.parametrize("name", ["x.h5", "x.nc"])
@pytest.mark.parametrize("options", [{"dtype": "f2"}, {"dtype": "f4", "compression": "lzf"}])
def test_what_only_h5py_reads(tmp_path, name, options):
    with h5py.File(tmp_path / name, "w") as file:
        file.create_dataset("run/x", data=X, **options)
        file["run/band"], file["run/key"] = [9, 7, 5, 3], [f"é{i}" for i in range(60)]
        file["run/band"].make_scale()
        file["run/x"].dims[1].attach_scale(file["run/band"])
    data = pickle.loads(pickle.dumps(open_data(tmp_path / name, var="run/x", id="run/key")))
    np.testing.assert_array_equal(data["features"], X.astype(options["dtype"]))
    assert (data["feature"].values.tolist(), data["id"].values[1]) == ([9, 7, 5, 3], "é1")
    assert KMeans(2).fit(data["features"]).sizes_.sum() == 60
    with pytest.raises(InputError, match=r"'run/x'.*--var"):
        open_data(tmp_path / name)


@pytest.mark.parametrize(
    ("shape", "chunks", "message"),
    [
        ((10**11, 4), (10**6, 4), "100,000,000,000 rows; the limit"),
        ((10**9, 8), (10**9, 8), r"chunks of 59\.6 GiB; the limit"),
        ((10**9, 8), (10, 8), "limit for so empty an array"),
    ],
)
def test_declared_sizes_past_the_limits(tmp_path, shape, chunks, message):
    group = zarr.open_group(tmp_path / "x.zarr")
    array = group.create_array("x", shape=shape, chunks=chunks, dtype="f8", dimension_names=DIMS)
    for path in (tmp_path / "x.zarr", tmp_path / "x.zarr/x"):
        with pytest.raises(InputError, match=message):
            open_data(path)
    with pytest.raises(InputError, match=message):
        decoded(array)
    group.create_array(
        "cell", shape=shape[:1], chunks=(10**6,), dtype="i8", dimension_names=DIMS[:1]
    )
    with pytest.raises(InputError, match="the limit"):
        open_data(tmp_path / "x.zarr")


def test_a_chunk_must_fit_the_memory_limit(tmp_path):
    zarr.create_array(tmp_path, shape=(10**7, 8), chunks=(10**7, 8), dtype="f8")
    with pytest.raises(InputError, match=r"needs 1,920 MB.*raise --memory"):
        open_data(tmp_path, memory_limit="1GB")
