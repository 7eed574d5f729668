"""Finding the files that a user names, and opening them through their compression."""

import codecs
import glob
import io
import lzma
import os
import re
import shutil
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path, PurePosixPath
from typing import IO, Any
from uuid import uuid4

import fsspec
from fsspec.compression import compr  # undocumented, but only it wraps a stream that is open
from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import infer_compression

from shoalkit.errors import InputError
from shoalkit.io.formats import FORMATS, MissingLibrary
from shoalkit.io.request import Request
from shoalkit.words import first_few, printable

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
Scratch = Callable[[], Path]  # gives a folder for temporary files, which it makes on first use

# Table formats whose folders also keep deleted Parquet files, by the name of their log folder.
LOGS = {"_delta_log": "a Delta Lake", ".hoodie": "an Apache Hudi"}


@dataclass
class InputFile:
    """One input file or store. `name` is what messages call it."""

    name: str
    fs: Any
    path: str
    format: str = "text"  # a key of `FORMATS`
    scratch: Scratch | None = None
    request: Request = field(default_factory=Request, repr=False, compare=False)
    _cache: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)

    @property
    def local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    @property
    def is_table(self) -> bool:
        return FORMATS[self.format].module.startswith("tables.")

    @property
    def is_folder(self) -> bool:
        form = FORMATS[self.format]
        return bool(form.marks) and not _without_query(self.path).lower().endswith(form.suffixes)

    @property
    def reader(self) -> Any:
        """The module that reads this format."""
        return self.library(f"shoalkit.io.{FORMATS[self.format].module}")

    def library(self, module: str) -> Any:
        """Import a module that this file needs, or say what to install."""
        return FORMATS[self.format].load(self.name, module)

    @property
    def url(self) -> str:
        return self.path if self.local else self.fs.unstrip_protocol(self.path)

    @property
    def local_path(self) -> str:
        """For libraries that need a path. A remote or compressed file is copied to scratch."""
        compressed = infer_compression(_without_query(self.path))
        if not self.scratch or (self.local and not compressed):
            return self.path
        if "copy" not in self._cache:
            with self.open() as stream, (copy := self.scratch() / uuid4().hex).open("wb") as target:
                shutil.copyfileobj(stream, target)
            self._cache["copy"] = str(copy)
        return self._cache["copy"]

    def head(self, size: int) -> bytes:
        """The first bytes, inside any compression."""
        with self.open() as stream:
            return stream.read(size)

    def portable(self) -> InputFile:
        """The same file, without what cannot be sent to a worker."""
        return InputFile(self.name, self.fs, self.path, self.format)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The bytes inside any compression. Failing to read them is reported as bad input."""
        try:
            with ExitStack() as stack:
                # Block size 0 streams over HTTP, where not every server can send a range.
                streamed = "http" in self.fs.protocol and self.format != "parquet"
                streamed &= not self.path.lower().endswith(".zip")
                file = self.fs.open(self.path, "rb", block_size=0 if streamed else None)
                stream, name = stack.enter_context(file), _without_query(self.path)
                if name.lower().endswith(".zip"):
                    archive = stack.enter_context(zipfile.ZipFile(stream))
                    name = self._only_table(archive.namelist())
                    stream = stack.enter_context(archive.open(name))
                if compression := infer_compression(name):
                    stream = stack.enter_context(compr[compression](stream, mode="rb"))
                yield stream
        except EOFError:
            raise InputError(f"{self.name} is cut short: its compressed data ends early") from None
        except _unreadable() as error:
            raise InputError(f"{self.name} cannot be read: {error}") from None

    def _only_table(self, members: list[str]) -> str:
        found = [name for name in members if not name.endswith("/") and not _hidden(name)]
        notes = ("readme", "license", "licence")
        found = [name for name in found if not Path(name).name.lower().startswith(notes)]
        if len(found) != 1:
            raise InputError(
                f"{self.name} must hold one table, but holds {listed(found) or 'none'}; "
                f"pick one as 'zip://NAME::{self.name}'"
            )
        return found[0]


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Codecs and file libraries raise errors of every type for damaged bytes."""
    try:
        yield
    except InputError, MemoryError:
        raise
    except Exception as error:
        reason = printable(" ".join(str(error).split())[:300]) or type(error).__name__
        raise InputError(f"{what} is damaged or cannot be read: {reason}") from error


def _unreadable() -> tuple[Any, ...]:
    """What file systems and decompressors raise for bad bytes. They share no base class."""
    from compression.zstd import ZstdError

    from isal.isal_zlib import error

    return OSError, zlib.error, error, ZstdError, lzma.LZMAError, zipfile.BadZipFile


def text_stream(stream: IO[bytes], encoding: str, errors: str = "strict") -> io.TextIOWrapper:
    """Text in the character set of --text-encoding, without a byte-order mark."""
    try:
        name = codecs.lookup(encoding).name
        return io.TextIOWrapper(stream, "utf-8-sig" if name == "utf-8" else name, errors)
    except LookupError as error:
        raise InputError(f"--text-encoding: {error}", "text_encoding") from None


def listed(names: Sequence[Any], most: int = 8) -> str:
    """Names for a message, quoted so that control characters cannot act on a terminal."""
    return first_few(names, most, lambda name: repr(name[:60]))


def as_names(paths: Paths) -> list[str]:
    items = [paths] if isinstance(paths, str | os.PathLike) else paths
    return [os.fspath(item) for item in items]


def find_sources(paths: Paths, scratch: Scratch, request: Request | None = None) -> list[InputFile]:
    """The files behind paths, globs, folders, URLs and "-", all of one format."""
    request = request or Request()
    sources = [source for name in as_names(paths) for source in expand(name, scratch, request)]
    request.sources = sources
    if not sources:
        raise InputError("no input was given")
    for source in sources:
        if source.format != sources[0].format:
            raise InputError(f"{sources[0].name} and {source.name} are not of the same format")
    return sources


def locate(name: str) -> tuple[Any, str]:
    """The file system and the absolute path behind a path or URL."""
    if "://" not in name:
        return LocalFileSystem(), Path(name).expanduser().absolute().as_posix()
    try:
        return fsspec.url_to_fs(name)
    except (ImportError, ValueError, OSError) as error:
        raise InputError(f"{name} cannot be opened: {error}") from None


def expand(name: str, scratch: Scratch, request: Request | None = None) -> list[InputFile]:
    def identify(name: str, fs: Any, path: str) -> InputFile | None:
        return _identify(InputFile(name, fs, path, "text", scratch, request or Request()))

    if name == "-" or Path(name).is_fifo():
        # A table may have to be read twice, which a pipe does not allow.
        copy = scratch() / f"{uuid4().hex}{''.join(Path(name).suffixes)}"
        with ExitStack() as stack, copy.open("wb") as target:
            pipe = sys.stdin.buffer if name == "-" else stack.enter_context(Path(name).open("rb"))
            shutil.copyfileobj(pipe, target)
        piped = identify("standard input" if name == "-" else name, LocalFileSystem(), str(copy))
        return [piped] if piped else []
    fs, path = locate(name)
    if source := identify(name, fs, path):
        return [source]
    if fs.isdir(path):
        files = fs.find(path)
        found = [file for file in files if not _hidden(file.removeprefix(path))]
    else:
        found = files = fs.glob(path) if glob.has_magic(name) else []
        top = re.split(r"/[^/]*[*?[]", path)[0]
        files = files and [*files, *(f"{top}/{log}/" for log in LOGS if fs.isdir(f"{top}/{log}"))]
    for log, kind in LOGS.items():
        if any(f"/{log}/" in file for file in files):
            raise InputError(
                f"{name} is in {kind} table, whose folder also keeps files that were removed from "
                "it; export the table to Parquet with its own library, or name its current files"
            )
    if not found:
        raise InputError(f"{name} {'holds no files' if fs.exists(path) else 'does not exist'}")
    found.sort(key=natural_order)
    return [identify(file, fs, file) or InputFile(file, fs, file) for file in found]


def natural_order(name: str) -> list[Any]:
    """A sort key that puts part2 before part10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name))]


def _identify(file: InputFile) -> InputFile | None:
    """A file or store with its format; None for a plain folder, a glob or nothing."""
    fs, plain = file.fs, _without_query(file.path)
    is_file = fs.isfile(file.path)
    holds = cache(lambda mark: plain == file.path and fs.exists(f"{plain.rstrip('/')}/{mark}"))
    for key, form in FORMATS.items():
        # Over HTTP, a folder's listing passes for a file.
        marked = not (is_file and file.local) and any(map(holds, form.marks))
        if marked or (is_file and plain.lower().endswith(form.suffixes)):
            source = replace(file, format=key)  # formats that are tried share one local copy
            with suppress(MissingLibrary):  # a later format may do without it, or will name it
                if not form.probe or source.reader.recognises(source):
                    return source
    return None


def _without_query(path: str) -> str:
    return path.partition("?")[0] if "://" in path else path


def _hidden(path: str) -> bool:
    """Whether a file is a tool's bookkeeping, such as _SUCCESS or __MACOSX/..."""
    return any(part.startswith((".", "_")) for part in PurePosixPath(path).parts)
