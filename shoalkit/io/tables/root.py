"""ROOT trees and RNTuples. Only the branches that are needed are read."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any
from uuid import uuid4

import awkward as ak
import numpy as np
import uproot
from xxhash import xxh3_64_intdigest

from shoalkit.io.files import InputFile, reading
from shoalkit.io.options import ReadOptions
from shoalkit.io.tables.columnar import (
    OPAQUE,
    SCALAR,
    VARYING,
    ColumnarTable,
    Stored,
    record_length,
    steps,
)

TREES = ("TTree", "TNtuple", "TNtupleD", "ROOT::RNTuple")
MAX_OPEN_TREES = 4  # in a process; describing a tree of a thousand branches takes half a second
MAX_BASKET_BATCHES = 8  # where branches share no nearer edge of their baskets, a piece ends anyway


@lru_cache(MAX_OPEN_TREES)
def _open(url: str, token: str) -> Any:
    """`token` is new for each reading, so that a file which was replaced is opened again."""
    # Given bare, a path with a colon would be taken to name an object in the file.
    return uproot.open({url: None}, array_cache=None)


@lru_cache(MAX_OPEN_TREES)
def _branches(url: str, token: str, key: str) -> dict[str, Any]:
    """The branches that hold values, by their own name, or by their path if that is ambiguous."""
    items = _open(url, token)[key].iteritems(recursive=True)
    paths = {path: branch for path, branch in items if not branch.branches}
    named = {branch.name: branch for branch in paths.values()}
    return named if len(named) == len(paths) else paths


class RootTable(ColumnarTable):
    selective = True

    def __init__(self, source: InputFile, options: ReadOptions) -> None:
        self.url, self.token = source.url, uuid4().hex
        with reading(source.name):
            if source.head(4) != b"root":
                raise ValueError("it does not begin as a ROOT file does")
            folder = _open(self.url, self.token)
            if (size := source.fs.size(source.path)) < folder.file.fEND:
                raise ValueError(f"it is cut short, at {size:,} of {folder.file.fEND:,} bytes")
            classes = folder.classnames(cycle=False)
            trees = [name for name, kind in classes.items() if kind in TREES]
            # NanoAOD files keep trees of bookkeeping beside this one.
            usual = "Events" if "Events" in trees else None
            self.key = source.request.choose(source.name, "tree", trees, usual)
            if usual and len(trees) > 1 and not options.var:
                source.request.note(f"read the tree {self.key!r}; --var picks another")
            self.is_tree = classes[self.key] != TREES[-1]
            tree, self.nullable = self._tree(), []
            if self.is_tree:
                stored = [(k, _branch_length(b)) for k, b in self._branches().items()]
            else:
                _check_page_lists(tree)
                record = tree.arrays(entry_stop=0).type.content
                stored = list(zip(record.fields, map(_field_length, record.contents), strict=True))
                self.nullable = [
                    f for f in record.fields if isinstance(record.content(f), ak.types.OptionType)
                ]
        super().__init__(source, options, stored, tree.num_entries)

    def _tree(self) -> Any:
        return _open(self.url, self.token)[self.key]

    def _branches(self) -> Any:
        return _branches(self.url, self.token, self.key) if self.is_tree else self._tree()

    def pieces(self, keys: Sequence[str], start: int, stop: int, size: int) -> Iterator[Stored]:
        branches = self._branches()
        # Cutting a basket would decompress it twice.
        edges = [start, *(at for at in self.edges(keys) if start < at < stop), stop]
        cuts = [start]
        for before, at in pairwise(edges):
            if at - before > MAX_BASKET_BATCHES * size:
                cuts += [rows.stop for rows in steps(before, at, MAX_BASKET_BATCHES * size)]
            elif at - cuts[-1] >= size or at == stop:
                cuts.append(at)
        for first, last in pairwise(cuts) if stop > start else ():
            yield {key: self._array(branches[key], key, first, last) for key in keys}

    def _array(self, branch: Any, key: str, start: int, stop: int) -> Any:
        if self.is_tree and isinstance(
            branch.interpretation, uproot.interpretation.numerical.Numerical
        ):
            return branch.array(entry_start=start, entry_stop=stop, library="np")
        values = branch.array(entry_start=start, entry_stop=stop)
        if self.lengths[key] > 0:
            return ak.to_numpy(values)
        return ak.to_arrow(values, extensionarray=False)

    def edges(self, keys: Sequence[str]) -> Sequence[int]:
        tree = self._tree()
        if not self.is_tree:
            return [cluster.num_first_entry for cluster in tree.cluster_summaries] + [self.rows]
        branches = self._branches()
        shared = set.intersection(*(set(branches[key].entry_offsets) for key in keys))
        return sorted({0, self.rows, *(int(at) for at in shared if at < self.rows)})

    def complete(self, name: str) -> bool:
        return super().complete(name) and self.places[name][0] not in self.nullable


def _check_page_lists(ntuple: Any) -> None:
    """These give the sizes of the arrays that uproot allocates, but it skips their checksums."""
    for group in ntuple.footer.cluster_group_records:
        link = group.page_list_link
        stored = bytes(ntuple.read_locator(link.locator, link.env_uncomp_size)[0].raw_data)
        if xxh3_64_intdigest(stored[:-8]) != int.from_bytes(stored[-8:], "little"):
            raise ValueError("a list of its pages does not match its checksum")


def _branch_length(branch: Any) -> int:
    how = branch.interpretation
    if isinstance(how, uproot.interpretation.numerical.Numerical):
        return record_length(np.dtype(how.to_dtype))
    if isinstance(how, uproot.AsStrings):
        return SCALAR
    if isinstance(how, uproot.AsJagged) and hasattr(how.content, "to_dtype"):
        return VARYING if record_length(np.dtype(how.content.to_dtype)) == SCALAR else OPAQUE
    return OPAQUE


def _field_length(kind: Any) -> int:
    if isinstance(kind, ak.types.OptionType):
        return SCALAR if _field_length(kind.content) == SCALAR else OPAQUE
    if isinstance(kind, ak.types.NumpyType) or kind.parameter("__array__") == "string":
        return SCALAR
    if not isinstance(getattr(kind, "content", None), ak.types.NumpyType):
        return OPAQUE
    return kind.size if isinstance(kind, ak.types.RegularType) else VARYING


read = RootTable
