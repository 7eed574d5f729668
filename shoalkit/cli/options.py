"""Groups of options, declared once as dataclasses and shared between commands."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import MISSING, fields
from typing import Annotated, Any, get_args

import typer

Command = Callable[..., Any]


def expand(**panels: str) -> Callable[[Command], Command]:
    """Replace the named dataclass parameters by an option a field, under a heading in the help.

    A field is `Annotated[type, help, *short flags]`.
    """

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        groups = {name: signature.parameters[name].annotation for name in panels}
        parameters = [p for p in signature.parameters.values() if p.name not in groups]
        for name, group in groups.items():
            for field in fields(group):
                kind, text, *short = get_args(field.type)
                flag = f"--{field.name.replace('_', '-')}"
                flag += f"/--no-{flag[2:]}" if kind == bool | None else ""
                option = typer.Option(flag, *short, help=text, rich_help_panel=panels[name])
                parameters.append(
                    inspect.Parameter(
                        field.name,
                        inspect.Parameter.KEYWORD_ONLY,
                        default=inspect.Parameter.empty
                        if field.default is MISSING
                        else field.default,
                        annotation=Annotated[kind, option],
                    )
                )

        @functools.wraps(command)
        def wrapper(**values: Any) -> Any:
            for name, group in groups.items():
                values[name] = group(**{f.name: values.pop(f.name) for f in fields(group)})
            return command(**values)

        wrapper.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {p.name: p.annotation for p in parameters}
        return wrapper

    return decorate
