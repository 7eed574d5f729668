"""Formats that hold a matrix, dense or sparse, and perhaps columns that describe its rows."""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import dask.array as da
import numpy as np
from scipy.sparse import issparse

from shoalkit.errors import InputError
from shoalkit.io import sparse
from shoalkit.io.arrays.variables import UNNAMED, Variables
from shoalkit.io.chunks import from_memory
from shoalkit.io.files import InputFile, listed
from shoalkit.io.tables.columns import ROLES, Finder
from shoalkit.io.tables.dialect import unique_names

MAX_STRIPE_VALUES = 2**25  # turning this many from columns into rows takes about 1 GB


def portable(array: Any) -> Any:
    """A stored array in a form that can be sent to a worker, as zarr's and NumPy's already are."""
    if not hasattr(array, "file"):
        return array
    from shoalkit.io.arrays.hdf5 import StoredArray

    return StoredArray(array)


def stored_sparse(
    source: InputFile, arrays: Sequence[Any], shape: Sequence[int], by_row: bool, dtype: Any = None
) -> da.Array:
    """A CSR or CSC matrix from its stored values, indices and offsets."""
    values, indices, offsets = arrays
    rows, width = map(int, shape)
    starts = np.asarray(offsets[:], np.int64)
    if len(starts) != (rows if by_row else width) + 1:
        raise ValueError("the offsets of its rows do not match its shape")
    matrix = sparse.Compressed(
        portable(values), portable(indices), starts, width if by_row else rows
    )
    if by_row:
        return sparse.lazy_rows([matrix], source.name, dtype)
    # A row has values in every column, so all are read now, a stripe of columns at a time.
    matrix.check()
    cuts = np.searchsorted(starts, np.arange(MAX_STRIPE_VALUES, starts[-1], MAX_STRIPE_VALUES))
    edges, stripes = sorted({0, *cuts.tolist(), width}), []
    for start, stop in pairwise(edges):
        stripe = sparse.Compressed.of(matrix.rows(start, stop)().T)
        stripes.append(stripe.kept(source) if len(edges) > 2 else stripe)
    return sparse.lazy_rows(stripes, source.name, dtype)


def in_memory(source: InputFile, matrix: Any) -> da.Array:
    """A NumPy array or a SciPy matrix that a library could only read whole."""
    if not issparse(matrix):
        return from_memory(matrix.astype(matrix.dtype.newbyteorder("="), copy=False))
    if matrix.format == "csc":
        arrays = matrix.data, matrix.indices, matrix.indptr
        return stored_sparse(source, arrays, matrix.shape, by_row=False)
    return sparse.lazy_rows([sparse.Compressed.of(matrix)], source.name)


def described(
    source: InputFile,
    matrix: Any,
    names: Sequence[str] | None = None,
    beside: Sequence[str] = (),
    load: Callable[[str], np.ndarray] = np.asarray,
    usual: Mapping[str, str] | None = None,
) -> Variables:
    """`matrix` as the features, called `names`, with those columns `beside` it that have a role.

    `load` reads such a column. `usual` has the column for each role that the user leaves open.
    """
    request = source.request
    names = None if names is None else unique_names(names)
    dims = [f"{UNNAMED}{axis}_{length}" for axis, length in enumerate(matrix.shape)]
    turned = request.options.feature_dim in (["0"], [str(-len(dims))])
    if turned and sparse.is_sparse(matrix):
        raise InputError(f"--feature-dim: the features of {source.name} are its sparse columns")
    samples = dims[1:] if turned else dims[:-1]
    sizes, finder = dict(zip(dims, matrix.shape, strict=True)), Finder(beside)
    arrays, axes, roles = {"features": matrix}, {"features": dims}, {}

    def add(key: str, name: str, option: str) -> None:
        values = np.asarray(load(name))
        values = values.ravel() if values.size in values.shape else values
        if values.shape != tuple(sizes[dim] for dim in samples[: values.ndim]):
            raise InputError(
                f"--{option}: {name!r} has the shape {values.shape}, but the features have "
                f"{matrix.shape}; --feature-dim 0 takes each of their columns as a row",
                option,
            )
        if values.dtype.kind == "S":
            values = np.strings.decode(values, "utf-8", "replace")
        if values.dtype.kind in "OU":
            values = values.astype(np.dtypes.StringDType())
        arrays[key], axes[key] = from_memory(values), samples[: values.ndim]

    for role in ROLES:
        given = getattr(request.options, role)
        if given is None:
            fitted = request.fitted.get(role) if role == "id" else None
            name = fitted if fitted in beside else (usual or {}).get(role)
        elif (name := finder.named(given)) is None and beside:
            is_feature = given.removeprefix("-").isdecimal() or Finder(names or ()).named(given)
            if not is_feature:
                only = listed(beside, 40)
                raise InputError(f"--{role}: {source.name} has no column {given!r}, only {only}")
        if name is not None:
            # The matrix has the name "features", which a column may not share.
            roles[role] = "Features" if name == "features" else name
            add(roles[role], name, role)
    for name in sorted(set(filter(None, map(finder.named, request.tested))) - set(arrays)):
        add(name, name, "where")
    found = Variables.from_arrays(source, arrays, axes)
    if names is not None:
        found.described = found.described.assign_coords({dims[-1]: names})
    found.roles = roles
    return found


def from_workspace(
    source: InputFile, shapes: Mapping[str, tuple], others: Sequence[str], load: Callable
) -> Variables:
    """A file of named arrays: `shapes` has those of numbers, and `others` the rest."""
    request = source.request
    roles = [getattr(request.options, role) for role in ROLES]
    free = [name for name, shape in shapes.items() if name not in roles and np.prod(shape) > 1]
    wide = [name for name in free if np.prod(shapes[name]) not in shapes[name]]
    chosen = (request.asked_part or "").split(",")
    if request.asked_part is None and not wide and len({shapes[name] for name in free}) == 1:
        chosen = free
    if len(chosen) < 2 or not set(chosen) <= set(shapes):
        choices = list(shapes) if request.options.var else wide or free
        chosen = [request.choose(source.name, "array of numbers", choices)]
    elif request.options.var:
        request.part = request.asked_part
    arrays, names = [load(name) for name in chosen], None
    if len(chosen) > 1 or (chosen[0] not in wide and not issparse(arrays[0])):
        if any(map(issparse, arrays)) or len({np.squeeze(a).shape for a in arrays}) > 1:
            raise InputError(f"{source.name}: {listed(chosen)} are not dense arrays of one shape")
        if len(chosen) > 1 or arrays[0].ndim == 1 or not request.fitted:
            arrays, names = [np.stack([np.squeeze(a) for a in arrays], axis=-1)], chosen
    beside = [name for name in (*shapes, *others) if name not in chosen]
    matrix = arrays[0]
    matrix = (
        in_memory(source, matrix) if issparse(matrix) or isinstance(matrix, np.ndarray) else matrix
    )
    return described(source, matrix, names, beside, load)
