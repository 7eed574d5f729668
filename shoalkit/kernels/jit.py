"""Compiling kernels, with a disk cache that is safe to share between processes and hosts.

Whatever we use of numba and llvmlite beyond their documented interfaces is in this module, and
`tests/kernels/test_jit.py` checks it.
"""

import hashlib
import pickle
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, wraps
from importlib import import_module
from pathlib import Path
from types import FunctionType
from typing import Any

import llvmlite.binding
import numba
from llvmlite import ir
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys

from shoalkit import compile_log

MAX_WAIT_SECONDS = 60  # for another process to compile a kernel, which takes a few seconds

# numba's own settings win, so that code for a narrower CPU can be built and tested anywhere.
CPU_NAME: str = numba.config.CPU_NAME or llvmlite.binding.get_host_cpu_name()
CPU_FEATURES: str = numba.config.CPU_FEATURES
if CPU_FEATURES is None:
    CPU_FEATURES = llvmlite.binding.get_host_cpu_features().flatten()

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_KERNEL_IMPORT = re.compile(
    r"^(?:from|import) shoalkit\.kernels(\.\w+| import \([^)]*| import .*)", re.MULTILINE
)
_lock = threading.Lock()

# For functions that only kernels call. Leaving out the wrapper for Python shortens compiling.
helper = numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)
# For helpers that neither make nor return arrays. It spares them numba's atomic reference counts,
# which LLVM fails to remove from loops with many branches.
borrowing_helper = numba.njit(no_cpython_wrapper=True, forceinline=True, _nrt=False, **_OPTIONS)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` on first use, for calls from Python.

    numba's cache takes no lock and notices edits to the function's own file only. It names its
    files after `__qualname__`, so we put a hash of the argument types, the CPU and the sources in
    that name. Processes that race then write the same bytes, and an edited helper is never missed.
    """
    latest: dict[tuple[Any, ...], Callable[..., Any]] = {}

    @wraps(function)
    def call(*args: Any) -> Any:
        # `numba.typeof` costs more than a small kernel does, so try the version that last served
        # similar arguments. It raises TypeError if it does not fit these.
        guess = (getattr(args[0], "dtype", None), *map(type, args))
        try:
            return latest[guess](*args)
        except KeyError, TypeError:
            pass
        with _lock:
            compiled = latest[guess] = _compile(function, tuple(map(numba.typeof, args)))
        return compiled(*args)

    return call


@cache
def _compile(function: FunctionType, types: tuple[Any, ...]) -> Callable[..., Any]:
    sources = [_read(path) for path in sorted(source_files(Path(function.__code__.co_filename)))]
    identity = f"{sources} {CPU_NAME} {CPU_FEATURES} {numba.__version__} {types}"
    twin = FunctionType(function.__code__, function.__globals__)
    twin.__qualname__ = f"{function.__name__}_{hashlib.sha256(identity.encode()).hexdigest()[:16]}"
    with compile_log.compiling(pickle.dumps(_Recipe(function, types))):
        try:
            compiled = numba.njit(cache=True, **_OPTIONS)(twin)
            if not _load_cached(compiled, types):
                with _one_compiler(Path(compiled.stats.cache_path), twin.__qualname__):
                    compiled.compile(types)
            compiled.disable_compile()
            return compiled
        except RuntimeError, OSError:  # no writable folder, or a full one
            return numba.njit([types], **_OPTIONS)(twin)


@global_compiler_lock
def _load_cached(dispatcher: Any, types: tuple[Any, ...]) -> bool:
    """`compile` would load it too, but only after 0.3 s of imports that cached code never needs."""
    rtsys.initialize(dispatcher.targetctx)
    if found := dispatcher._cache._load_overload(types, dispatcher.targetctx):
        dispatcher.add_overload(found)
    return found is not None


@contextmanager
def _one_compiler(folder: Path, name: str) -> Iterator[None]:
    """Of all processes that share the cache and lack this entry, let one compile it first."""
    with ExitStack() as stack:
        if not any(folder.glob(f"*{name}*.nbc")):
            from filelock import FileLock

            with suppress(OSError):  # a timeout, or a file system without locks
                stack.enter_context(FileLock(folder / f"{name}.lock", MAX_WAIT_SECONDS))
        yield


class _Recipe:
    """Compiles a kernel in the process that unpickles it."""

    def __init__(self, function: FunctionType, types: tuple[Any, ...]) -> None:
        self.arguments = function.__module__, function.__name__, types

    def __reduce__(self) -> tuple[Any, ...]:
        return _precompile, self.arguments


def _precompile(module: str, name: str, types: tuple[Any, ...]) -> None:
    with _lock, suppress(ImportError, AttributeError):  # a kernel made at run time has no name
        _compile(getattr(import_module(module), name).__wrapped__, types)


@cache
def source_files(path: Path) -> set[Path]:
    """A module's file, and those of the kernel modules that it imports, directly or not."""
    names = re.findall(r"\w+", " ".join(_KERNEL_IMPORT.findall(_read(path))))
    imported = {Path(__file__).with_name(f"{name}.py") for name in names} - {path}
    return {path}.union(*(source_files(other) for other in imported if other.exists()))


@cache
def _read(path: Path) -> str:
    return path.read_text("utf-8")


class Emitter:
    """What an intrinsic needs of numba's code generator."""

    def __init__(self, context: Any, builder: ir.IRBuilder) -> None:
        self._context, self.builder = context, builder

    def llvm_type(self, numba_type: Any) -> ir.Type:
        return self._context.get_value_type(numba_type)

    def convert(self, value: ir.Value, given: Any, wanted: Any) -> ir.Value:
        """A scalar of one numba type as another."""
        return self._context.cast(self.builder, value, given, wanted)

    def data(self, array_type: Any, array: ir.Value) -> ir.Value:
        """The pointer to an array's first item."""
        return self._context.make_array(array_type)(self._context, self.builder, array).data


def lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    """An intrinsic's code generator, from `emit(emitter, *arguments)`."""
    return lambda context, builder, _, args: emit(Emitter(context, builder), *args)
