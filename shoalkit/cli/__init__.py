"""The command line: parse, call a workflow, print."""

import atexit
import gc
import io
import signal
import sys
import threading
import warnings

from shoalkit.errors import ClusterError, InputError

SHORT_RUN_SECONDS = 3  # a run that ends sooner never collects garbage


def main() -> None:
    # Searching the imported libraries for garbage would take a quarter of a short run's time.
    gc.disable()
    later = threading.Timer(SHORT_RUN_SECONDS, gc.enable)
    later.daemon = True
    later.start()
    gc.set_threshold(10_000, 20, 50)
    atexit.register(gc.freeze)
    if "--cluster local " in f"{' '.join(sys.argv)} ".replace("=", " "):
        from shoalkit.cluster_configs.processes import prepare_workers

        prepare_workers()
    from shoalkit.cli.commands import app
    from shoalkit.results.terminal import complain

    # Under cron the locale may lack the letters of a column's name.
    if isinstance(sys.stdout, io.TextIOWrapper):  # a notebook's is not
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.showwarning = lambda message, *_, **__: complain("warning", message)
    # A batch system ends a job with SIGTERM; exiting normally lets scratch files be removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app(prog_name="shoalkit")
    except (InputError, ClusterError) as error:
        complain("error", error)
        sys.exit(2 if isinstance(error, InputError) else 3)
