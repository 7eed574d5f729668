"""Printing: summaries go to standard output, and warnings and errors to standard error."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from shoalkit.words import printable

LINE_WIDTH = 100
MOST_ROWS = 40  # of a table of clusters: about one screen


def complain(level: str, message: object) -> None:
    lines = "\n".join(map(printable, str(message).split("\n")))
    print(f"shoalkit: {level}: {lines}", file=sys.stderr)


def show(values: dict[str, Any], lines: Iterable[str], as_json: bool) -> None:
    """Print one summary: its values as JSON, or else its lines."""
    print(json.dumps(values) if as_json else "\n".join(printable(line).rstrip() for line in lines))


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """An empty line, and then right-aligned columns."""
    widths = [max(map(len, column)) + 2 for column in zip(header, *rows, strict=True)]
    return ["", *("".join(map(str.rjust, row, widths, strict=True)) for row in (header, *rows))]
