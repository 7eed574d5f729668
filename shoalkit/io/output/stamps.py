"""Short texts that change whenever an input or an output does."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from shoalkit.errors import InputError
from shoalkit.io.files import expand
from shoalkit.io.output.workspace import temporary_folder

ABSENT = "absent"
MOST_HASHED_BYTES = 2**28  # a larger input is known by its files' sizes and times, and is not read

# What local, HTTP and object stores call a file's version. "created" is the inode's change time,
# which a copy that keeps the modification time still moves.
VERSIONS = ("mtime", "created", "ETag", "etag", "Last-Modified", "LastModified")


def input_stamp(name: str) -> str | None:
    """The state of all that a path, glob or URL names; None where that cannot be known."""
    if name == "-" or Path(name).is_fifo():
        return None
    try:
        sources = expand(name, temporary_folder)
    except InputError:  # which the command reports, unless this is a count such as `servers: 4`
        return ABSENT
    fs, files = sources[0].fs, {}
    try:
        for number, source in enumerate(sources):
            if source.is_folder and "http" in fs.protocol:  # which cannot list files
                return None
            for file in fs.find(source.path) if source.is_folder else [source.path]:
                files[file] = (number, file.removeprefix(source.path)), fs.info(file)
        sizes = [info["size"] for _, info in files.values()]
        if None not in sizes and sum(sizes) <= MOST_HASHED_BYTES:
            return _digest(
                (place, hashlib.sha256(fs.cat_file(file)).digest())
                for file, (place, _) in files.items()
            )
    except OSError as error:
        raise InputError(f"{name} cannot be read: {error}") from None
    facts = [(file, info["size"], *map(info.get, VERSIONS)) for file, (_, info) in files.items()]
    return _digest(facts) if all(any(fact[2:]) for fact in facts) else None


def output_stamp(path: Path) -> str:
    """The state of a file or store of ours. Renaming it does not change this."""
    files = {file: file.stat() for file in [path, *sorted(path.rglob("*"))] if file.is_file()}
    return _digest(
        (str(file.relative_to(path)), stat.st_size, stat.st_mtime_ns)
        for file, stat in files.items()
    )


def _digest(facts: Iterable[object]) -> str:
    return hashlib.sha256(repr(list(facts)).encode()).hexdigest()[:32]
