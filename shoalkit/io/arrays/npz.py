"""NumPy's .npz archives, and the sparse matrices that SciPy saves in them."""

import zipfile

import numpy as np
from numpy.lib import format as npy
from scipy.sparse import load_npz

from shoalkit.io.arrays.matrix import described, from_workspace, in_memory
from shoalkit.io.arrays.variables import Variables
from shoalkit.io.files import InputFile


def read(source: InputFile, group: str | None) -> Variables:
    shapes, others = {}, []
    with zipfile.ZipFile(source.local_path) as archive:
        for member in archive.namelist():
            if member.endswith(".npy"):
                with archive.open(member) as stream:
                    first = npy.read_magic(stream) == (1, 0)
                    header = npy.read_array_header_1_0 if first else npy.read_array_header_2_0
                    shape, _, dtype = header(stream)
                if dtype.kind in "biuf":
                    shapes[member[:-4]] = shape
                else:
                    others.append(member[:-4])
    if "format" in others and {"data", "shape"} <= set(shapes):
        source.request.choose(source.name, "array of numbers", ["matrix"])
        return described(source, in_memory(source, load_npz(source.local_path)))
    with np.load(source.local_path) as arrays:  # which refuses pickled objects
        return from_workspace(source, shapes, others, arrays.__getitem__)
