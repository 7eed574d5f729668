"""Names and numbers as people read them, in a terminal or on a page."""

import difflib
from collections.abc import Callable, Collection, Sequence
from typing import Any

TITLES = {
    "calinski_harabasz": "Calinski-Harabasz",
    "davies_bouldin": "Davies-Bouldin",
    "xie_beni": "Xie-Beni",
    "f_measure": "F-measure",
    "ari": "ARI",
    "nmi": "NMI",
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


def unknown_key(key: Any, known: Collection[str], owner: str) -> str:
    close = difflib.get_close_matches(str(key), known, 1)
    hint = f"did you mean {close[0]!r}?" if close else f"it takes {', '.join(known)}"
    return f"unknown key {key!r} for {owner}; {hint}"


def first_few(names: Sequence[Any], most: int, show: Callable[[str], str]) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(show(str(name)) for name in names[:most]) + more


def replay_figures(replay: dict[str, float]) -> list[str]:
    """A placement's peak load, completion, utilisation, mean response and share in time."""
    return [
        f"{replay['peak_load']:.0%}",
        f"{replay['completion_time']:,.0f} s",
        f"{replay['utilization']:.1%}",
        f"{replay['mean_response']:,.2f} s",
        f"{replay['within_deadline']:.1%}",
    ]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 or noun == 'series' else 's'}"
