"""Groups of options, declared once as dataclasses and shared between commands."""

import functools
import inspect
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import MISSING, fields
from inspect import Parameter
from itertools import chain
from typing import Annotated, Any, get_args, get_origin

import typer
from typer.core import TyperCommand

from shoalkit.errors import InputError

Command = Callable[..., Any]


class StrictCommand(TyperCommand):
    """Refuses to let a later value of an option replace an earlier one, as Click would."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter[Any](given).items():
            if count > 1 and not option.multiple and (option.secondary_opts or not option.is_flag):
                flags = "/".join([min(option.opts, key=len), *option.secondary_opts])
                raise InputError(f"{flags} is given {count} times, but takes one value")
        return super().parse_args(ctx, args)


def expand(first: Sequence[str] = (), **panels: str) -> Callable[[Command], Command]:
    """Replace the named dataclass parameters by their options, each under a heading in the help.

    The options in `first` are listed ahead of all headings.
    """

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        groups = {name: signature.parameters[name].annotation for name in panels}
        options = {name: list(_options(groups[name], panels[name], first)) for name in groups}

        @functools.wraps(command)
        def wrapper(**values: Any) -> Any:
            for name, group in groups.items():
                values[name] = group(**{p.name: values.pop(p.name) for p in options[name]})
            return command(**values)

        kept = [p for p in signature.parameters.values() if p.name not in groups]
        place = {name: i for i, name in enumerate(first)}
        added = sorted(chain(*options.values()), key=lambda p: place.get(p.name, len(place)))
        return with_parameters(wrapper, [*kept, *added])

    return decorate


def with_parameters(function: Any, parameters: list[Parameter]) -> Command:
    """Typer makes its options from a function's signature."""
    function.__signature__ = inspect.Signature(parameters)
    function.__annotations__ = {p.name: p.annotation for p in parameters}
    return function


def _options(group: Any, panel: str, first: Sequence[str]) -> Iterator[Parameter]:
    for field in fields(group):
        if get_origin(field.type) is Annotated:
            kind, text, *short = get_args(field.type)
            flag = f"--{field.name.replace('_', '-')}"
            flag += f"/--no-{flag[2:]}" if kind == bool | None else ""
            heading = None if field.name in first else panel
            option = typer.Option(flag, *short, help=text, rich_help_panel=heading)
            yield keyword(field.name, Annotated[kind, option], field.default)


def keyword(name: str, annotation: Any, default: Any = MISSING) -> Parameter:
    default = Parameter.empty if default is MISSING else default
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
