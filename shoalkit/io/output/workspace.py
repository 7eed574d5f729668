"""Where unfinished work lives, so that a killed run harms nothing and leaks nothing.

A run owns a folder for as long as it holds that folder's lock. The lock is freed when the run
dies, and whoever takes it next clears up.
"""

import atexit
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol
from uuid import uuid4

from filelock import Timeout

from shoalkit.errors import InputError
from shoalkit.io.output.locks import locked


class OutputLog(Protocol):
    """A record of what a job has written. A rerun may replace those outputs without --overwrite."""

    def wrote(self, output: Path) -> bool: ...

    def add(self, draft: Path, output: Path) -> None:
        """Called under the output's lock, just before the draft takes its place."""


@contextmanager
def exclusive(path: Path, output: object) -> Iterator[Callable[[], bool]]:
    """Hold the lock beside `path` while writing `output`, or say why that cannot be done."""
    try:
        with locked(path) as held:
            yield held
    except Timeout:
        raise InputError(f"another run is writing {output}") from None
    except OSError as error:
        raise InputError(f"cannot write {output}: {error.strerror or error}") from None


def local_path(output: str | os.PathLike[str]) -> Path:
    if "://" in os.fspath(output):
        raise InputError(f"the output must be a path on a file system, not {output}")
    return Path(output).expanduser().resolve()


@dataclass
class Workspace:
    """The hidden folder beside an output. Workers see it wherever they see the output."""

    output: Path
    folder: Path
    run: Path  # a new name each time: a killed run's workers may still be writing to theirs
    check: Callable[[], None]
    log: OutputLog | None

    @property
    def draft(self) -> Path:
        return self.run / f"draft{self.output.suffix}"

    @property
    def checkpoint(self) -> Path:
        return self.folder / "checkpoint.npz"

    def publish(self) -> None:
        """Put the draft in the output's place."""
        self.check()
        if self.output.exists():
            # Flush the draft first, so that a power cut cannot lose both outputs.
            for path in filter(Path.is_file, [self.draft, *self.draft.rglob("*")]):
                with path.open("rb+") as file:
                    os.fsync(file.fileno())
        if self.log:
            self.log.add(self.draft, self.output)
        if self.output.is_dir():
            self.output.rename(self.folder / "previous")
        self.draft.replace(self.output)
        self.checkpoint.unlink(missing_ok=True)

    def tidy(self) -> None:
        """Remove all but the checkpoint, and undo a replacement that stopped half way."""
        previous = self.folder / "previous"
        if previous.exists():
            previous.rename(self.folder / uuid4().hex if self.output.exists() else self.output)
        for path in self.folder.iterdir():
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            elif path != self.checkpoint:
                path.unlink()


@contextmanager
def claim(
    output: str | os.PathLike[str],
    overwrite: bool,
    is_ours: Callable[[Path], bool],
    inputs: Sequence[str] = (),
    log: OutputLog | None = None,
) -> Iterator[Workspace]:
    """Reserve an output. Nothing at that path changes until the workspace is published."""
    path = local_path(output)
    for name in inputs:
        other = Path(name).expanduser().resolve()
        if path.is_relative_to(other) or other.is_relative_to(path):
            raise InputError(f"the output {output} would overwrite or change the input {name}")

    def check() -> None:
        if not held():
            raise InputError(f"another run took over {output} while this one was stopped")
        if path.exists() and not is_ours(path):
            raise InputError(f"{output} exists and is not shoalkit's, so it will not be replaced")
        if path.exists() and not (overwrite or (log and log.wrote(path))):
            raise InputError(f"{output} exists; pass --overwrite to replace it")

    folder = path.parent / f".{path.name}.work"
    space = Workspace(path, folder, folder / uuid4().hex, check, log)
    with exclusive(folder, output) as held:
        folder.mkdir(exist_ok=True)
        try:
            space.tidy()
            check()
            space.run.mkdir()
            yield space
        finally:
            if held():
                space.tidy()
                with suppress(OSError):
                    folder.rmdir()


def temporary_folder(parent: str | os.PathLike[str] | None = None) -> Path:
    """A private folder that lasts until this process ends. Those of dead processes are removed."""
    root = Path(parent or tempfile.gettempdir()).expanduser().resolve()
    for stale in root.glob("shoalkit-scratch-" + "?" * 32):
        with suppress(OSError), locked(stale, wait=False):
            shutil.rmtree(stale)
    folder, held = root / f"shoalkit-scratch-{uuid4().hex}", ExitStack()
    held.enter_context(locked(folder, shared=False))
    folder.mkdir(0o700)
    held.callback(shutil.rmtree, folder, ignore_errors=True)
    atexit.register(held.close)
    return folder
