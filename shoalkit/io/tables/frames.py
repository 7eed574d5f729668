"""A stored encoding, applied to the data frames that a loaded estimator is given."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from shoalkit.errors import InputError
from shoalkit.io.files import listed
from shoalkit.io.tables import encode
from shoalkit.io.tables.cells import Batch
from shoalkit.io.tables.columns import Finder


def selected_rows(X: Any, cut: Any, encoder: Any = None) -> Any:
    """A pandas or Dask frame, encoded if need be, with NaN in the rows that fail the cut."""
    if not isinstance(X, pd.DataFrame):
        work = partial(selected_rows, cut=cut, encoder=encoder)
        return X.map_partitions(work, meta=work(X.clear_divisions().head(0)))
    at = {str(name): position for position, name in enumerate(X.columns)}
    passed = cut(_batch({name: X.iloc[:, at[name]] for name in cut.wanted}, X.index))
    frame = encoder(X) if encoder else X
    frame = frame.astype(dict.fromkeys(frame.select_dtypes(["bool", "integer"]), np.float64))
    return frame.where(np.broadcast_to(passed[:, None], frame.shape))


def _batch(columns: dict[str, pd.Series], index: pd.Index) -> Batch:
    plain = {name: v.astype("string") if v.dtype == object else v for name, v in columns.items()}
    arrays = {name: pa.table({"x": v})["x"].combine_chunks() for name, v in plain.items()}
    return Batch(arrays, len(index), lambda row: f"row {index[row]}")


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
        columns = {entry["column"]: frame.iloc[:, at] for at, entry in enumerate(self.encoding)}
        features = encode.apply(_batch(columns, frame.index), list(columns), self.encoding)
        return pd.DataFrame(features, frame.index, encode.feature_names(self.encoding))
