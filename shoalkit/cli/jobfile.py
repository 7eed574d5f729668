"""A job file: a command's name and its options, checked against the command's own declarations."""

import re
from pathlib import Path
from typing import Any

import typer
import yaml

from shoalkit.errors import InputError
from shoalkit.options import OPTION_NAMES
from shoalkit.words import unknown_key
from shoalkit.yaml_files import read_yaml


class JobFile:
    """Values stay text until the command's parser reads them.

    To YAML itself `k: 2:20` is 140, `label: no` is false and `account: 010` is 8.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.nodes: dict[str, yaml.Node] = {}
        self.lines: dict[str, int] = {}
        for key, node in self._pairs():
            name, line = str(key.value).replace("_", "-"), key.start_mark.line + 1
            if name in self.nodes:
                raise self.error(f"{name} is given again on line {line}", name)
            self.nodes[name], self.lines[name] = node, line

    def parse(self, commands: dict[str, Any], **overrides: bool) -> Any:
        """The chosen command's context, as if the options had been typed."""
        name = self._value("command") if "command" in self.nodes else None
        if name not in commands:
            found = "the key 'command' is missing" if name is None else f"unknown command {name!r}"
            raise self.error(f"{found}; choose from {', '.join(commands)}", "command")
        command = commands[name]
        known = {parameter.name.replace("_", "-"): parameter for parameter in command.params}
        values: dict[str, Any] = {}
        for key in self.nodes:
            if key in known:
                many = known[key].multiple or known[key].nargs == -1
                if (value := self._value(key, many)) not in (None, []):
                    values[known[key].name] = value
            elif key != "command":
                raise self.error(unknown_key(key, known, name), key)
        for key, parameter in known.items():
            if parameter.required and parameter.name not in values:
                raise self.error(f"{name} needs the key {key!r}")
        try:
            return command.make_context(name, [], default_map=values | overrides)
        except typer.BadParameter as error:
            key = next(key for key, parameter in known.items() if parameter is error.param)
            raise self.error(f"{key}: {error.message}", key) from None

    def error(self, message: str, key: str | None = None) -> InputError:
        line = f", line {self.lines[key]}" if key in self.lines else ""
        return InputError(f"{self.path}{line}: {message}")

    def blame(self, error: InputError) -> InputError:
        """A command's own complaint, at the line of the setting that it is about."""
        setting = error.setting or ""
        key = OPTION_NAMES.get(setting, setting).replace("_", "-")
        if key not in self.nodes:
            return self.error(str(error))
        # The file's name for the setting replaces the command line's or the estimator's.
        return self.error(re.sub(rf"^-*({setting}|{key})\b", key, str(error)), key)

    def _pairs(self) -> list[tuple[yaml.Node, yaml.Node]]:
        try:
            root = read_yaml(self.path)
        except OSError as error:
            raise self.error(f"cannot be read: {error.strerror}") from None
        if not isinstance(root, yaml.MappingNode):
            raise self.error("a job file has lines of `key: value`, such as `command: kmeans`")
        return root.value

    def _value(self, key: str, many: bool = False) -> Any:
        node = self.nodes[key]
        if node.tag == "tag:yaml.org,2002:null":
            return None
        items = node.value if many and isinstance(node, yaml.SequenceNode) else [node]
        if not all(isinstance(item, yaml.ScalarNode) for item in items):
            raise self.error(f"{key} takes one value{' or a list of values' * many}", key)
        return [item.value for item in items] if many else node.value
