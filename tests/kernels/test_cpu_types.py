"""The kernels on other CPU types, which numba can be told to compile for."""

import os
import platform
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from shoalkit import FuzzyCMeans, KMeans
from shoalkit.kernels.jit import CPU_FEATURES, kernel
from shoalkit.kernels.simd import fma, load, store

OTHER_TYPES = [("generic", ""), ("haswell", "+avx,+avx2,+fma")]


@kernel
def multiply_add(a, b, c):
    for at in range(0, len(a), 8):
        store(c, at, fma(load(a, at, 8), load(b, at, 8), load(c, at, 8)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_fma_rounds_once(dtype):
    rng, unit = np.random.default_rng(0), np.finfo(dtype).eps
    a, b, c = rng.standard_normal((3, 800)).astype(dtype)
    c[:200] = -a[:200] * b[:200]
    # Just short of a tie, which rounding twice takes for one.
    a[-1], b[-1], c[-1] = 1 + unit, (1 - unit) * unit / 2, 1 + unit
    exact = [Fraction(x) * Fraction(y) + Fraction(z) for x, y, z in np.stack([a, b, c], 1).tolist()]
    multiply_add(a, b, c)
    for found, value in zip(c, exact, strict=True):
        around = np.nextafter(found, np.array([-np.inf, np.inf], dtype)).tolist()
        assert all(abs(Fraction(float(found)) - value) <= abs(Fraction(x) - value) for x in around)


def results():
    rng = np.random.default_rng(0)
    X = rng.normal(0, 1, (7, 19))[rng.integers(7, size=6001)] + rng.normal(0, 1, (6001, 19))
    found = [KMeans(k, random_state=0).fit(X).cluster_centers_ for k in (5, 300)]
    for dtype, m in [(np.float32, "auto"), (np.float32, 1.37), (np.float64, 1.37)]:
        model = FuzzyCMeans(5, m=m, random_state=0).fit(X.astype(dtype))
        found += [model.cluster_centers_, model.predict_proba(X[:50]), model.objective_]
    return np.concatenate([np.ravel(part) for part in found])


@pytest.fixture(params=OTHER_TYPES, ids=lambda pair: pair[0])
def run_on_other_type(request):
    cpu, features = request.param
    runnable = set(filter(None, features.split(","))) <= set(CPU_FEATURES.split(","))
    if platform.machine() != "x86_64" or not runnable:
        pytest.skip("this CPU cannot run that code")

    def run(*arguments):
        environment = os.environ | {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features}
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    return run


def test_a_seed_gives_the_same_bits_on_another_cpu_type(run_on_other_type, tmp_path):
    run_on_other_type(__file__, tmp_path / "theirs.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "theirs.npy"), results())


def test_the_kernels_are_right_on_another_cpu_type(run_on_other_type):
    files = [Path(__file__).with_name(f"test_{name}.py") for name in ("nearest", "index")]
    run_on_other_type("-m", "pytest", "-q", *files, __file__, "-k", "not another and not float32")


if __name__ == "__main__":
    np.save(sys.argv[1], results())
