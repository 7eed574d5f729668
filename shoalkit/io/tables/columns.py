"""Which columns are clustered, which are carried along, and why the rest are left out."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from shoalkit.errors import InputError
from shoalkit.features import Features
from shoalkit.io.files import listed
from shoalkit.io.options import ReadOptions
from shoalkit.io.tables.cells import Batch
from shoalkit.kinds import KINDS
from shoalkit.words import first_few

ROLES = ("label", "id", "weight")
ID_NAME = re.compile(r"(?i:id|idx|index|row|row_?num\w*|no\.?|nr\.?|#|.*[_ .]id)|.*[a-z]I[dD]")
MIN_COUNTER_ROWS = 10  # in fewer, measurements may count up by chance
REASONS = {
    "text": "text; --encode would use it",
    "boolean": "true or false; --encode would use it",
    "date": "dates; --encode would use it",
}


def _loosely(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


class Finder:
    """Finds columns by name, then by name in any case or spacing, then by position."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names, self._exact = list(names), set(names)

    @cached_property
    def _loose(self) -> dict[str, str | None]:
        found: dict[str, str | None] = {}
        for name in self.names:
            found[_loosely(name)] = None if _loosely(name) in found else name
        return found

    def named(self, name: str) -> str | None:
        return name if name in self._exact else self._loose.get(_loosely(name))

    def elements(self, name: str) -> list[str]:
        """The columns `name[0]`, `name[1]` and so on, which one column of lists has become."""
        first = self.named(f"{name}[0]")
        return [n for n in self.names if n.rpartition("[")[0] == first[:-3]] if first else []

    def one(self, given: str, option: str) -> str:
        if (name := self.named(given)) is not None:
            return name
        if re.fullmatch(r"-?\d+", given) and -len(self.names) <= int(given) < len(self.names):
            return self.names[int(given)]
        raise InputError(
            f"--{option}: there is no column {given!r}, only {listed(self.names, 40)}", option
        )

    def many(self, given: Sequence[str] | None, option: str) -> list[str]:
        found: list[str] = []
        for item in given or ():
            for part in [item] if self.named(item) else item.split(","):
                if not self.named(part) and re.fullmatch(r"\d*:\d*", part):
                    found += self.names[slice(*(int(n) if n else None for n in part.split(":")))]
                elif not self.named(part) and (elements := self.elements(part)):
                    found += elements
                else:
                    found.append(self.one(part, option))
        return list(dict.fromkeys(found))


def choose_columns(
    names: Sequence[str], kinds: dict[str, str], options: ReadOptions
) -> dict[str, Any]:
    """The record that stores keep as `columns`: the features, the roles and what is left out."""
    finder = Finder(names)
    given = {role: getattr(options, role) for role in ROLES}
    roles = {role: finder.one(name, role) for role, name in given.items() if name is not None}
    asked = finder.many(options.columns, "columns")
    if options.id is None and (index := [n for n in names if kinds[n] == "saved index"]):
        roles |= {} if index[0] in asked else {"id": index[0]}
    if clash := [role for role in ("label", "weight") if roles.get(role) in asked]:
        raise InputError(f"{roles[clash[0]]!r} is given to both --{clash[0]} and --columns")
    dropped = set(finder.many(options.drop, "drop"))
    carried = set(roles.values()).difference(asked)
    usable = {"number", "category", *(REASONS if options.encode else ())}
    rest = [name for name in asked or names if name not in dropped and name not in carried]
    features = [name for name in rest if asked or kinds[name] in usable]
    features = features or [name for name in rest if kinds[name] == "row numbers"]

    left_out, used = {}, carried.union(features)
    for name in names:
        if name not in used:
            by_option = name in dropped or asked
            left_out[name] = "not chosen" if by_option else REASONS.get(kinds[name], kinds[name])
    if not features:
        reasons = "; ".join(f"{name!r} ({why})" for name, why in list(left_out.items())[:8])
        raise InputError(f"no column of numbers is left to cluster{': ' * bool(reasons)}{reasons}")
    return {"all": list(names), "used": features, **roles, "left_out": left_out}


def match_columns(
    names: Sequence[str],
    named: bool,
    kinds: dict[str, str],
    options: ReadOptions,
    result: xr.Dataset,
    coordinates: Features | None = None,
) -> dict[str, Any]:
    """Choose the columns that a model was fitted on, in its order.

    Names or a grid's `coordinates` decide where both sides have them. Otherwise positions do:
    those of the fitted table if this one is as wide, else those of the columns that would be
    clustered here.
    """
    if "columns" not in result.attrs:  # not fitted on a file's columns, so the estimator matches
        return choose_columns(names, kinds, options)
    finder, fitted = Finder(names), result.attrs["columns"]
    wanted, any_width = fitted["used"], KINDS[result.attrs["kind"]].any_width
    by_hand = options.columns or (not named and (options.drop or options.label or options.id))
    chosen = None if options.columns else _by_label(finder, named, kinds, result, coordinates)
    by_name = named and fitted["named"]
    if not (chosen or by_name or by_hand) and len(names) == len(fitted["all"]):
        here = dict(zip(fitted["all"], names, strict=True))
        chosen = [here[name] for name in wanted]
    changes: dict[str, Any] = {"columns": chosen, "drop": None} if chosen else {}
    if any_width and not (chosen or by_hand) and named == fitted["named"]:
        others = [n for n, why in fitted["left_out"].items() if why != "empty"]
        others += [fitted.get(role) for role in ROLES]
        changes["drop"] = [*(options.drop or ()), *(n for n in others if n and finder.named(n))]
    if options.id is None and by_name and "id" in fitted:
        changes["id"] = finder.named(fitted["id"])
    columns = choose_columns(names, kinds, options.but(changes))
    if len(columns["used"]) != len(wanted) and not any_width:
        raise InputError(
            f"the result was fitted on {len(wanted)} columns, but the input offers "
            f"{len(columns['used'])}; choose them with --columns or --drop"
        )
    return columns


def _by_label(
    finder: Finder, named: bool, kinds: dict, result: xr.Dataset, coordinates: Features | None
) -> list[str] | None:
    """The columns with the fitted names or coordinates; None if those cannot decide."""
    columns, names = result.attrs["columns"], finder.names
    any_width = KINDS[result.attrs["kind"]].any_width
    if columns["named"]:
        fitted = Features.of_columns(columns["used"])
    elif "grid" in result.attrs:
        fitted = Features.of_xarray(result["centers"])
    else:
        return None
    if named and columns["named"]:  # case, spaces and underscores may differ
        spelling = {finder.named(name): name for name in columns["used"]}
        new = Features.of_columns(spelling.get(name, name) for name in names)
    elif named and (names := [name for name in names if kinds[name] == "number"]):
        new = Features.of_columns(names)
    elif coordinates and not any_width:  # series have their own rules for other times
        new = coordinates
    else:
        return None
    if ((found := fitted.find(new)) >= 0).all():
        return [names[i] for i in found]
    # A missing label is an error if both sides have names, both have coordinates, or any label
    # matched. For results of release 0.1.0, it is one only if both sides have names.
    alike = named == columns["named"] and not (fitted.numbered or new.numbered)
    strict = alike and named if result.attrs["shoalkit_format"] == 1 else alike or found.max() >= 0
    if strict and not any_width and (named or not (fitted.numbered or new.numbered)):
        absent = first_few(np.flatnonzero(found < 0).tolist(), 8, lambda i: fitted.title(int(i)))
        raise InputError(
            f"the input lacks the fitted {'columns' if named else 'coordinates'} {absent}; if they "
            "have other names here, list those in the same order with --columns"
        )
    return None


def counts_rows(heads: Sequence[Batch], name: str) -> bool:
    """Whether a numeric column numbers or names the rows, rather than measuring them.

    `heads` are the first rows. Where they come from several files, each may count its own.
    """
    by_name = bool(ID_NAME.fullmatch(name))
    if sum(head.rows for head in heads) < (2 if by_name else MIN_COUNTER_ROWS):
        return False

    def counts(values: np.ndarray) -> bool:
        if by_name:
            return bool((values % 1 == 0).all()) and len(np.unique(values)) == len(values)
        return values[0] in (0, 1) and bool((np.diff(values) == 1).all())

    try:
        if not counts(first := heads[0].numbers(name)):
            return False
        parts = [first, *(head.numbers(name) for head in heads[1:])]
    except InputError:
        return False
    restarts = len(first) >= MIN_COUNTER_ROWS and all(map(counts, parts))
    return restarts or counts(np.concatenate(parts))
