"""The servers that services are placed on: a count, or a table."""

from dataclasses import dataclass

import numpy as np

from shoalkit.errors import InputError
from shoalkit.io.files import Scratch, find_sources, listed
from shoalkit.io.options import ReadOptions
from shoalkit.io.tables.cells import BadCell
from shoalkit.io.tables.columns import Finder
from shoalkit.io.tables.reader import open_table

MAX_SERVERS = 10_000


@dataclass
class Servers:
    names: list[str]
    speeds: np.ndarray  # cost a second
    loads: np.ndarray  # cost that each has to work off anyway, evenly over the log's span
    relative: bool = False  # whether the speeds have yet to be given a unit


def read_servers(given: str, scratch: Scratch) -> Servers:
    if given.lstrip("-").isdecimal():
        _check_count(count := int(given))
        return Servers(list(map(str, range(count))), np.ones(count), np.zeros(count), True)
    source = find_sources(given, scratch)[0]
    table = open_table(source, ReadOptions())
    find = Finder(table.names).named
    if table.named:
        name = find("server") or find("name") or find("host")
        speed, load = find("speed") or find("speeds"), find("load") or find("loads")
    else:
        name, (speed, load) = None, [*table.names, None][:2]
    unknown = set(table.names) - {name, speed, load, *table.index}
    if speed is None or (unknown and load is None) or (unknown and not table.named):
        raise InputError(
            f"{source.name} needs a header with 'speed' and, if wanted, 'server' and 'load'; "
            f"it has {listed(table.names)}"
        )
    names: list[str] = []
    speeds: list[float] = []
    loads: list[float] = []
    for read in table.batches(table.names, [name] if name else [], 1):
        batch = read()
        _check_count(max(len(speeds) + batch.rows, 1))
        rates = batch.numbers(speed)
        work = batch.numbers(load) if load else np.zeros(batch.rows)
        for column, fine, rule in [
            (speed, (rates > 0) & (rates < np.inf), "is not a speed above 0"),
            (load, (work >= 0) & (work < np.inf), "is not a load of 0 or more"),
        ]:
            if column and not fine.all():
                raise BadCell(batch, column, int(fine.argmin()), rule)
        speeds += rates.tolist()
        loads += work.tolist()
        names += batch.text(name).fill_null("").to_pylist() if name else []
    _check_count(len(speeds))
    if len(set(names)) < len(names):
        twice = next(name for i, name in enumerate(names) if name in names[:i])
        raise InputError(f"{source.name} lists the server {twice!r} twice")
    return Servers(names or list(map(str, range(len(speeds)))), np.array(speeds), np.array(loads))


def _check_count(count: int) -> None:
    if not 1 <= count <= MAX_SERVERS:
        raise InputError(f"there must be 1 to {MAX_SERVERS:,} servers, not {count:,}")
