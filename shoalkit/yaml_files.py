"""The one reader of YAML that users write: job files and site files."""

from pathlib import Path
from typing import Any

import yaml

from shoalkit.errors import InputError

MAX_BYTES = 2**22  # room for a list of 100,000 paths of 40 characters
MAX_DEPTH = 50  # Dask's own configuration is 5 deep


class _BoundedLoader(yaml.SafeLoader):
    """Stops as soon as a limit is passed, before PyYAML's recursion or an alias can run away."""

    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        self.depth = self.deepest = self.length = 0
        self.sizes: dict[yaml.Node, tuple[int, int]] = {}  # length and levels of finished nodes

    def compose_node(self, parent: Any, index: Any) -> Any:
        event, length, deepest = self.peek_event(), self.length, self.deepest
        if isinstance(event, yaml.AliasEvent):
            node: Any = super().compose_node(parent, index)
            # An alias to an unfinished node is inside it, and so nests for ever.
            self._count(*self.sizes.get(node, (1, MAX_DEPTH)), event)
            return node
        self.deepest = 0
        self._count(1 + len(getattr(event, "value", "")), 1, event)
        self.depth += 1
        node = super().compose_node(parent, index)
        self.depth -= 1
        self.sizes[node] = self.length - length, self.deepest - self.depth
        self.deepest = max(self.deepest, deepest)
        return node

    def _count(self, length: int, levels: int, event: Any) -> None:
        self.length, self.deepest = self.length + length, max(self.deepest, self.depth + levels)
        line = f"line {event.start_mark.line + 1}"
        if self.deepest > MAX_DEPTH:
            raise InputError(f"{line}: values may be nested at most {MAX_DEPTH} deep")
        if self.length > MAX_BYTES:
            raise InputError(
                f"{line}: with its aliases written out, it is over {MAX_BYTES >> 20} MiB"
            )


def read_yaml(path: Path) -> yaml.Node | None:
    """A file's tree of nodes, which keep their text and line. OSError is left to the caller."""
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise InputError(f"{path}: a YAML file may hold at most {MAX_BYTES >> 20} MiB")
    try:
        return _BoundedLoader(content).get_single_node()
    except InputError as error:
        raise InputError(f"{path}, {error}") from None
    except yaml.YAMLError as error:
        problem = str(error).replace("<byte string>", str(path))
        raise InputError(f"{path}: not valid YAML: {problem}") from None
