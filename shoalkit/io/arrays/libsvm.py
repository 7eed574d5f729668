"""LIBSVM text: on each line a label, then `index:value` for each value that is not 0."""

import codecs
import io
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from shoalkit.errors import InputError
from shoalkit.io.files import InputFile
from shoalkit.io.options import check_width

if TYPE_CHECKING:
    from shoalkit.io.arrays.variables import Variables

HEAD_BYTES = 2**14
BLOCK_BYTES = 2**25  # of text, which holds a few million values
LINE = re.compile(rb"[-+.,\deE]+(?:\s+qid:\d+)?((?:\s+(?:0|[1-9]\d*):[-+.\w]+)*)")
TIMES = re.compile(rb"(?:\s+[0-5]?\d:[0-5]\d(?:\.\d+)?){1,4}")


def recognises(source: InputFile) -> bool:
    """Whether the first lines have this form. Every text table is asked, so it imports nothing."""
    head = source.head(HEAD_BYTES)
    if len(head) == HEAD_BYTES:
        head = head.rpartition(b" ")[0]  # without a pair that was cut
    lines = (line.partition(b"#")[0].strip() for line in _plain(head).split(b"\n"))
    found = [LINE.fullmatch(line) for line in lines if line]
    # A fault further down is reported with its line. Times of day have colons too.
    return all(found[:3]) and any(
        match[1] and not TIMES.fullmatch(match[1]) for match in found if match
    )


def _plain(text: bytes) -> bytes:
    text = text.removeprefix(codecs.BOM_UTF8)
    return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text


@dataclass
class _Block:
    rows: Any  # `sparse.Compressed`, with the indices as they are written
    labels: np.ndarray
    uses_zero: bool
    needs_double: bool


def read(source: InputFile, group: str | None) -> Variables:
    import dask.array as da

    from shoalkit.io import sparse
    from shoalkit.io.arrays.matrix import described
    from shoalkit.io.arrays.reader import MAX_FEATURES
    from shoalkit.io.output.store import BLOCK_VALUES

    request = source.request
    if request.options.var:
        raise InputError(f"--var: {source.name} is LIBSVM text, which holds one matrix")
    # A file does not say how wide it is, so that depends on the others and on the result.
    if not request.parsed:
        request.parsed |= {file.path: _parse(file, file is source) for file in request.sources}
    every = [block for blocks in request.parsed.values() for block in blocks]
    fitted = request.fitted.get("all", []) if request.fitted.get("named") else []
    known = [int(name) for name in fitted] if all(name.isdecimal() for name in fitted) else []
    first = 0 if 0 in known or any(block.uses_zero for block in every) else 1
    width = max(*(block.rows.width for block in every), max(known, default=0) + 1) - first
    check_width(source.name, width, MAX_FEATURES)
    filled = sum(int(block.rows.starts[-1]) for block in every)
    dense = filled > sparse.DENSE_SHARE * width * sum(len(block.labels) for block in every)
    double = filled <= BLOCK_VALUES or any(block.needs_double for block in every)
    dtype = request.options.dtype or ("float64" if double else "float32")

    blocks, parts = request.parsed[source.path], []
    for block in blocks:
        rows = block.rows
        rows = sparse.Compressed(rows.values, _Shifted(rows.columns, first), rows.starts, width)
        parts.append(sparse.lazy_rows([rows], source.name, dtype, dense))
    labels = np.concatenate([block.labels for block in blocks])
    classes = all((block.labels % 1 == 0).all() for block in every)  # and not a regression's target
    return described(
        source,
        da.concatenate(parts),
        [str(index) for index in range(first, first + width)],
        ["label"],
        lambda name: labels.astype(np.int64) if classes else labels,
        {"label": "label"} if classes else {},
    )


@dataclass
class _Shifted:
    indices: Any
    first: int
    shape = property(lambda self: self.indices.shape)

    def __getitem__(self, span: slice) -> np.ndarray:
        return self.indices[span] - self.first


def _parse(source: InputFile, is_first: bool) -> list[_Block]:
    """Parsing is slow, so it is done once. Blocks after the very first go to scratch."""
    from shoalkit.io.sparse import Compressed
    from shoalkit.missing.sentinels import loses_digits
    from shoalkit.progress import stage

    blocks: list[_Block] = []
    line, count = 1, 0
    with source.open() as stream, stage("Parsing") as report:
        while text := stream.read(BLOCK_BYTES):
            text = _plain(text + stream.readline())
            try:
                matrix, labels = _load(text)
            except ValueError, OverflowError:
                raise _bad_line(source, text, line) from None
            line += text.count(b"\n")
            if not len(labels):
                continue
            rows = Compressed(
                matrix.data, matrix.indices.astype(np.int32), matrix.indptr, matrix.shape[1]
            )
            exact = matrix.data[:, None]
            if 2 * matrix.nnz > np.prod(matrix.shape):
                exact = matrix.toarray()
            with np.errstate(over="ignore"):
                loses = bool(exact.size) and loses_digits(exact, exact.astype(np.float32))
            uses_zero = not rows.columns.all()
            blocks.append(
                _Block(
                    rows if is_first and not blocks else rows.kept(source), labels, uses_zero, loses
                )
            )
            count += len(labels)
            report(count, f"{count:,} rows")
    return blocks


def _load(text: bytes) -> tuple[Any, np.ndarray]:
    from sklearn.datasets import load_svmlight_file

    return load_svmlight_file(io.BytesIO(text), zero_based=True)


def _bad_line(source: InputFile, text: bytes, first: int) -> InputError:
    """The error for the first line that the library refuses, which is found by halving."""
    lines = text.split(b"\n")
    while len(lines) > 1:
        half = len(lines) // 2
        try:
            _load(b"\n".join(lines[:half]))
            lines, first = lines[half:], first + half
        except ValueError, OverflowError:
            lines = lines[:half]
    shown = lines[0].decode(errors="replace")
    shown = shown if len(shown) <= 60 else f"{shown[:30]} ... {shown[-30:]}"
    return InputError(
        f"{source.name}, line {first:,}: {shown!r} is damaged, or is not one label followed by "
        "index:value pairs with rising indices"
    )
