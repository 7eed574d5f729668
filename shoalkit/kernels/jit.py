"""Compiling kernels, with a disk cache that is safe to share between processes and hosts."""

import hashlib
import threading
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from types import FunctionType
from typing import Any

import llvmlite.binding
import numba

# numba's own settings win, so that code for a narrower CPU can be built and tested anywhere.
CPU_NAME: str = numba.config.CPU_NAME or llvmlite.binding.get_host_cpu_name()
CPU_FEATURES: str = numba.config.CPU_FEATURES
if CPU_FEATURES is None:
    CPU_FEATURES = llvmlite.binding.get_host_cpu_features().flatten()

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_lock = threading.Lock()

# For loops that only kernels call.
helper = numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` on first use, for calls from Python.

    numba's cache takes no lock and watches one source file. So each combination of argument
    types, CPU and kernel sources gets a cache entry under its own name: writers that race then
    write the same thing, and an edited helper is never missed.
    """
    latest: dict[tuple[Any, ...], Callable[..., Any]] = {}

    @wraps(function)
    def call(*args: Any) -> Any:
        # A cheap guess at the types, which numba checks: working them out costs more than a
        # small kernel does.
        guess = (getattr(args[0], "dtype", None), *map(type, args))
        try:
            return latest[guess](*args)
        except (KeyError, TypeError):
            with _lock:
                compiled = latest[guess] = _compile(function, tuple(map(numba.typeof, args)))
        return compiled(*args)

    return call


@cache
def _compile(function: FunctionType, types: tuple[Any, ...]) -> Callable[..., Any]:
    identity = f"{_sources()} {CPU_NAME} {CPU_FEATURES} {numba.__version__} {types}"
    twin = FunctionType(function.__code__, function.__globals__)
    twin.__qualname__ = f"{function.__name__}_{hashlib.sha256(identity.encode()).hexdigest()[:16]}"
    try:
        return numba.njit([types], cache=True, **_OPTIONS)(twin)
    except (RuntimeError, OSError):  # no writable folder, or a full one
        return numba.njit([types], **_OPTIONS)(twin)


@cache
def _sources() -> str:
    return "".join(path.read_text("utf-8") for path in sorted(Path(__file__).parent.glob("*.py")))
