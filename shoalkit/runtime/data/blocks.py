"""Row blocks, and how they are cut from the pieces in which an array arrives."""

import threading
from bisect import bisect_right
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from shoalkit.errors import ClusterError, InputError
from shoalkit.runtime.data.sparse import SparseRows, is_sparse, stacked

# These fix the block edges, which seed the samples: changing one changes results.
MAX_BLOCK_VALUES = 2**22  # 16 MB of float32: milliseconds of work, and quick to move
MIN_BLOCK_VALUES = 2**21  # less work than this would not repay a block's overhead
ROW_OVERHEAD_VALUES = 16  # a row's fixed cost in a pass, counted in values
SMALL_INPUT_BLOCKS, MIN_ROWS_TO_SPLIT = 16, 8192  # how far a small input is split for threads
# A thread that reads holds a chunk's stored bytes, its values, the chunk before, and a block.
COPIES_WHILE_READING = 4
HEADROOM_SHARE = 1 / 3  # reading may take this share of a full budget on top of it
NO_WEIGHTS = np.empty(0)
NO_WEIGHTS.flags.writeable = False


@dataclass
class Block:
    """Read-only C-ordered rows with their weights (empty means 1).

    Work may keep anything with an `nbytes` in `memo` to go faster next time, but must not rely on
    finding it: a block that moves or is rebuilt starts with none.
    """

    index: int
    start: int
    rows: Any  # an array, or `SparseRows`
    weights: np.ndarray
    memo: dict[str, Any] = field(default_factory=dict)


type Work[T] = Callable[[Block], T]
type Merge[T] = Callable[[T, T], T]


def block_edges(n: int, d: int) -> np.ndarray:
    """Where blocks start and end. The shape alone decides, so results cannot depend on more."""
    rows = 1 << max(MAX_BLOCK_VALUES // d, 1).bit_length() - 1
    worthwhile = n * (d + ROW_OVERHEAD_VALUES) // MIN_BLOCK_VALUES
    count = min(SMALL_INPUT_BLOCKS, max(worthwhile, 2 if n >= MIN_ROWS_TO_SPLIT else 1))
    rows = min(rows, -(-n // (1 << count.bit_length() - 1)))
    return np.append(np.arange(0, n, rows), n)


def affordable_threads(threads: int, chunk_bytes: int, budget: float) -> int:
    """How many threads can read chunks of this size at once within `budget`; at least one."""
    return int(max(1, min(threads, budget / max(COPIES_WHILE_READING * chunk_bytes, 1))))


def working_type(dtype: np.dtype) -> np.dtype:
    """float32 for float32 and float16 input; float64 for everything else."""
    return np.dtype(np.float32 if dtype.kind == "f" and dtype.itemsize <= 4 else np.float64)


def frozen(values: Any, dtype: Any) -> Any:
    """A read-only C-ordered array, without a copy where possible. Masked values become NaN."""
    if not isinstance(values, np.ndarray) and is_sparse(values):
        rows = SparseRows.of(values)
        data, indices = frozen(rows.data, dtype), frozen(rows.indices, np.int32)
        return SparseRows(data, indices, frozen(rows.indptr, np.int64), rows.width)
    if np.ma.isMaskedArray(values):
        values = np.ma.filled(values.astype(dtype), np.nan)
    view = np.require(np.asarray(values), dtype, ["C", "A"]).view()
    view.flags.writeable = False
    return view


@dataclass
class Pieces:
    """An array as consecutive runs of rows, each of which a call produces.

    `held` says that the pieces are in memory anyway, so that views of them cost nothing. Where Dask
    keeps them, as `futures`, it is a function of a piece's `fetch`.
    """

    offsets: list[int]
    fetch: dict[int, Callable[[], np.ndarray]]
    dtype: np.dtype
    held: bool | Callable[[Callable[[], Any]], bool]
    futures: Sequence[Any] = ()

    def between(self, start: int, stop: int) -> range:
        """The pieces that hold these rows."""
        return range(bisect_right(self.offsets, start) - 1, bisect_right(self.offsets, stop - 1))


@dataclass
class BlockSource:
    """All that it takes to build any block, in any process."""

    edges: np.ndarray
    rows: Pieces
    weights: Pieces | None

    @property
    def arrays(self) -> list[Pieces]:
        return [self.rows, self.weights] if self.weights else [self.rows]


class RowReader:
    """Reads row ranges, fetching a piece only once for neighbouring ranges that share it."""

    def __init__(self, pieces: Pieces, threads: int) -> None:
        self.pieces, self._capacity = pieces, 2 * threads
        self._recent: dict[int, tuple[Future[np.ndarray], list[int]]] = {}
        self._lock = threading.Lock()

    def read(self, start: int, stop: int) -> tuple[np.ndarray, int]:
        """The rows, and how many bytes keeping them would cost."""
        offsets, parts = self.pieces.offsets, []
        for i in self.pieces.between(start, stop):
            low, high = max(start, offsets[i]), min(stop, offsets[i + 1])
            if low < high:
                piece = self._piece(i, high - low)
                parts.append(frozen(piece[low - offsets[i] : high - offsets[i]], self.pieces.dtype))
        held = self.pieces.held
        held = held(self.pieces.fetch[i]) if callable(held) else held
        values = (parts[0].data, piece.data) if isinstance(piece, SparseRows) else (parts[0], piece)
        if len(parts) == 1 and held and np.may_share_memory(*values):
            return parts[0], 0
        # A view would keep the rest of its piece alive.
        whole = len(parts) == 1 and offsets[i + 1] - offsets[i] == stop - start
        rows = parts[0] if whole else frozen(stacked(parts), self.pieces.dtype)
        return rows, rows.nbytes

    def _piece(self, i: int, wanted: int) -> np.ndarray:
        with self._lock:
            first = i not in self._recent
            length = self.pieces.offsets[i + 1] - self.pieces.offsets[i]
            future, unread = self._recent[i] = self._recent.pop(i, (Future(), [length]))
            unread[0] -= wanted
            if unread[0] <= 0:
                del self._recent[i]
            elif len(self._recent) > self._capacity:
                del self._recent[next(iter(self._recent))]
        if first:
            try:
                future.set_result(self._fetch(i))
            except BaseException as error:
                future.set_exception(error)
        return future.result()

    def _fetch(self, i: int) -> np.ndarray:
        try:
            return self.pieces.fetch[i]()
        except InputError, ClusterError, MemoryError:
            raise
        except Exception as error:
            low, high = self.pieces.offsets[i : i + 2]
            raise InputError(f"rows {low:,} to {high - 1:,} cannot be read: {error}") from error

    def clear(self) -> None:
        self._recent.clear()
