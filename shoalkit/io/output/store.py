"""Our zarr stores: data, results and labels. docs/results.md describes the format."""

import json
import re
import warnings
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from importlib.metadata import version
from math import ceil, prod
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
import zarr
from zarr.codecs import Crc32cCodec, ZstdCodec

from shoalkit import __version__
from shoalkit.errors import InputError
from shoalkit.io.files import InputFile, listed

FORMAT = 2
BLOCK_VALUES = 2**22  # as in the runtime, so that a chunk of features is one of its blocks
SHARD_BYTES = 2**26
TEXT_VALUES = 2**17  # strings take far more room than numbers


def grown(shape: Sequence[int], unit: Sequence[int], values: int) -> tuple[int, ...]:
    """A chunk of about `values` cells in whole units, which fills the last axes first."""
    chunk = [min(step, length) or 1 for step, length in zip(unit, shape, strict=True)]
    for axis in reversed(range(len(chunk))):
        room = max(values // prod(chunk), 1)
        if chunk[axis] * room < shape[axis]:
            chunk[axis] <<= room.bit_length() - 1
            break
        chunk[axis] = shape[axis] or 1
    return tuple(chunk)


def _layout(name: Any, shape: Sequence[int], dtype: np.dtype) -> dict[str, Any]:
    """How an array is stored. Shards keep the files few; every chunk has a checksum."""
    text = dtype.kind in "OUT"
    values = TEXT_VALUES if text else BLOCK_VALUES if name == "features" else BLOCK_VALUES // 8
    chunks = grown(shape, [1] * len(shape), values)
    shards = grown(
        shape, chunks, 4 * values if text else min(8 * values, SHARD_BYTES // dtype.itemsize)
    )
    # Compression saves little on measured floats, and slows every pass that streams them.
    squeeze = [] if name == "features" else [ZstdCodec(level=1)]
    layout: dict[str, Any] = {"chunks": chunks, "compressors": [*squeeze, Crc32cCodec()]}
    if shards != chunks:
        layout["shards"] = tuple(ceil(s / c) * c for s, c in zip(shards, chunks, strict=True))
    # A chunk that was never written then reads as missing in any program, and not as 0.
    if name == "labels" or dtype.kind == "f":
        layout["fill_value"] = -1 if name == "labels" else np.nan
    return layout


def write_dataset(path: Path, dataset: xr.Dataset, mode: Any = "w-") -> Any:
    """Start a store or add to it, and give the Dask work that is left: a writer for each shard."""
    dataset, layouts = dataset.drop_encoding().drop_attrs(deep=False), {}
    for name, variable in list(dataset.variables.items()):
        if variable.dtype.kind == "S":
            dataset[name] = variable = _decoded(variable)
        if variable.dtype.kind == "U":  # zarr 3 has no settled type for text of a fixed width
            dataset[name] = variable = variable.astype(object)
        if variable.ndim:
            layouts[name] = layout = _layout(name, variable.shape, variable.dtype)
            if variable.chunks:
                edges = layout.get("shards", layout["chunks"])
                dataset[name] = variable.chunk(dict(zip(variable.dims, edges, strict=True)))
    return dataset.to_zarr(
        path,
        mode=mode,
        encoding=layouts,
        compute=False,
        consolidated=False,
        zarr_format=3,
        write_empty_chunks=True,
    )


def _decoded(variable: xr.Variable) -> xr.Variable:
    """Text that a file kept as bytes. A lazy array stays lazy."""
    kind = np.dtypes.StringDType() if variable.chunks else object
    return xr.apply_ufunc(
        lambda values: np.strings.decode(values, "utf-8", "replace").astype(kind),
        variable.to_base_variable(),
        dask="parallelized",
        output_dtypes=[kind],
        keep_attrs=True,
    )


def write_rows(path: Path, parts: Iterable[dict[str, np.ndarray]], names: Sequence[Any]) -> None:
    """Start a store from rows whose number is not known beforehand."""
    write_dataset(path, xr.Dataset(coords={"feature": list(names)}))
    columns: dict[str, _Appender] = {}
    with ThreadPoolExecutor(1) as writer:
        for part in parts:
            for name, values in part.items():
                if name not in columns:
                    columns[name] = _Appender(path, name, values, writer)
                columns[name].add(values)
        for column in columns.values():
            column.flush().result()


class _Appender:
    """Grows an array a whole shard at a time, filling one buffer while the other is written."""

    def __init__(self, path: Path, name: str, first: np.ndarray, writer: Executor) -> None:
        row = first.shape[1:]
        self.array = zarr.open_group(path).create_array(
            name,
            shape=(0, *row),
            dtype=str if first.dtype == object else first.dtype,
            dimension_names=("sample", "feature")[: first.ndim],
            config={"write_empty_chunks": True},
            **_layout(name, (2**60, *row), first.dtype),
        )
        self.shard, self.spare = np.empty(
            (2, *(self.array.shards or self.array.chunks)), first.dtype
        )
        self.filled, self.writer = 0, writer
        self.writing: Future[Any] = writer.submit(int)

    def add(self, values: np.ndarray) -> None:
        while len(values):
            count = min(len(values), len(self.shard) - self.filled)
            self.shard[self.filled : self.filled + count] = values[:count]
            self.filled, values = self.filled + count, values[count:]
            if self.filled == len(self.shard):
                self.flush()

    def flush(self) -> Future[Any]:
        self.writing.result()
        if self.filled:
            self.writing = self.writer.submit(self.array.append, self.shard[: self.filled])
            self.shard, self.spare, self.filled = self.spare, self.shard, 0
        return self.writing


def seal(path: Path, kind: str, attrs: dict[str, Any]) -> None:
    """Mark a store as complete. Without this mark, nothing takes it for one of ours."""
    zarr.open_group(path).attrs.update(stamped(kind, attrs))
    with warnings.catch_warnings():
        # xarray asks for consolidated metadata, which zarr 3 has yet to make a standard.
        warnings.filterwarnings("ignore", "Consolidated metadata")
        zarr.consolidate_metadata(path)


def stamped(kind: str, attrs: dict[str, Any]) -> dict[str, Any]:
    libraries = {name: version(name) for name in ("numpy", "numba", "dask", "xarray", "zarr")}
    stamp: dict[str, Any] = {"shoalkit_format": FORMAT, "shoalkit_kind": kind}
    return without_secrets(attrs) | stamp | {"versions": {"shoalkit": __version__, **libraries}}


def without_secrets(attrs: dict[str, Any]) -> dict[str, Any]:
    """Stores and reports get passed on, so inputs' URLs lose their password and signed query."""
    text = json.dumps(attrs)
    for name in [*attrs.get("source", ()), attrs.get("result", "")]:
        if "://" in name:
            public = re.sub(r"(?<=://)[^/@]*:[^/]*@|\?[^?]*=.*", "", name)
            text = text.replace(json.dumps(name)[1:-1], json.dumps(public)[1:-1])
    return json.loads(text)


def attributes(path: Path) -> dict[str, Any]:
    """Those of a zarr 3 group; none for anything else."""
    try:
        return dict(zarr.open_group(path, mode="r", zarr_format=3).attrs)
    except OSError, ValueError, TypeError, KeyError:
        return {}


def check_format(source: InputFile, attrs: Any) -> None:
    found = attrs.get("shoalkit_format")
    if found is not None and not (isinstance(found, int) and found <= FORMAT):
        raise InputError(
            f"{source.name} has format {found!r}, and this release reads up to {FORMAT}; "
            "upgrade shoalkit"
        )


def check(source: InputFile, node: zarr.Group | zarr.Array, names: Iterable[str]) -> None:
    """Refuse a store of ours with a later format, or with absent chunks, which zarr fills in."""
    check_format(source, node.attrs)
    listable = "http" not in source.fs.protocol
    for name in names:
        array = node[name] if isinstance(node, zarr.Group) else node
        assert isinstance(array, zarr.Array)
        folder = f"{source.path}/{array.path}".rstrip("/")
        grid = [
            ceil(n / step)
            for n, step in zip(array.shape, array.shards or array.chunks, strict=True)
        ]
        keys = [array.metadata.encode_chunk_key(at) for at in np.ndindex(*grid)]
        if listable:
            files = source.fs.find(folder, detail=True)
            sizes = {file.removeprefix(f"{folder}/"): info["size"] for file, info in files.items()}
        else:
            sizes = {key: 1 for key in keys if source.fs.exists(f"{folder}/{key}")}
        if absent := [f"{array.path}/{key}" for key in keys if not sizes.get(key)]:
            raise InputError(f"{source.name} is damaged: it lacks the chunks {listed(absent, 3)}")
