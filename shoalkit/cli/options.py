"""Groups of options, declared once as dataclasses and shared between commands."""

import functools
import inspect
from collections.abc import Callable, Iterator
from dataclasses import MISSING, fields
from inspect import Parameter
from itertools import chain
from typing import Annotated, Any, get_args, get_origin

import typer

Command = Callable[..., Any]


def expand(**panels: str) -> Callable[[Command], Command]:
    """Replace the named dataclass parameters by their options, each under a heading in the help."""

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        groups = {name: signature.parameters[name].annotation for name in panels}
        options = {name: list(_options(group, panels[name])) for name, group in groups.items()}

        @functools.wraps(command)
        def wrapper(**values: Any) -> Any:
            for name, group in groups.items():
                values[name] = group(**{p.name: values.pop(p.name) for p in options[name]})
            return command(**values)

        kept = [p for p in signature.parameters.values() if p.name not in groups]
        return with_parameters(wrapper, [*kept, *chain(*options.values())])

    return decorate


def with_parameters(function: Any, parameters: list[Parameter]) -> Command:
    """Typer makes its options from a function's signature."""
    function.__signature__ = inspect.Signature(parameters)
    function.__annotations__ = {p.name: p.annotation for p in parameters}
    return function


def _options(group: Any, panel: str) -> Iterator[Parameter]:
    for field in fields(group):
        if get_origin(field.type) is Annotated:
            kind, text, *short = get_args(field.type)
            flag = f"--{field.name.replace('_', '-')}"
            flag += f"/--no-{flag[2:]}" if kind == bool | None else ""
            option = typer.Option(flag, *short, help=text, rich_help_panel=panel)
            yield keyword(field.name, Annotated[kind, option], field.default)


def keyword(name: str, annotation: Any, default: Any = MISSING) -> Parameter:
    default = Parameter.empty if default is MISSING else default
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
