"""A stored encoding, applied to the data frames that a loaded estimator is given."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from shoalkit.errors import InputError
from shoalkit.io.files import listed
from shoalkit.io.tables import encode
from shoalkit.io.tables.cells import Batch
from shoalkit.io.tables.columns import Finder


@dataclass
class FrameEncoder:
    """Encodes pandas and Dask frames of the original columns, and passes anything else through."""

    encoding: encode.Encoding

    def __call__(self, X: Any) -> Any:
        if not hasattr(X, "columns"):
            return X
        finder = Finder([str(name) for name in X.columns])
        found = {entry["column"]: finder.named(entry["column"]) for entry in self.encoding}
        names = encode.feature_names(self.encoding)
        if absent := [name for name in found if found[name] is None]:
            if set(names) <= set(finder.names):  # already encoded
                return X
            raise InputError(f"the data lacks the fitted columns {listed(absent)}")
        at = [finder.names.index(name) for name in found.values() if name is not None]
        if isinstance(X, pd.DataFrame):
            return self._encode(X.iloc[:, at])
        return X.iloc[:, at].map_partitions(self._encode, meta=dict.fromkeys(names, np.float64))

    def _encode(self, frame: pd.DataFrame) -> pd.DataFrame:
        columns = {}
        for entry, (_, values) in zip(self.encoding, frame.items(), strict=True):
            values = values.astype("string") if values.dtype == object else values
            columns[entry["column"]] = pa.table({"x": values})["x"].combine_chunks()
        batch = Batch(columns, len(frame), lambda row: f"row {frame.index[row]}")
        features = encode.apply(batch, list(columns), self.encoding)
        return pd.DataFrame(features, frame.index, encode.feature_names(self.encoding))
