"""Performance profiles of parallel runs, each read as a matrix of ranks by bottlenecks."""

import os
from codecs import BOM_UTF8
from pathlib import PurePosixPath
from typing import Any

from shoalkit.budget import Budget
from shoalkit.errors import InputError
from shoalkit.io.files import InputFile, Scratch, find_sources, listed, locate, natural_order
from shoalkit.io.options import ReadOptions
from shoalkit.profiles.readers import caliper, cube, periscope, table, tau
from shoalkit.profiles.readers.model import Profile

READERS = {".psc": periscope, ".xml": periscope, ".cubex": cube, ".json": caliper}
FIRST_BYTES = {b"<?xml": periscope, b"<Experiment": periscope, b"{": caliper}


def read_profile(
    given: Any, metric: str | None, options: ReadOptions, scratch: Scratch, budget: Budget
) -> Profile:
    """Read a file, a folder, or a table in memory."""
    if not isinstance(given, str | os.PathLike):
        return table.with_times(table.from_memory(given, metric, budget))
    name = os.fspath(given)
    sources = _in_folder(name) or find_sources(name, scratch)
    if all(tau.FILE.fullmatch(PurePosixPath(source.path).name) for source in sources):
        if sources[0].name == name:
            raise InputError(f"{name} is one thread of a TAU profile; name its folder")
        return tau.read(name, sources, metric, budget)
    if (reader := _reader(sources[0])) is None:
        return table.with_times(table.read(name, sources, metric, options, scratch, budget))
    if len(sources) > 1:
        names = [PurePosixPath(source.path).name for source in sources]
        raise InputError(f"{name} holds several files; name one of {listed(names)}")
    return reader.read(sources[0], metric, budget)


def _in_folder(name: str) -> list[InputFile]:
    """The profile among the other files in a TAU or Score-P folder."""
    fs, path = locate(name)
    if not fs.isdir(path):
        return []
    files = sorted(fs.find(path, maxdepth=2), key=natural_order)
    inside = {file: PurePosixPath(file.removeprefix(path).lstrip("/")) for file in files}
    found = [
        file
        for file, part in inside.items()
        if tau.FILE.fullmatch(part.name)
        and (len(part.parts) == 1 or part.parts[0].startswith("MULTI__"))
    ]
    found = found or [file for file, part in inside.items() if str(part) == "profile.cubex"]
    return [InputFile(file, fs, file, "text") for file in found]


def _reader(source: InputFile) -> Any:
    """The module for a tool's own format, or None for a table."""
    if source.format != "text":
        return None
    for suffix in PurePosixPath(source.path.lower()).suffixes[:-3:-1]:
        if suffix in READERS:
            return READERS[suffix]
    head = source.head(512).removeprefix(BOM_UTF8).lstrip()
    return next((reader for mark, reader in FIRST_BYTES.items() if head.startswith(mark)), None)
