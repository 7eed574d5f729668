"""The one place that uses dask-jobqueue, whose import and settings have side effects."""

import signal
from functools import cache
from importlib import import_module
from typing import Any
from unittest.mock import patch
from uuid import uuid4

import dask


@cache
def job_class(name: str) -> Any:
    """One of dask-jobqueue's job classes, named as MODULE.CLASS."""
    module, _, attribute = name.partition(".")
    # Its import installs a handler that turns Ctrl-C into a silent exit with status 0.
    with patch.object(signal, "signal"):
        return getattr(import_module(f"dask_jobqueue.{module}"), attribute)


def render(name: str, address: str, worker_name: str, settings: dict[str, Any]) -> str:
    """The script that a job class writes from `settings` alone."""
    # It fills gaps from the user's Dask configuration, unquoted, so it gets a section of its own.
    cls, section = job_class(name), uuid4().hex
    blank = dict.fromkeys(dask.config.get(f"jobqueue.{cls.config_name}"))
    with dask.config.set({f"jobqueue.{section}": blank | settings}):
        job = cls(address, name=worker_name, config_name=section)
    job.shebang = settings["shebang"]  # LocalJob blanks it
    return job.job_script()
