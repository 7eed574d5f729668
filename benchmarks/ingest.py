"""Ingesting HIGGS-format text, beside Arrow's bare streaming read and Dask."""

import argparse
import io
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import header, mixture, row

ROWS = 50_000  # distinct rows; the file repeats them

# Each runs in its own process, and is timed from after its imports.
CONTENDERS = {
    "Arrow's bare read": (
        "from pyarrow import csv",
        "for _ in csv.open_csv(text, csv.ReadOptions(autogenerate_column_names=True)): pass",
    ),
    "shoalkit ingest": (
        "from shoalkit.workflows.ingest import ClusterOptions, Output, ReadOptions, ingest",
        "ingest(text, Output(out), ReadOptions(preset='higgs'), ClusterOptions())",
    ),
    "shoalkit ingest, no preset": (
        "from shoalkit.workflows.ingest import ClusterOptions, Output, ReadOptions, ingest",
        "ingest(text, Output(out), ReadOptions(label=0), ClusterOptions())",
    ),
    "Dask frame to zarr": (
        "import dask.dataframe as dd, zarr",
        "dd.read_csv(text, header=None).to_dask_array(lengths=True).to_zarr(out)",
    ),
}
SCRIPT = """
import resource, sys, time
{}
text, out = sys.argv[1:]
started = time.perf_counter()
{}
print([time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss])
"""


def write_text(path, size):
    buffer = io.BytesIO()
    np.savetxt(buffer, np.c_[np.arange(ROWS) % 2, mixture(ROWS, 28)], delimiter=",")
    with path.open("wb") as file:
        while file.tell() < size:
            file.write(buffer.getbuffer())


def measure(name, text):
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "out.zarr")
        command = [sys.executable, "-W", "ignore", "-c", SCRIPT.format(*CONTENDERS[name])]
        seconds, peak = json.loads(subprocess.check_output([*command, text, out]))
        return seconds, peak * 1024, sum(path.is_file() for path in out.rglob("*"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=1.0, help="size of the generated text")
    parser.add_argument("--path", type=Path, help="the real HIGGS.csv, in place of the stand-in")
    parser.add_argument("--no-dask", action="store_true", help="leave out the slowest contender")
    parser.add_argument("--repeats", type=int, default=3, help="the best time counts")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        text = options.path or Path(folder, "higgs.csv")
        if not options.path:
            write_text(text, options.gigabytes * 1e9)
        title = f"{text.stat().st_size / 1e9:.2f} GB of text"
        header(title, "", "seconds", "ratio to Arrow", "peak memory, MB", "files")
        first = None
        for name in list(CONTENDERS)[: -1 if options.no_dask else None]:
            runs = [measure(name, text) for _ in range(options.repeats)]
            (seconds, _, files), peak = min(runs), max(run[1] for run in runs)
            first = first or seconds
            row(name, seconds, seconds / first, round(peak / 1e6), files)


if __name__ == "__main__":
    main()
