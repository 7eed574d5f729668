"""XML as a stream of elements. No entity is ever expanded or fetched."""

from collections.abc import Callable, Collection
from typing import IO, Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from shoalkit.budget import Budget
from shoalkit.errors import InputError
from shoalkit.profiles.readers.model import MAX_DEPTH

CHUNK_BYTES = 2**20
# The tree that is kept is estimated at ELEMENT_BYTES for each element, plus twice its text.
MAX_TREE_BYTES, ELEMENT_BYTES = 2**30, 400


def parse(
    stream: IO[bytes],
    name: str,
    root: str,
    tags: Collection[str],
    take: Callable[[Element], None],
    budget: Budget,
) -> Element:
    """Hand each element in `tags` to `take` as it ends, and give the tree of all the others.

    Tags lose their namespace. A ValueError from `take` is reported with the element's line.
    """
    parser, builder = expat.ParserCreate(), TreeBuilder()
    opened: list[tuple[Element, int, int]] = []  # each with its line, and the tree's size before it
    line = read = overhead = 0  # the tree's size is `overhead` plus twice the bytes parsed

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal overhead
        tag = tag.rpartition(":")[2]
        if not opened and tag != root:
            raise ValueError(f"the root element is {tag[:60]!r}, not {root!r}")
        if len(opened) >= MAX_DEPTH:
            raise ValueError(f"elements are nested deeper than the limit of {MAX_DEPTH:,}")
        size = overhead + 2 * parser.CurrentByteIndex
        opened.append((builder.start(tag, attributes), parser.CurrentLineNumber, size))
        overhead += ELEMENT_BYTES

    def end(_: str) -> None:
        nonlocal line, overhead
        element, began, size = opened.pop()
        builder.end(element.tag)
        if element.tag in tags:
            line = began
            take(element)
            # The end tag, and the white space before the next element, are dropped with it.
            line, overhead = 0, size - 2 * parser.CurrentByteIndex - ELEMENT_BYTES // 4
            del opened[-1][0][-1]

    def refuse(entity: str, *_: Any) -> None:
        raise ValueError(f"the XML entity {entity[:60]!r} is refused; a profile needs none")

    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse
    try:
        while chunk := stream.read(CHUNK_BYTES):
            parser.Parse(chunk)
            read += len(chunk)
            if (size := overhead + 2 * read) > MAX_TREE_BYTES:
                raise ValueError(f"the XML passes the limit of {MAX_TREE_BYTES:,} bytes in memory")
            budget.check(size, f"{name} holds a large tree of XML")
        parser.Parse(b"", True)
    except expat.ExpatError as error:
        raise InputError(f"{name} is cut short or is not well-formed XML: {error}") from None
    except InputError:
        raise
    except (ValueError, LookupError) as error:
        raise InputError(f"{name}, line {line or parser.CurrentLineNumber:,}: {error}") from None
    return builder.close()


def whole_number(text: str | None, what: str) -> int:
    if text is None or not text.strip().isdecimal() or len(text.strip()) > 18:
        raise ValueError(f"{what} must be a whole number from 0, not {text and text[:60]!r}")
    return int(text)
