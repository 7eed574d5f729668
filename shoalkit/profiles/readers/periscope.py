"""Periscope's XML: findings, each with a severity in percent and the processes that have it."""

import math
from xml.etree.ElementTree import Element

import numpy as np

from shoalkit.budget import Budget
from shoalkit.errors import InputError
from shoalkit.io.files import InputFile
from shoalkit.profiles.readers import markup
from shoalkit.profiles.readers.markup import whole_number
from shoalkit.profiles.readers.model import (
    Bottleneck,
    MatrixBuilder,
    Profile,
    choose_metric,
    position,
)

# Every declared process becomes a row, whether or not the file says anything of it.
MAX_PROCESSES = 2**20


def read(source: InputFile, metric: str | None, budget: Budget) -> Profile:
    choose_metric(source.name, metric or "severity", ["severity"])
    matrix, ranks = MatrixBuilder(source.name, np.maximum, budget), []
    stated = configured = 0

    def take(element: Element) -> None:
        nonlocal stated, configured
        if element.tag == "numProcs":
            stated = _bounded(element.text, "numProcs")
        elif element.tag == "execObj":
            ranks.append(_bounded(element.get("process"), "process"))
            if ranks[-1] >= stated > 0:
                raise ValueError(f"process {ranks[-1]} is named, but numProcs is {stated}")
        else:
            name, context = element.findtext("name", "").strip(), element.find("context")
            if not name or context is None or not ranks:
                raise ValueError("a property needs a name, and a context with an execObj")
            if (processes := context.get("Config", "").partition("x")[0]).isdecimal():
                configured = max(configured, _bounded(processes, "Config"))
            rows = ranks[0] if len(ranks) == 1 else np.array(ranks)
            matrix.add(_bottleneck(name, context), rows, _severity(element))
            ranks.clear()

    with source.open() as stream:
        tags = {"numProcs", "execObj", "property"}
        markup.parse(stream, source.name, "Experiment", tags, take, budget)
    if not (count := max(stated or configured, matrix.rows)):
        raise InputError(f"{source.name} has no findings, and names no processes")
    return matrix.findings(np.arange(count), "Periscope")


def _bounded(text: str | None, what: str) -> int:
    if (number := whole_number(text, what)) > MAX_PROCESSES:
        raise ValueError(f"{what} is {number:,}; the limit is {MAX_PROCESSES:,} processes")
    return number


def _bottleneck(name: str, context: Element) -> Bottleneck:
    # Neither ID nor RegionId will do: one ID has several names, and one line several RegionIds.
    place = position(context.get("FileName"), context.get("RFL"))
    kind = context.get("Region") or context.get("RegionType", "")
    return Bottleneck(" ".join(name.split()), kind, place or context.get("RegionId", ""))


def _severity(element: Element) -> float:
    text = element.findtext("severity", "")
    try:
        if 0 <= (severity := float(text)) < math.inf:
            return severity
    except ValueError:
        pass
    raise ValueError(f"a property's severity must be a number from 0, not {text[:60]!r}")
