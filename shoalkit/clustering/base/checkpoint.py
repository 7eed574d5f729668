"""A fit's progress in one file, replaced atomically, so that a killed run can go on."""

import json
import os
import time
import warnings
import zipfile
from collections import defaultdict
from copy import copy, deepcopy
from pathlib import Path
from typing import Any

import numpy as np

from shoalkit import __version__
from shoalkit.errors import InputError, StaleCheckpoint

MIN_SECONDS = 0.5  # between writes, so that quick passes do not wait for the disk
MAX_WRITING_SHARE = 0.02  # of a fit's time: too little to notice


class Checkpoint:
    """Arrays and JSON values, by stage and name. Without a path, it keeps nothing."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self._path = None if path is None else Path(path)
        self._stages: dict[str, dict[str, Any]] = defaultdict(dict)
        self._due, self._prefix = 0.0, ""
        self.about: dict[str, Any] = {}
        if self._path and self._path.exists():
            self._read(self._path)

    def claim(self, settings: dict[str, Any], fingerprint: str | None = None) -> None:
        """Refuse to resume another run's progress. The data is checked once it is known."""
        if not self._path:
            return
        about = json.loads(json.dumps({"shoalkit": __version__, **settings}))
        changes = [
            f"{name} was {self.about.get(name)!r} and is now {value!r}"
            for name, value in about.items()
            if self.about and self.about.get(name) != value
        ]
        if fingerprint and self.about.get("data", fingerprint) != fingerprint:
            changes.append("the data has changed")
        if changes:
            raise StaleCheckpoint(
                f"the checkpoint {self._path} is from another run: {'; '.join(changes)}. "
                "To start afresh, delete it or give the command --restart."
            )
        if fingerprint:
            self.about = {**about, "data": fingerprint}

    def part(self, name: str) -> Checkpoint:
        """The same file, for a part of the fit that has stages of its own."""
        part = copy(self)
        part._prefix = f"{self._prefix}{name}: "
        return part

    def get(self, stage: str) -> dict[str, Any]:
        return dict(self._stages.get(self._prefix + stage, {}))

    def put(self, stage: str, **state: Any) -> None:
        """Replace a stage's state. It reaches the disk now or with a later call."""
        if self._path:
            self._stages[self._prefix + stage] = deepcopy(state)
            if time.monotonic() >= self._due:
                self.flush()

    def flush(self) -> None:
        """Write what there is. A run without progress leaves no file to stand in the way."""
        if not (self._path and self.about and self._stages):
            return
        started = time.monotonic()
        arrays: dict[str, Any] = {
            f"{stage}/{name}": value if isinstance(value, np.ndarray) else json.dumps(value)
            for stage, state in self._stages.items()
            for name, value in state.items()
        }
        draft = self._path.with_name(self._path.name + ".draft")
        try:
            with draft.open("wb") as file:
                np.savez(file, about=json.dumps(self.about), **arrays)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self._path)
        except OSError as error:
            message = f"cannot write the checkpoint {self._path}: {error}"
            if not self._path.is_file():
                raise InputError(message) from None
            # A disk that fills up midway is no reason to end the run that it was to protect.
            warnings.warn(f"{message}; the previous one stays", stacklevel=2)
        self._due = started + max(MIN_SECONDS, (time.monotonic() - started) / MAX_WRITING_SHARE)

    def _read(self, path: Path) -> None:
        try:
            with path.open("rb") as raw, np.lib.npyio.NpzFile(raw) as file:
                self.about = json.loads(file["about"].item())
                for key in set(file.files) - {"about"}:
                    (stage, name), value = key.split("/"), file[key]
                    is_json = value.dtype.kind == "U"
                    self._stages[stage][name] = json.loads(value.item()) if is_json else value
        except (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile) as error:
            raise InputError(f"{path} is not a readable checkpoint: {error}") from None
