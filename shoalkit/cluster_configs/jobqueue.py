"""The one place that uses dask-jobqueue, whose import and settings have side effects."""

import signal
import threading
from functools import cache
from importlib import import_module
from typing import Any
from unittest.mock import patch
from uuid import uuid4

import dask

_importing = threading.Lock()


@cache
def job_class(name: str) -> Any:
    """One of dask-jobqueue's job classes, named as MODULE.CLASS."""
    module, _, attribute = name.partition(".")
    install, importer = signal.signal, threading.current_thread()

    def unless_importing(*arguments: Any) -> Any:
        return None if threading.current_thread() is importer else install(*arguments)

    # Its import installs a handler that turns Ctrl-C into a silent exit with status 0. Off the main
    # thread that fails, so restoring the handler afterwards would not be enough.
    with _importing, patch.object(signal, "signal", unless_importing):
        return getattr(import_module(f"dask_jobqueue.{module}"), attribute)


def render(name: str, address: str, worker_name: str, settings: dict[str, Any]) -> str:
    """The script that a job class writes from `settings` alone."""
    # It fills gaps from the user's Dask configuration, unquoted, so it gets a section of its own.
    cls, section = job_class(name), uuid4().hex
    blank = dict.fromkeys(dask.config.merge(*dask.config.defaults)["jobqueue"][cls.config_name])
    with dask.config.set({f"jobqueue.{section}": blank | settings}):
        job = cls(address, name=worker_name, config_name=section)
    job.shebang = settings["shebang"]  # LocalJob blanks it
    return job.job_script()
