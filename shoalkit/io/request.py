"""The columns and the part that the user asks for, so that a format can skip the others."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from shoalkit.errors import InputError
from shoalkit.io.options import ReadOptions
from shoalkit.words import first_few

MAX_LISTED = 40


@dataclass
class Request:
    """Shared by the files of one reading. A part is a tree, extension, sheet or array."""

    options: ReadOptions = field(default_factory=ReadOptions)
    fitted: dict[str, Any] = field(default_factory=dict)  # a result's record of its columns
    sources: Sequence[Any] = ()
    part: str | None = None  # the one that was asked for, by its full name
    notes: list[str] = field(default_factory=list)  # for the summary
    parsed: dict[str, Any] = field(default_factory=dict)  # by path, what is costly to read twice

    @property
    def features(self) -> list[str]:
        """The features as the user or the result names them; none stands for all."""
        if self.options.columns:
            return _split(self.options.columns)
        return self.fitted["used"] if self.fitted.get("named") else []

    @property
    def others(self) -> list[str]:
        """The other columns that the user names."""
        options = self.options
        roles = [name for name in (options.label, options.id, options.weight) if name]
        return roles + _split(options.drop) + _split(options.categorical) + self.tested

    @cached_property
    def tested(self) -> list[str]:
        """The columns that --where names."""
        return list(cut.columns) if (cut := self.options.cut) else []

    @property
    def mentioned(self) -> list[str]:
        """Every column that may be looked for by name."""
        return self.features + self.others + ([self.fitted["id"]] if "id" in self.fitted else [])

    @property
    def asked_part(self) -> str | None:
        return ",".join(self.options.var) if self.options.var else self.fitted.get("part")

    def choose(self, file: str, noun: str, choices: Sequence[str], usual: str | None = None) -> str:
        """The part that --var names, or else the result's, the `usual` or the only one."""
        if not choices:
            raise InputError(f"{file} holds no {noun}")
        names = first_few(choices, MAX_LISTED, repr)
        if (asked := self.asked_part) is None:
            if usual is None and len(choices) > 1:
                raise InputError(f"{file} holds {names}; say with --var which {noun} to cluster")
            found = [usual or choices[0]]
        else:
            found = called(asked, choices)
            if not (found or self.options.var or usual) and len(choices) == 1:
                found = list(choices)  # a new file may have another name for its only part
            if len(found) != 1:
                problem = "more than one" if found else "no"
                raise InputError(f"{file} has {problem} {noun} {asked!r}; --var takes {names}")
            self.part = self.part or found[0]
        return found[0]

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)


def _split(items: Sequence[str] | None) -> list[str]:
    return [part for item in items or () for part in item.split(",")]


def called(name: str, choices: Sequence[str]) -> list[str]:
    """The choices that have this name: exactly, or else in any case and without their folder."""
    name = name.removeprefix("/")
    if name in choices:
        return [name]
    return [c for c in choices if name.casefold() in (c.casefold(), c.casefold().split("/")[-1])]
