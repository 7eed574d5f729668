"""Matrix Market files. With barcodes and features beside it, such a file is a 10x matrix."""

import numpy as np
import pandas as pd
from scipy.io import mmread

from shoalkit.io.arrays import tenx
from shoalkit.io.arrays.matrix import described, in_memory
from shoalkit.io.arrays.variables import Variables
from shoalkit.io.files import InputFile


def read(source: InputFile, group: str | None) -> Variables:
    # The files of one sample share what comes before "matrix.mtx".
    folder = source.is_folder
    prefix = f"{source.path.rstrip('/')}/" if folder else source.path.rpartition("matrix.mtx")[0]
    file = _beside(source, prefix, "matrix.mtx") if folder else source
    assert file
    with file.open() as stream:
        matrix = mmread(stream, spmatrix=False)
    barcodes = _beside(source, prefix, "barcodes.tsv")
    features = _beside(source, prefix, "features.tsv") or _beside(source, prefix, "genes.tsv")
    if not (barcodes and features):
        if barcodes or features:
            raise ValueError("a 10x matrix needs both barcodes.tsv and features.tsv beside it")
        source.request.choose(source.name, "matrix", ["matrix"])
        return described(source, in_memory(source, matrix))
    genes, cells = _lines(features), _lines(barcodes)
    if matrix.shape != (len(genes), len(cells)):
        raise ValueError(
            f"its shape is {matrix.shape}, for {len(genes):,} features and {len(cells):,} barcodes"
        )
    counts = in_memory(source, matrix.T.astype(np.float32))
    names, kinds = genes[:, min(genes.shape[1] - 1, 1)], genes[:, 2] if genes.shape[1] > 2 else None
    return tenx.cells(source, counts, names, kinds, cells[:, 0])


def _beside(source: InputFile, prefix: str, name: str) -> InputFile | None:
    for path in (f"{prefix}{name}.gz", f"{prefix}{name}") if prefix else ():
        if source.fs.isfile(path):
            return InputFile(path, source.fs, path)
    return None


def _lines(source: InputFile) -> np.ndarray:
    with source.open() as stream:
        return pd.read_csv(stream, sep="\t", header=None, dtype=str, na_filter=False).to_numpy()
