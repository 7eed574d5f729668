"""Running a job file only when there is something to do.

A record beside the output holds the settings and inputs of the last run that wrote anything,
what it wrote, and its summary once it has finished.
"""

import json
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from shoalkit.errors import InputError
from shoalkit.io.output.stamps import ABSENT, input_stamp, output_stamp
from shoalkit.io.output.workspace import exclusive, local_path
from shoalkit.workflows.cluster import ClusterOptions

Json = dict[str, Any]

# Options that have no bearing on the result.
NOT_SETTINGS = {"overwrite", "restart", "json", *(option.name for option in fields(ClusterOptions))}
# Options that name input, as every argument does.
INPUT_OPTIONS = ("servers", "replay")


@dataclass
class RunRecord:
    """The hidden file `.NAME.job`. It implements `workspace.OutputLog`."""

    path: Path
    settings: dict[str, Any]
    inputs: dict[str, str | None]
    outputs: dict[str, str] = field(default_factory=dict)

    def wrote(self, output: Path) -> bool:
        return self.outputs.get(self._name(output)) == output_stamp(output)

    def add(self, draft: Path, output: Path) -> None:
        self.outputs[self._name(output)] = output_stamp(draft)
        self.save()

    def save(self, summary: Json | None = None) -> None:
        facts = {"settings": self.settings, "inputs": self.inputs, "outputs": self.outputs}
        draft = self.path.with_name(f"{self.path.name}.draft")
        draft.write_text(json.dumps(facts | {"summary": summary}), "utf-8")
        draft.replace(self.path)

    def changes(self, last: dict[str, Any]) -> Iterator[str]:
        """How this run's settings and inputs differ from the last run's."""
        for name in self.settings | last["settings"]:
            old, new = (run.get(name, "unset") for run in (last["settings"], self.settings))
            # A later release may let an option take a list where it took one value.
            if old != new and [old] != new:
                yield f"{name.replace('_', '-')} was {old} and is now {new}"
        for name, stamp in self.inputs.items():
            if stamp is None:
                yield f"there is no telling whether {name} has changed"
            elif stamp == ABSENT != last["inputs"].get(name, stamp):
                yield f"{name} is gone"
            elif last["inputs"].get(name, stamp) != stamp:
                yield f"{name} has changed"

    def intact(self) -> bool:
        paths = {self.path.parent / name: stamp for name, stamp in self.outputs.items()}
        return all(output_stamp(path) == stamp for path, stamp in paths.items())

    def _name(self, output: Path) -> str:
        """Relative where it can be, so that the job file's folder can be renamed."""
        home = self.path.parent
        return str(output.relative_to(home) if output.is_relative_to(home) else output)


def run_unless_current(
    command: Callable[[RunRecord | None], Json],
    options: dict[str, Any],
    arguments: list[str],
    force: bool,
) -> Json:
    """The command's summary, with the key `current` if an earlier run had done the work.

    `options` holds those that differ from their defaults, and `arguments` names the positional.
    """
    target = options.get("output") or options.get("update")
    if not target:
        return command(None)
    output = local_path(target)
    path = output.parent / f".{output.name}.job"
    with exclusive(path, target):
        given = [options[key] for key in (*arguments, *INPUT_OPTIONS) if key in options]
        names = [name for value in given for name in (value if type(value) is list else [value])]
        record = RunRecord(
            path,
            {name: value for name, value in options.items() if name not in NOT_SETTINGS},
            # Stamped before they are read, so that a change during the run counts next time.
            {name: input_stamp(name) for name in names},
        )
        if last := _last_run(path):
            if not (changes := list(record.changes(last))):
                record.outputs = last["outputs"]
                if last["summary"] and not force and record.intact():
                    return last["summary"] | {"current": True}
            replaceable = options.get("overwrite") or "update" in options or record.wrote(output)
            if output.exists() and not replaceable:
                reason = "; ".join(changes) or "it has been changed since this job wrote it"
                raise InputError(
                    f"{target} is out of date: {reason}. "
                    "To replace it, set overwrite: true or pass --overwrite."
                )
        if "update" not in options and not (force or options.get("restart")) and _updated(output):
            raise InputError(
                f"{target} has had rows added by --update, which this job would discard. "
                "To do so, pass --restart and --overwrite."
            )
        summary = command(record)
        # An update that added nothing wrote no store, so it is not recorded as finished.
        if output.name in record.outputs:
            record.save(summary)
    return summary


def _updated(output: Path) -> bool:
    from shoalkit.io.output.store import attributes  # a current job need not load zarr

    return output.is_dir() and "batches" in attributes(output)


def _last_run(path: Path) -> dict[str, Any] | None:
    try:
        return json.loads(path.read_bytes()) if path.exists() else None
    except ValueError:
        warnings.warn(f"{path} is damaged, so no earlier result counts as current", stacklevel=2)
        return None
