"""Generated data in the shape of HIGGS, for the demo and the benchmarks."""

from dataclasses import replace
from typing import Any

import numpy as np

from shoalkit.io.options import PRESETS, ReadOptions
from shoalkit.options import Output
from shoalkit.results.summary import Summary
from shoalkit.workflows.cluster import ClusterOptions

GROUPS = 24
ROWS_AT_ONCE = 16_384  # so that temporaries stay in the cache


def mixture(n: int, d: int, seed: int = 0) -> np.ndarray:
    """Rows from 24 overlapping groups with unit noise; every third column is skewed."""
    rng = np.random.default_rng(seed)
    centers = rng.normal(0, 0.6, (GROUPS, d)).astype(np.float32)
    out = np.empty((n, d), np.float32)
    for start in range(0, n, ROWS_AT_ONCE):
        rows = out[start : start + ROWS_AT_ONCE]
        rng.standard_normal(dtype=np.float32, out=rows)
        rows += centers[rng.integers(GROUPS, size=len(rows))]
        rows[:, ::3] = np.exp(rows[:, ::3] / 2)
    return out


def demo(estimator: Any, rows: int, to: Output, where: ClusterOptions) -> Summary:
    """Generate a store, and cluster it. With no output named, the result is thrown away."""
    import xarray as xr

    from shoalkit.io.output.store import seal
    from shoalkit.io.output.workspace import temporary_folder
    from shoalkit.progress import stage
    from shoalkit.workflows.fit import fit
    from shoalkit.workflows.outputs import write

    # Workers on other machines see the current folder, but not this machine's temporary one.
    folder, names = temporary_folder("." if where.cluster else None), PRESETS["higgs"][1:]
    with stage("Generating"):
        features = (("sample", "feature"), mixture(rows, len(names)))
        write(folder / "data.zarr", xr.Dataset({"features": features}, {"feature": names}))
        seal(folder / "data.zarr", "data", {})
    del features
    kept = replace(to, output=to.output or str(folder / "result.zarr"))
    summary = fit(estimator, folder / "data.zarr", kept, ReadOptions(), where)
    if not to.output:
        summary.output = summary.other["output"] = None
    return summary
