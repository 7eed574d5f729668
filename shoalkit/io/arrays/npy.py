"""NumPy's .npy files."""

from typing import Any

import numpy as np

from shoalkit.io.arrays.variables import Variables
from shoalkit.io.files import InputFile


class _Mapped:
    """Maps the file anew for each read, so that pages already read leave our resident memory."""

    def __init__(self, path: str) -> None:
        array = np.load(path, mmap_mode="r")
        self.path, self.shape, self.dtype = path, array.shape, array.dtype

    def __getitem__(self, key: Any) -> np.ndarray:
        return np.array(np.load(self.path, mmap_mode="r")[key])


def read(source: InputFile, group: str | None) -> Variables:
    return Variables.from_arrays(source, {"features": _Mapped(source.local_path)})
