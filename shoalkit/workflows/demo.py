"""Generated data in the shape of HIGGS, for the demo and the benchmarks."""

from typing import Any

import numpy as np

from shoalkit.io.options import PRESETS, ReadOptions
from shoalkit.workflows.cluster import ClusterOptions
from shoalkit.workflows.options import ResultOutput

GROUPS = 24
STEP = 16_384  # rows drawn at a time, so that temporaries stay in the cache


def mixture(n: int, d: int, seed: int = 0) -> np.ndarray:
    """Rows from 24 overlapping groups with unit noise; every third column is skewed."""
    rng = np.random.default_rng(seed)
    centers = rng.normal(0, 0.6, (GROUPS, d)).astype(np.float32)
    out = np.empty((n, d), np.float32)
    for start in range(0, n, STEP):
        rows = out[start : start + STEP]
        rng.standard_normal(dtype=np.float32, out=rows)
        rows += centers[rng.integers(GROUPS, size=len(rows))]
        rows[:, ::3] = np.exp(rows[:, ::3] / 2)
    return out


def demo(
    estimator: Any, rows: int, output: str | None, where: ClusterOptions, report: str | None = None
) -> dict[str, Any]:
    """The main job: generate a store, and cluster it into a result."""
    import xarray as xr

    from shoalkit.io.output.store import seal
    from shoalkit.io.output.workspace import temporary_folder
    from shoalkit.progress import stage
    from shoalkit.workflows import steps
    from shoalkit.workflows.fit import fit

    # Workers on other machines see the current folder, but not this machine's temporary one.
    folder, names = temporary_folder("." if where.cluster else None), PRESETS["higgs"][1:]
    with stage("Generating"):
        features = (("sample", "feature"), mixture(rows, len(names)))
        steps.write(folder / "data.zarr", xr.Dataset({"features": features}, {"feature": names}))
        seal(folder / "data.zarr", "data", {})
    del features
    to = ResultOutput(output or str(folder / "result.zarr"), report=report)
    return fit(estimator, folder / "data.zarr", to, ReadOptions(), where) | {"output": output}
