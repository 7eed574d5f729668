"""TAU's profile.NODE.CONTEXT.THREAD files, one for each thread."""

import io
import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import PurePosixPath
from typing import IO

import numpy as np

from shoalkit.budget import Budget
from shoalkit.errors import InputError
from shoalkit.io.files import InputFile
from shoalkit.io.options import MAX_LINE
from shoalkit.profiles.readers.model import (
    Bottleneck,
    MatrixBuilder,
    Profile,
    choose_metric,
    position,
    short_name,
)

FILE = re.compile(r"profile\.(\d{1,9})\.\d+\.\d+(?:\.gz)?")
HEAD = re.compile(r"(\d{1,18}) templated_functions(?:_MULTI_(.+)|\w*)")
NUMBER = r"[-+]?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?"
ROW = re.compile(rf'"(.*)"\s+({NUMBER})\s+{NUMBER}\s+({NUMBER})\s+{NUMBER}\s+\d+(?:\s+GROUP=.*)?')
PLACE = re.compile(r"\[\{([^{}]*)\} \{(\d+)[^\[\]]*\]")
# Call paths, samples, call sites and parameters all repeat time that a plain timer holds.
REPEAT = re.compile(r" => |^\[(?:SAMPLE|CONTEXT|SUMMARY|UNWIND|CALLSITE)\]|\[ <[^<>]*> = <")
CALLS = "calls"


def read(name: str, sources: list[InputFile], metric: str | None, budget: Budget) -> Profile:
    """`sources` are the files of one folder, or of a MULTI__METRIC folder for each metric."""
    folders: dict[str, list[InputFile]] = {}
    for source in sources:
        folders.setdefault(str(PurePosixPath(source.path).parent), []).append(source)
    metrics = {next(_rows(files[0]))[0]: files for files in folders.values()}
    if len(metrics) < len(folders):
        raise InputError(f"{name} holds the profiles of several runs; name one folder")
    default = next((m for m in metrics if re.search("TIME|CLOCK", m.upper())), next(iter(metrics)))
    chosen = choose_metric(name, metric or default, [*metrics, CALLS])
    measured = default if chosen == CALLS else chosen
    timed = bool(re.search("TIME|CLOCK", chosen.upper()))

    matrix, owners, sampled = MatrixBuilder(name, np.add, budget), [], False
    for row, source in enumerate(metrics[measured]):
        owners.append(int(PurePosixPath(source.path).name.split(".")[1]))
        rows = _rows(source)
        if (found := next(rows)[0]) != measured:
            raise InputError(f"{source.name} measures {found!r}, but the others {measured!r}")
        for timer, calls, exclusive in rows:
            if bottleneck := _bottleneck(timer):
                value = calls if chosen == CALLS else exclusive / 1e6 if timed else exclusive
                matrix.add(bottleneck, row, max(value, 0))
            else:
                sampled |= timer.startswith("[SAMPLE]")
    profile = matrix.shares(np.array(owners), "TAU", chosen, "s" if timed else "", timed)
    if sampled:
        profile.notes.append("samples are left out; their time counts in the timer around them")
    if absent := max(owners) + 1 - len(profile.ranks):
        profile.notes.append(f"{absent:,} of the ranks up to {max(owners)} have no file")
    return profile


def _rows(source: InputFile) -> Iterator[tuple[str, float, float]]:
    """The metric's name first; then each timer with its calls and its exclusive value."""
    with source.open() as stream:
        text = io.TextIOWrapper(stream, "utf-8-sig", errors="replace")
        lines = _lines(text, source.name)
        if not (head := HEAD.fullmatch(next(lines, (0, ""))[1])):
            raise InputError(f"{source.name} does not start with TAU's 'N templated_functions'")
        yield head[2] or "TIME", 0, 0
        lines = ((n, line) for n, line in lines if not line.startswith("#"))
        for done in range(int(head[1])):
            number, line = next(lines, (0, ""))
            if not number:
                raise InputError(f"{source.name} is cut short after {done} of {head[1]} timers")
            if not (row := ROW.fullmatch(line)):
                raise InputError(f"{source.name}, line {number:,} is not a timer: {line[:80]!r}")
            yield row[1], float(row[2]), float(row[3])
        if (line := next(lines, (0, ""))[1]).startswith('"'):
            raise InputError(f"{source.name} has more than the {head[1]} timers that it announces")


def _lines(text: IO[str], name: str) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(iter(lambda: text.readline(MAX_LINE + 1), ""), 1):
        if len(line) > MAX_LINE:
            raise InputError(f"{name}, line {number:,} passes the limit of {MAX_LINE:,} bytes")
        if line := line.strip():
            yield number, line


@lru_cache(2**16)
def _bottleneck(timer: str) -> Bottleneck | None:
    if REPEAT.search(timer):
        return None
    place = PLACE.search(timer)
    signature = " ".join(PLACE.sub("", timer).replace("[THROTTLED]", "").split())
    return Bottleneck(short_name(signature), signature, position(*place.groups()) if place else "")
