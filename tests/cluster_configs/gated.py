"""Stops a command at chosen moments, so that a test can strike at exactly those.

As a script this is the `shoalkit` command; as a preload it watches a worker. To close the gate
NAME, a test creates the file NAME.gate. Whoever reaches it describes itself in NAME.reached, and
waits until the gate is removed.
"""

import faulthandler
import itertools
import json
import os
import socket
import sys
import time
from pathlib import Path

FOLDER = Path(os.getenv("TEST_GATES", ""))


def gate(name, describe=dict):
    closed, draft = FOLDER / f"{name}.gate", FOLDER / f"{name}.{os.urandom(4).hex()}"
    if closed.exists():
        draft.write_text(json.dumps({"host": socket.gethostname(), **describe()}))
        draft.replace(closed.with_suffix(".reached"))
        while closed.exists():
            time.sleep(0.05)


def watch_files(event, arguments):
    if event == "open":
        path, writing = str(arguments[0]), arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if writing and "/labels/c/" in path:
            gate("writing")
        elif not writing and path.endswith("checkpoint.npz") and Path(path).exists():
            (FOLDER / "resumed").touch()


def workers():
    from distributed import Client

    def facts(dask_worker):
        return {
            "host": socket.gethostname(),
            "job": os.getenv("SLURM_JOB_ID") or os.getenv("PBS_JOBID"),
            "threads": dask_worker.state.nthreads,
            "memory": dask_worker.memory_manager.memory_limit,
            "module": os.getenv("TEST_MODULE"),
        }

    client = Client.current()
    client.wait_for_workers(int(os.getenv("TEST_WORKERS", 1)))
    return {"workers": list(client.run(facts).values())}


def main():
    from shoalkit import cli
    from shoalkit.runtime.dask.runtime import DaskRuntime

    reduce, numbers = DaskRuntime.reduce, itertools.count()

    def gated_reduce(*arguments, **options):
        if next(numbers):  # by now the workers hold blocks
            gate("passes", workers)
        if any(FOLDER.glob(".*/checkpoint.npz")):
            gate("checkpoint")
        return reduce(*arguments, **options)

    DaskRuntime.reduce = gated_reduce
    cli.main()


def dask_setup(server=None):
    sys.addaudithook(watch_files)
    faulthandler.dump_traceback_later(200)  # into the log, which a test shows if it stops waiting


if __name__ == "__main__":
    dask_setup()
    main()
