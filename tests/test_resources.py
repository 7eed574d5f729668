import os

import dask
import pyarrow
import pytest
import zarr
from threadpoolctl import threadpool_info

from shoalkit.resources import cgroup_memory_limits, limit_threads


def pool_sizes():
    blas = [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]
    settings = dask.config.get("num_workers", None), zarr.config.get("async.concurrency")
    return [*blas, pyarrow.cpu_count(), *settings]


def test_the_lowest_limit_holds_for_every_library_until_it_ends(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    before, first, second = pool_sizes(), limit_threads(1), limit_threads(2)
    first.__enter__()  # overlapping, as fits on two threads would be
    with second:
        assert set(pool_sizes()) == {1}
        first.__exit__(None, None, None)
        assert max(pool_sizes()) == 2
    assert pool_sizes() == before


def test_a_lower_setting_between_two_limits_stays(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    with limit_threads(4), dask.config.set(num_workers=2):
        with limit_threads(4):
            assert dask.config.get("num_workers") == 2
        assert dask.config.get("num_workers") == 2


def test_a_login_node_is_limited_by_default(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr("dask.system.CPU_COUNT", 64)
    monkeypatch.setattr("shoalkit.resources.on_login_node", lambda: True)
    with limit_threads(None):
        assert max(pool_sizes()) == 8


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        (
            "0::/user.slice/user-7.slice/session-2.scope",
            {
                "user.slice/user-7.slice/memory.max": 8000,
                "user.slice/user-7.slice/session-2.scope/memory.max": "max",
                "user.slice/user-8.slice/memory.max": 10,
                "user.slice/memory.high": 9000,
                "user.slice/memory.low": 20,
            },
            [8000, 9000],
        ),
        (
            "5:cpu:/slurm\n4:memory:/slurm/job_3/step_0\n0::/",
            {"memory/slurm/job_3/memory.limit_in_bytes": 4000},
            [4000],
        ),
        ("4:memory:/docker/not-mounted", {"memory/memory.limit_in_bytes": 2000}, [2000]),
    ],
)
def test_limits_of_nested_cgroups(tmp_path, membership, files, expected):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert sorted(cgroup_memory_limits(tmp_path)) == expected
    assert not list(cgroup_memory_limits(tmp_path / "no cgroups"))
