"""A runtime's rows seen through a function, which is applied again in each pass."""

from collections.abc import Callable
from functools import partial
from typing import Any
from uuid import uuid4

import numpy as np

from shoalkit.runtime.base import Runtime
from shoalkit.runtime.data.blocks import Block, Merge, Work, frozen

RowMap = Callable[[np.ndarray], np.ndarray]


class MappedRuntime(Runtime):
    """Keeps no second copy of the data. `function` gives as many rows as it takes, of one type."""

    def __init__(
        self, base: Runtime, function: RowMap, n_columns: int | None = None, owns_base: bool = False
    ) -> None:
        super().__init__(base.source, n_columns or base.n_columns)
        self._base, self._function, self._token = base, function, uuid4().hex
        self._owns_base, self.max_result_bytes = owns_base, base.max_result_bytes
        self.busy, self.moves, self.in_memory = base.busy, base.moves, base.in_memory

    def reduce[T](self, name: str, work: Work[T], merge: Merge[T]) -> T:
        return self._base.reduce(name, partial(_mapped, self._function, self._token, work), merge)

    def expect(self, passes: float) -> None:
        super().expect(passes)
        self._base.expect(passes)

    @property
    def threads(self) -> int:
        return self._base.threads

    def close(self) -> None:
        if self._owns_base:
            self._base.close()


class _Memo(dict[str, Any]):
    """A view's own memo, since what was worked out for other rows would mislead."""

    def __init__(self, token: str) -> None:
        self.token = token

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self.values())


def _mapped[T](function: RowMap, token: str, work: Work[T], block: Block) -> T:
    memo = block.memo.get("view")
    if memo is None or memo.token != token:
        memo = block.memo["view"] = _Memo(token)
    rows = frozen(function(block.rows), block.rows.dtype)
    return work(Block(block.index, block.start, rows, block.weights, memo))
