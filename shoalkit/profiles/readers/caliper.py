"""Caliper's json-split: rows of values that point into a tree of regions."""

import json
import re
from typing import Any

import numpy as np

from shoalkit.budget import Budget
from shoalkit.errors import InputError
from shoalkit.io.files import InputFile, listed
from shoalkit.profiles.readers.model import (
    Bottleneck,
    CallTree,
    MatrixBuilder,
    Profile,
    choose_metric,
)

RANKS = ("mpi.rank", "rank")
THREADS = ("omp.thread.id", "pthread.id", "thread.id")
OUTSIDE = Bottleneck("(outside any region)")
MAX_BYTES = 2**30  # the file is parsed whole
PARSED_BYTES = 12  # of memory for each byte of the file, estimated from the sizes of its objects
# Columns that mention time but are not a total of it: a statistic of single visits, a share, a
# clock reading. "max#sum#time" is a total, as it is a statistic of totals within one rank.
NO_TOTAL = re.compile(
    r"(?i)^(?!.*(?:sum|scale)#).*\b(?:min|max|avg|mean)\b"
    r"|variance|percent|ratio#|count#|%|offset|timestamp|starttime"
)


def read(source: InputFile, metric: str | None, budget: Budget) -> Profile:
    text = bytearray()
    with source.open() as stream:
        while chunk := stream.read(2**22):
            text += chunk
            if len(text) > MAX_BYTES:
                raise InputError(f"{source.name} is longer than the limit of {MAX_BYTES:,} bytes")
            budget.check(PARSED_BYTES * len(text), f"{source.name} has over {len(text):,} bytes")
    try:
        return _profile(source.name, json.loads(text), metric, budget)
    except InputError:
        raise
    except RecursionError:
        raise InputError(
            f"{source.name} is nested deeper than the limit of JSON's parser"
        ) from None
    except (json.JSONDecodeError, UnicodeError) as error:
        raise InputError(f"{source.name} is cut short or is not JSON: {error}") from None
    except (ValueError, TypeError, LookupError, OverflowError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{source.name} is not Caliper's json-split: {reason}") from None


def _profile(name: str, document: Any, metric: str | None, budget: Budget) -> Profile:
    if not isinstance(document, dict):
        raise ValueError("it is not an object with 'data', 'columns' and 'nodes'")
    rows, names, nodes = document["data"], document["columns"], document["nodes"]
    about = dict(zip(names, document["column_metadata"], strict=True))
    if not rows:
        raise InputError(f"{name} holds no rows")
    for i, row in enumerate(rows):
        if len(row) != len(names):
            raise ValueError(f"row {i + 1:,} of 'data' has {len(row)} values, not {len(names)}")

    def numbers(column: str, absent: float, *, whole: bool = False) -> np.ndarray:
        at, values = names.index(column), np.full(len(rows), absent, float)
        for i, row in enumerate(rows):
            if (cell := row[at]) is not None:
                try:
                    direct = about[column]["is_value"] or column == path
                    values[i] = value = float(cell if direct else nodes[cell]["label"])
                    if whole and not (0 <= value < 2**53 and value.is_integer()):
                        raise ValueError
                except ValueError, TypeError, IndexError:
                    raise ValueError(f"row {i + 1:,} has {cell!r:.60} as {column!r}") from None
        return values

    keys = [column for column in (*RANKS, *THREADS) if column in names]
    if not keys or keys[0] not in RANKS:
        raise InputError(f"{name} has no column 'mpi.rank'; have Caliper group by it")
    trees = [n for n in names if not about[n]["is_value"] and n not in keys]
    path = "path" if "path" in names or not trees else trees[0]
    metrics = [n for n in names if about[n]["is_value"] and n not in keys]
    if not (times := _total_times(metrics)) and not metric:
        raise InputError(
            f"{name} has no column of total time, such as 'sum#time.duration'; "
            f"--metric takes {listed(metrics, 40) or 'none'}"
        )
    chosen = choose_metric(name, metric or times[0], metrics)
    if path not in names:
        raise KeyError(path)

    places = np.stack([numbers(key, -1, whole=True) for key in keys], axis=1).astype(np.int64)
    if (ranked := places[:, 0] >= 0).sum() == 0:
        raise InputError(f"{name} gives no row a rank")
    threads, thread = np.unique(places[ranked].clip(0), axis=0, return_inverse=True)
    values, node = numbers(chosen, 0)[ranked], numbers(path, -1, whole=True)[ranked]
    paths, matrix = _paths(nodes, CallTree(name, budget)), MatrixBuilder(name, np.add, budget)
    order = np.argsort(node, kind="stable")
    for part in np.split(order, np.flatnonzero(np.diff(node[order])) + 1):
        if (at := int(node[part[0]])) >= len(nodes):
            raise ValueError(f"a row points to node {at}, but there are {len(nodes)} nodes")
        matrix.add(paths[at] if at >= 0 else OUTSIDE, thread[part], values[part])
        if _inclusive(chosen) and at >= 0 and (parent := nodes[at].get("parent")) is not None:
            matrix.add(paths[int(parent)], thread[part], -values[part])
    for column in matrix.columns.values():
        column.clip(0, out=column)
    unit = "s" if about[chosen].get("attribute.unit") == "sec" else ""
    profile = matrix.shares(threads[:, 0], "Caliper", chosen, unit, chosen in times)
    if not ranked.all():
        profile.notes.append(f"{np.count_nonzero(~ranked):,} rows without a rank are left out")
    return profile


def _inclusive(column: str) -> bool:
    return bool(re.search(r"(?i)inclusive|\((?:inc|i)\)", column))


def _total_times(metrics: list[str]) -> list[str]:
    """The columns of total time, best first: by wall clock, then exclusive, then summed."""

    def rank(column: str) -> tuple[bool, ...]:
        other_clock = bool(re.search(r"(?i)[a-z.]time|[cg]pu", column))
        return other_clock, _inclusive(column), bool(re.match("min|max|avg", column))

    return sorted((n for n in metrics if "time" in n.lower() and not NO_TOTAL.search(n)), key=rank)


def _paths(nodes: list[dict[str, Any]], tree: CallTree) -> list[Bottleneck]:
    for i, node in enumerate(nodes):
        parent = None if node.get("parent") is None else int(node["parent"])
        if parent is not None and not 0 <= parent < i:
            raise ValueError(f"the parent of node {i} is not an earlier node")
        tree.add(str(node["label"]), parent)
    return tree.paths
