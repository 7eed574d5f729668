import os
from operator import add

import dask.array as da
import numpy as np

from shoalkit import open_cluster
from shoalkit.runtime.start import start_runtime


def test_a_store_four_times_the_workers_memory(tmp_path):
    path, shape = str(tmp_path / "big.zarr"), (16_000_000, 32)  # 2 GB, which compresses well
    da.ones(shape, dtype=np.float32, chunks=(100_000, 32)).to_zarr(path)
    with open_cluster("local", threads=1, memory="500MB") as client:
        pids = client.run(os.getpid)
        with start_runtime(da.from_zarr(path)) as runtime:
            for _ in range(2):
                total = runtime.reduce("sum", lambda block: int(block.rows[:, 0].sum()), add)
                assert total == shape[0]
        assert client.run(os.getpid) == pids
