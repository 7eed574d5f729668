"""Stored values as those that they stand for: unpacked, and NaN where they are missing."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf
from typing import Any, Self

import numpy as np

from shoalkit.errors import InputError

# Attributes that hold a mark for missing values: CF's two, and those of raster libraries.
MARK_NAME = re.compile(r"(?i)_?(fill_?value|missing_?value|no_?data(_?value|vals)?)")
CODING = ("valid_range", "valid_min", "valid_max", "scale_factor", "add_offset", "_Unsigned")
# A format's module adds these attributes, for what its files say in other ways.
DEFAULT_FILL = "shoalkit_default_fill"  # the library masks this value, though nothing declares it
DOUBTFUL_FILL = "shoalkit_doubtful_fill"  # this value may be a mark, or a real value


def numbers(value: Any) -> list[Any]:
    """The numbers in an attribute or an option, which may be a list or text. Words are ignored."""
    found = []
    for item in np.ravel(np.asarray(value, object)):
        item = item.item() if isinstance(item, np.generic) else item
        with suppress(TypeError, ValueError):
            found.append(item if isinstance(item, int) else float(item))
    return found


def in_type(marks: Sequence[Any], dtype: np.dtype) -> list[Any]:
    """Marks as an array of this type holds them: -999.9 is another number in float32."""
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return [int(m) for m in marks if limits.min <= m <= limits.max and m == int(m)]
    if dtype.kind != "f":
        return []
    with np.errstate(over="ignore"):  # float64 that was once float32 holds the rounded mark
        forms = [(m, dtype.type(kind(m))) for m in marks for kind in (np.float32, np.float64)]
    return list({form for mark, form in forms if np.isfinite(form) or form == mark})


def without_coding(attrs: Mapping) -> dict:
    """The attributes that still hold once the values are decoded."""
    spent = (*CODING, DEFAULT_FILL, DOUBTFUL_FILL)
    return {k: v for k, v in attrs.items() if k not in spent and not MARK_NAME.fullmatch(str(k))}


@dataclass
class Decoder:
    """Turns stored values into those that they stand for, and into NaN where they are missing."""

    title: str
    stored: np.dtype
    marks: list[Any] = field(default_factory=list)  # these three are in stored units
    low: float = -inf
    high: float = inf
    scale: Any = None
    offset: Any = None
    doubtful: Any = None

    @classmethod
    def of(
        cls, title: str, dtype: np.dtype, attrs: Mapping, na: Any = (), not_na: Any = ()
    ) -> Self:
        """From an array's attributes. `na` adds marks, and `not_na` takes them away."""
        dtype = declared = np.dtype(dtype).newbyteorder("=")
        if dtype.kind in "iu" and "_Unsigned" in attrs:  # NetCDF 3 has only signed integers
            dtype = np.dtype(f"{'iu'[str(attrs['_Unsigned']).lower() == 'true']}{dtype.itemsize}")

        def viewed(value: Any) -> list[Any]:
            found = numbers(value)
            for i, number in enumerate(found if dtype != declared else ()):
                for whole in in_type([number], declared):
                    found[i] = declared.type(whole).view(dtype).item()
            return found

        self = cls(title, dtype)
        self.scale, self.offset = (_factor(attrs, key) for key in ("scale_factor", "add_offset"))
        marks = [m for key in attrs if MARK_NAME.fullmatch(str(key)) for m in viewed(attrs[key])]
        marks += numbers(attrs.get(DEFAULT_FILL)) if dtype == declared else []
        doubtful = numbers(attrs.get(DOUBTFUL_FILL))
        added, kept = ([self._pack(m, doubtful) for m in numbers(given)] for given in (na, not_na))
        real = in_type([*kept, *numbers(not_na)], dtype)
        self.marks = [m for m in in_type([*marks, *added], dtype) if m not in real]

        limits = viewed(attrs.get("valid_range"))
        if len(limits) != 2:
            limits = [*viewed(attrs.get("valid_min")), -inf][:1]
            limits += [*viewed(attrs.get("valid_max")), inf][:1]
        self.low, self.high = self._stored_range(limits)
        for mark in doubtful:
            if mark not in self.marks and mark not in real and self.low <= mark <= self.high:
                self.doubtful = mark
        return self

    @property
    def packed(self) -> bool:
        return self.scale is not None or self.offset is not None

    @property
    def masks(self) -> bool:
        return bool(self.marks) or self.low > -inf or self.high < inf

    @property
    def dtype(self) -> np.dtype:
        """The type of the decoded values: the stored one, or the narrowest float that serves."""
        factors = [np.result_type(f) for f in (self.scale, self.offset) if f is not None]
        if not (factors or self.masks):
            return self.stored
        return np.result_type(np.float32, self.stored, *factors)

    def _to_stored(self, value: float) -> float:
        return (value - float(self.offset or 0)) / float(self.scale or 1)

    def _can_store(self, value: float) -> bool:
        return np.isfinite(value) and bool(in_type([round(self._to_stored(value))], self.stored))

    def _pack(self, mark: float, doubtful: list[Any]) -> float:
        """A user's mark is an unpacked value, unless no stored value could unpack to it."""
        if not self.packed or mark in doubtful or not self._can_store(mark):
            return mark
        return self._to_stored(mark) if self.stored.kind == "f" else round(self._to_stored(mark))

    def _stored_range(self, limits: list[Any]) -> list[Any]:
        """CF gives a valid range in packed units, but some archives give floats in real units."""
        given = [limit for limit in limits if np.isfinite(limit)]
        if self.stored.kind == "f":
            with np.errstate(over="ignore"):
                return [self.stored.type(limit) for limit in limits]
        floats = self.packed and any(isinstance(limit, float) for limit in given)
        if floats and (any(limit % 1 for limit in given) or all(map(self._can_store, given))):
            return sorted(np.round([self._to_stored(limit) for limit in limits]))
        return limits

    def missing(self, values: np.ndarray) -> np.ndarray:
        """Which stored values are missing."""
        found = values == self.marks[0] if self.marks else np.zeros(values.shape, bool)
        for mark in self.marks[1:]:
            found |= values == mark
        if self.low > -inf or self.high < inf:
            found |= (values < self.low) | (values > self.high)
        return found

    def __call__(self, values: Any) -> np.ndarray:
        values = np.asarray(values)
        values = values.astype(values.dtype.newbyteorder("="), copy=False).view(self.stored)
        if self.doubtful is not None and (values == self.doubtful).any():
            raise InputError(
                f"{self.title} holds zeros and has the fill value 0, which zarr 2 writes by "
                "default and xarray reads as missing; pass --not-na 0 if they are real, or --na 0 "
                "if they are missing (in Python, to open_data)"
            )
        gaps = self.missing(values) if self.masks else np.False_
        out = values.astype(self.dtype, copy=self.packed or bool(gaps.any()))
        if gaps.any():
            np.copyto(out, np.nan, where=gaps)
        if self.scale is not None:
            out *= self.scale
        if self.offset is not None:
            out += self.offset
        return out


def _factor(attrs: Mapping, key: str) -> Any:
    """A scale or an offset in its own type, which CF makes the type of the unpacked values."""
    found = numbers(attrs.get(key))
    single = np.asarray(attrs.get(key)).dtype == np.float32
    return (np.float32 if single else np.float64)(found[0]) if found else None
