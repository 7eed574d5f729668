"""Checks of estimators' settings, with messages that name the setting."""

from collections.abc import Collection
from dataclasses import asdict, is_dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from shoalkit.errors import InputError

# Settings that decide where and how loudly a fit runs, but not what it finds.
RUN_SETTINGS = ("checkpoint", "n_jobs", "memory_limit", "verbose")


def check_number(
    name: str, value: Any, low: float, *, high: float = np.inf, whole: bool = False
) -> None:
    typed = isinstance(value, Integral if whole else Real) and not isinstance(value, bool)
    if not (typed and low <= value <= high and value < np.inf):
        noun = "a whole number" if whole else "a number"
        span = f"from {low} to {high}" if high < np.inf else f"of at least {low}"
        raise InputError(f"{name} must be {noun} {span}, not {value!r}", name)


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise InputError(f"{name} must be one of {listed}, not {value!r}", name)


def check_range(name: str, value: Any) -> None:
    if np.shape(value) != (2,):
        raise InputError(f"{name} must be (lowest, highest), not {value!r}", name)
    try:
        check_number(f"the start of {name}", value[0], 1, whole=True)
        check_number(f"the end of {name}", value[1], value[0], whole=True)
    except InputError as error:
        raise InputError(str(error), name) from None


def check_centers(init: Any, n_clusters: Any, n_features: int) -> np.ndarray:
    try:
        centers = np.array(init.toarray() if hasattr(init, "toarray") else init, np.float64)
    except TypeError, ValueError:
        raise InputError(
            f"init must be a name or an array of centres, not {init!r}", "init"
        ) from None
    k = len(centers) if n_clusters == "auto" and centers.ndim else n_clusters
    if centers.shape != (k, n_features) or not centers.size:
        raise InputError(
            f"init has the shape {centers.shape}; it must be {(k, n_features)}", "init"
        )
    if not np.isfinite(centers).all():
        raise InputError("init holds NaN or infinity", "init")
    return centers


def plain(value: Any) -> Any:
    """A setting in the types that JSON has."""
    if is_dataclass(value) and not isinstance(value, type):
        return {name: plain(part) for name, part in asdict(value).items()}
    if callable(value):
        return getattr(value, "__name__", type(value).__name__)
    if isinstance(value, list | tuple | range):
        return [plain(part) for part in value]
    return np.asarray(value).tolist() if hasattr(value, "__array__") else value
