"""`shoalkit run`: any other command, from a job file."""

import contextlib
from pathlib import Path
from typing import Annotated, Any

import typer

from shoalkit.errors import InputError
from shoalkit.results.terminal import show


def run(
    context: typer.Context,
    job: Annotated[Path, typer.Argument(help="YAML: `command`, and that command's options.")],
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace a result that is out of date.")
    ] = False,
    restart: Annotated[
        bool, typer.Option("--restart", help="Start afresh, even if the result is current.")
    ] = False,
    json: Annotated[bool, typer.Option("--json", help="Print the summary as JSON.")] = False,
) -> None:
    """Run a job file. A rerun resumes, or does nothing when the result is current."""
    from shoalkit.cli.jobfile import JobFile

    root: Any = context.find_root().command
    commands = {
        name: root.commands[name] for name in root.commands if name not in ("run", "cluster")
    }
    flags = {"overwrite": overwrite, "restart": restart, "json": json}
    flags = {name: True for name, given in flags.items() if given}
    file = JobFile(job)
    parsed = file.parse(commands, **flags)
    command = parsed.command
    options = {"command": command.name, **flags}
    for parameter in command.params:
        value = parsed.params[parameter.name]
        if value not in (parameter.default, None, (), []):
            options[parameter.name] = list(value) if isinstance(value, tuple) else value
    arguments = [p.name for p in command.params if p.param_type_name == "argument"]

    from shoalkit.workflows.rerun import run_unless_current

    def invoke(record: Any) -> Any:
        parsed.obj = record
        return command.invoke(parsed)

    try:
        with parsed, contextlib.chdir(job.parent):
            summary = run_unless_current(invoke, options, arguments, restart)
    except InputError as error:
        raise file.blame(error) from None
    if "current" in summary:
        lines = [f"{summary['output']} is current; nothing to do"]
        show(summary, lines, parsed.params.get("json", False))
