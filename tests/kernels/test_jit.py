"""What the kernels rely on in numba and llvmlite, beyond their documented interfaces."""

import ast
import os
import runpy
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np
import pytest

from shoalkit.kernels import jit

KERNELS = Path(jit.__file__).parent
MODULE = """
from shoalkit.kernels.jit import helper, kernel
from shoalkit.kernels.simd import load, store

@helper
def scaled(values):
    return values * 3

@kernel
def scale(values):
    store(values, 1, scaled(load(values, 0, 4)))
"""


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_a_cached_kernel_loads_without_the_compiler(tmp_path):
    (tmp_path / "example.py").write_text(MODULE)
    script = (
        "import sys, numpy, example; example.scale(values := numpy.ones(6)); "
        "print(values.sum(), 'numba.np.arraymath' in sys.modules)"
    )
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    runs = [subprocess.check_output([sys.executable, "-c", script], env=env) for _ in range(2)]
    assert [run.split() for run in runs] == [[b"14.0", b"True"], [b"14.0", b"False"]]


def test_vectors_compile_and_each_type_gets_a_cache_entry_of_its_own(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "example.py").write_text(MODULE)
    scale = runpy.run_path(str(tmp_path / "example.py"), run_name=__name__)["scale"]
    for dtype in (np.float32, np.float64):
        values = np.arange(6, dtype=dtype)
        scale(values)
        assert values.tolist() == [0, 0, 3, 6, 9, 5]
    assert len(list(tmp_path.rglob("example.scale_*.nbi"))) == 2


@pytest.mark.parametrize("path", sorted(KERNELS.glob("*.py")), ids=lambda path: path.stem)
def test_the_cache_key_covers_the_imported_kernel_modules_and_no_others(path):
    names = [name.split(".")[2] for name in imports(path) if name.startswith("shoalkit.kernels.")]
    expected = {path}.union(*(jit.source_files(KERNELS / f"{name}.py") for name in names))
    assert jit.source_files(path) == expected


def test_only_the_code_generators_import_the_compiler():
    users = {
        path.name
        for path in KERNELS.parent.rglob("*.py")
        if any(name.split(".")[0] in ("numba", "llvmlite") for name in imports(path))
    }
    assert users == {"jit.py", "vector.py", "simd.py", "products.py", "exponential.py"}


def test_a_kernel_that_another_process_is_compiling_is_waited_for(tmp_path):
    def compile_once():
        with jit._one_compiler(tmp_path, "scale_1"):
            if not (entry := tmp_path / "example.scale_1-9.py311.1.nbc").exists():
                compilers.append(time.sleep(0.2))
                entry.touch()

    compilers = []
    with ThreadPoolExecutor(3) as pool:  # each takes the file lock for itself, as a process would
        for future in [pool.submit(compile_once) for _ in range(3)]:
            future.result()
    assert len(compilers) == 1
