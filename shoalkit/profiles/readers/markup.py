"""XML as a stream of elements. No entity is ever expanded or fetched."""

from collections.abc import Callable, Collection
from typing import IO, Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from shoalkit.errors import InputError


def parse(
    stream: IO[bytes], name: str, root: str, tags: Collection[str], take: Callable[[Element], None]
) -> Element:
    """Hand each element in `tags` to `take` as it ends, and give the tree of all the others.

    Tags lose their namespace. A ValueError from `take` is reported with the element's line.
    """
    parser, builder = expat.ParserCreate(), TreeBuilder()
    opened: list[tuple[Element, int]] = []
    line = 0

    def start(tag: str, attributes: dict[str, str]) -> None:
        tag = tag.rpartition(":")[2]
        if not opened and tag != root:
            raise ValueError(f"the root element is {tag[:60]!r}, not {root!r}")
        opened.append((builder.start(tag, attributes), parser.CurrentLineNumber))

    def end(_: str) -> None:
        nonlocal line
        element, began = opened.pop()
        builder.end(element.tag)
        if element.tag in tags:
            line = began
            take(element)
            line = 0
            del opened[-1][0][-1]

    def refuse(entity: str, *_: Any) -> None:
        raise ValueError(f"the XML entity {entity[:60]!r} is refused; a profile needs none")

    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse
    try:
        parser.ParseFile(stream)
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
