"""Names and numbers as people read them, in a terminal or on a page."""

import difflib
from collections.abc import Callable, Collection, Sequence
from typing import Any
from unicodedata import east_asian_width

from shoalkit.errors import InputError

PLACE_DIGITS = 6  # of a coordinate in a name: all that float32 is sure of
TITLES = {
    "calinski_harabasz": "Calinski-Harabasz",
    "davies_bouldin": "Davies-Bouldin",
    "xie_beni": "Xie-Beni",
    "f_measure": "F-measure",
    "ari": "ARI",
    "nmi": "NMI",
    "round_robin": "round-robin",
    "least_loaded": "least-loaded",
}


def printable(text: object) -> str:
    """Text from users' files, with nothing left in it that a terminal would act on."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def title(key: str) -> str:
    return TITLES.get(key, key.replace("_", " "))


def number(value: Any) -> str:
    if not isinstance(value, float):
        return "" if value is None else str(value)
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"


def json_numbers(values: Any) -> list[Any]:
    """An array as nested lists, with None for NaN and infinity, which JSON lacks."""
    import numpy as np

    finite = np.isfinite(values)
    return (values if finite.all() else np.where(finite, values, np.array(None))).tolist()


def to_spacing(values: Any) -> Any:
    """Coordinates rounded to two digits of their spacing, so that 7.6e-06 on a grid reads as 0."""
    import numpy as np

    if values.dtype.kind != "f" or not 0 < (gap := np.diff(np.unique(values)).min(initial=1)) <= 1:
        return values
    return values.astype(float).round(max(1 - int(np.floor(np.log10(gap))), 2))


def as_str(value: object) -> str:
    """Files that keep text as bytes do not name its character set, and most use UTF-8."""
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def as_text(values: Any, digits: int | None = None) -> Any:
    """An array of labels as one of str: 2.0 as "2", and dates without a time of 00:00."""
    import numpy as np

    if values.dtype.kind == "f" and digits:
        return np.array([f"{value:z.{digits}g}" for value in values], object)
    if values.dtype.kind == "M":
        values = np.datetime_as_string(values, "auto")
    texts = map(as_str, values)
    ending = {"f": ".0", "O": " 00:00:00"}.get(values.dtype.kind, "")
    if values.dtype.kind == "O" and not (len(values) and hasattr(values[0], "calendar")):
        ending = ""
    return np.array([text.removesuffix(ending) for text in texts], object)


def unknown_key(key: Any, known: Collection[str], owner: str) -> str:
    close = difflib.get_close_matches(str(key), known, 1)
    hint = f"did you mean {close[0]!r}?" if close else f"it takes {', '.join(known)}"
    return f"unknown key {key!r} for {owner}; {hint}"


def cause(error: Exception) -> str:
    """An error's message, with its type where the message was not written for users."""
    return str(error) if isinstance(error, InputError) else repr(error)


def first_few(names: Sequence[Any], most: int, show: Callable[[str], str]) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(show(str(name)) for name in names[:most]) + more


def shortened(name: str, width: int) -> str:
    """Cut in the middle to fit `width` columns, of which East Asian characters take two."""
    wide = sum(east_asian_width(c) in "WF" for c in name)
    room = int(width / (1 + wide / max(len(name), 1)))
    return name if len(name) <= room else f"{name[: room // 2]}…{name[1 - room // 2 :]}"


def share(value: float) -> str:
    """A percentage that is never rounded to none or all."""
    return "<0.1%" if 0 < value < 0.0005 else ">99.9%" if 0.9995 < value < 1 else f"{value:.1%}"


def plural(noun: str) -> str:
    return noun if noun == "series" else f"{noun}s"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun if count == 1 else plural(noun)}"
