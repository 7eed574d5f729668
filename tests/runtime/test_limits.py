"""Passes on threads stay within `memory_limit` and `n_jobs`."""

import tracemalloc
from operator import add

import dask.array as da
import numpy as np
import pytest
import zarr
from threadpoolctl import threadpool_info

from shoalkit import InputError
from shoalkit.runtime.data import blocks
from shoalkit.runtime.start import start_runtime

LIMIT = 4_000_000


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "MAX_BLOCK_VALUES", 2**15)  # 256 kB


def ones():
    return da.ones((250_000, 8), chunks=(5000, 8)) * 1  # four times the limit


def with_memo(block):
    block.memo.setdefault("state", np.zeros(len(block.rows) * 4))
    return block.rows.sum()


@pytest.mark.parametrize("make", [ones, lambda: ones() * ones()[:1]], ids=["lazy", "shared work"])
def test_blocks_memos_and_reading_together_fit_the_limit(make):
    with start_runtime(make()[:9000], memory_limit=1) as runtime:  # imports do not count
        runtime.collect("warm", with_memo)
    rows = make()
    tracemalloc.start()
    try:
        with start_runtime(rows, n_jobs=32, memory_limit=LIMIT) as runtime:
            assert [runtime.reduce("sum", with_memo, add) for _ in range(2)] == [rows.size] * 2
        assert tracemalloc.get_traced_memory()[1] < LIMIT
    finally:
        tracemalloc.stop()


def test_rows_that_change_between_passes_are_refused():
    store = zarr.create_array({}, data=np.ones((20_000, 8)), chunks=(5000, 8))
    with start_runtime(da.from_zarr(store), memory_limit=1000) as runtime:
        for _ in range(2):
            runtime.collect("same", with_memo)
        store[5000, 3] = 2
        with pytest.raises(InputError, match="rows 4,096 to 8,191 changed during the fit"):
            runtime.collect("changed", with_memo)


def test_blas_has_one_thread_while_ours_work():
    def blas_threads(_=None):
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    before = blas_threads()
    with start_runtime(np.ones((9000, 8)), n_jobs=2) as runtime:
        assert runtime.reduce("threads", blas_threads, set.union) == {1}
    assert blas_threads() == before
