"""CUBE4 archives of Score-P and Scalasca, read in place.

pycubexr decodes the values. Its own `CubexParser` is not used, because it expands XML entities
and accepts neither the system tree of CUBE 4.0 nor a call tree with several roots.
"""

import gzip
import io
import struct
import tarfile
import zlib
from collections.abc import Iterator
from typing import IO, Any
from xml.etree.ElementTree import Element

import numpy as np

from shoalkit.budget import Budget
from shoalkit.errors import InputError
from shoalkit.io.files import InputFile
from shoalkit.profiles.readers import markup
from shoalkit.profiles.readers.markup import whole_number
from shoalkit.profiles.readers.model import (
    Bottleneck,
    CallTree,
    MatrixBuilder,
    Profile,
    check_size,
    choose_metric,
    position,
)

NOT_SUMS = ("MINDOUBLE", "MAXDOUBLE", "TAU_ATOMIC", "RATE", "COMPLEX", "HISTOGRAM", "NDOUBLES")
HEADER_BYTES = 22  # of an index file, before its 4 bytes for each call path
PLAIN, COMPRESSED = b"CUBEX.DATA", b"ZCUBEX.DATA"


def read(source: InputFile, metric: str | None, budget: Budget) -> Profile:
    try:
        # Some releases of CUBE write wrong checksums in the archive's headers.
        from pycubexr.utils.custom_tarinfo import TarInfoWithoutCheck
    except ImportError:
        raise InputError(f"to read {source.name}, run: pip install 'shoalkit[cube]'") from None
    with source.open() as stream:
        try:
            with tarfile.open(fileobj=stream, tarinfo=TarInfoWithoutCheck) as archive:
                return _Archive(archive, source.name, budget).profile(metric or "time")
        except InputError:
            raise
        except (tarfile.TarError, EOFError, ValueError, MemoryError, OverflowError) as error:
            reason = str(error).partition(":\n")[0]
            raise InputError(f"{source.name} is cut short or is not a .cubex: {reason}") from None


class _Archive:
    def __init__(self, archive: tarfile.TarFile, name: str, budget: Budget) -> None:
        self.archive, self.name, self.budget = archive, name, budget
        self.members = {m.name.removeprefix("./"): m for m in archive if m.isfile()}
        self.owners: dict[int, int] = {}  # each thread's rank, by its place in the data
        self.threads = 0
        self.notes: list[str] = []
        anchor: Any = self._open("anchor.xml")
        if anchor.peek(2).startswith(b"\x1f\x8b"):
            anchor = gzip.GzipFile(fileobj=anchor)
        groups = {"locationgroup", "process"}
        place = f"{name}: anchor.xml"
        self.root = markup.parse(anchor, place, "cube", groups, self._take_process, budget)
        if not self.owners or max(self.owners) >= self.threads:
            raise InputError(f"{name}: anchor.xml lists no threads, or numbers them wrongly")

    def _open(self, member: str) -> IO[bytes]:
        if member not in self.members:
            raise InputError(f"{self.name} is cut short or is not a .cubex: it lacks {member}")
        file = self.archive.extractfile(self.members[member])
        assert file is not None
        return file

    def _take_process(self, process: Element) -> None:
        threads = [*process.findall("location"), *process.findall("thread")]
        self.threads += len(threads)
        check_size(self.name, self.threads, 1, self.budget)
        if process.findtext("type", "process").strip() == "process":
            rank = whole_number(process.findtext("rank"), "a process's rank")
            self.owners |= {whole_number(t.get("Id"), "a thread's Id"): rank for t in threads}
        elif not self.notes:
            self.notes.append("accelerators and other locations outside any process are left out")

    def profile(self, wanted: str) -> Profile:
        metrics = {
            metric.findtext("uniq_name", ""): metric
            for metric in self.root.iter("metric")
            if f"{metric.get('id')}.index" in self.members
            and not metric.findtext("dtype", "").startswith(NOT_SUMS)
        }
        chosen = choose_metric(self.name, wanted, list(metrics))
        inclusive = metrics[chosen].get("type") == "INCLUSIVE"
        paths = dict(self._paths())
        check_size(self.name, self.threads, len(paths), self.budget)
        order = list(paths)
        if inclusive:  # stored with each node's children side by side
            order = []
            for root in self.root.findall("program/cnode"):
                order += [root, *(c for node in root.iter("cnode") for c in node.findall("cnode"))]
        stored = self._values(metrics[chosen], order)
        matrix, columns = MatrixBuilder(self.name, np.add, self.budget), np.array(list(self.owners))
        rows, none = np.arange(len(columns)), np.zeros(self.threads)
        for node, bottleneck in paths.items():
            own = stored.get(node, none).astype(float)
            for child in node.findall("cnode") if inclusive else ():
                own -= stored.get(child, none)
            matrix.add(bottleneck, rows, own[columns].clip(0))
        del stored
        unit = metrics[chosen].findtext("uom", "")
        ranks = np.array(list(self.owners.values()))
        unit = {"sec": "s", "occ": ""}.get(unit, unit)
        profile = matrix.shares(ranks, "CUBE", chosen, unit, chosen == "time")
        profile.notes += self.notes
        return profile

    def _paths(self) -> Iterator[tuple[Element, Bottleneck]]:
        """The call tree, depth first."""
        regions = {region.get("id"): region for region in self.root.iterfind("program/region")}
        tree = CallTree(self.name, self.budget)
        waiting: list[tuple[Element, int | None]]
        waiting = [(node, None) for node in reversed(self.root.findall("program/cnode"))]
        while waiting:
            node, caller = waiting.pop()
            if (region := regions.get(node.get("calleeId"))) is None:
                raise InputError(f"{self.name}: call path {node.get('id')!r} has no region")
            known = region.get("begin", "0") not in ("0", "-1")
            place = position(region.get("mod"), region.get("begin")) if known else ""
            path = tree.add(region.findtext("name", "").strip(), caller, place)
            yield node, tree.paths[path]
            waiting += [(child, path) for child in reversed(node.findall("cnode"))]

    def _values(self, metric: Element, order: list[Element]) -> dict[Element, np.ndarray]:
        from pycubexr.parsers.data_parser import parse_data
        from pycubexr.parsers.index_parser import parse_index
        from pycubexr.utils.exceptions import CorruptIndexError, UnsupportedMetricFormatError

        number, dtype = metric.get("id"), metric.findtext("dtype")
        index_file, data_file = self._open(f"{number}.index"), self._open(f"{number}.data")
        try:
            if self.members[f"{number}.index"].size > HEADER_BYTES + 4 * len(order):
                raise ValueError
            index = parse_index(index_file)
            endian, most = index.endianness_format, 8 * len(index.tree_indices) * self.threads
            plain = _uncompressed(data_file, endian, len(order), most)
            values = parse_data(data_file=plain, data_type=dtype, endianness_format_char=endian)
            table = values.reshape(len(index.tree_indices), self.threads)
            nodes = dict(enumerate(order))
            return {nodes[at]: row for at, row in zip(index.tree_indices, table, strict=True)}
        except UnsupportedMetricFormatError:
            raise InputError(f"{self.name}: values of type {dtype!r} cannot be read") from None
        except AssertionError, CorruptIndexError, KeyError, ValueError, struct.error, zlib.error:
            raise InputError(
                f"{self.name} is damaged: {number}.index and {number}.data do not hold values for "
                f"its {len(order):,} call paths and {self.threads:,} threads"
            ) from None


def _uncompressed(file: IO[bytes], endian: str, max_rows: int, most: int) -> IO[bytes]:
    """A data file with at most `most` bytes of values. pycubexr would trust its declared sizes."""
    head = file.read(len(COMPRESSED))
    if head != COMPRESSED:  # a longer file is found out by its one byte too many
        return io.BytesIO(head + file.read(most))
    if not 0 <= (rows := struct.unpack(f"{endian}q", file.read(8))[0]) <= max_rows:
        raise ValueError
    parts = [PLAIN]
    for _, _, size in struct.iter_unpack(f"{endian}3q", file.read(24 * rows)):
        if most < 0 or not 0 <= size <= 2 * most + 1024:
            raise ValueError
        parts.append(zlib.decompressobj().decompress(file.read(size), most + 1))
        most -= len(parts[-1])
    return io.BytesIO(b"".join(parts))
