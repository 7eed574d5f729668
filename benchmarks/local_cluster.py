"""What `--cluster local` adds to a whole command."""

import argparse
import subprocess
import sys
import tempfile
from functools import partial

import zarr

from benchmarks.common import header, mixture, row, timed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000, 5_000_000])
    parser.add_argument("--repeats", type=int, default=3, help="the best time counts")
    options = parser.parse_args()
    header("shoalkit kmeans -k 8, seconds", "rows x 28", "threads", "local", "added", "ratio")
    for rows in options.rows:
        with tempfile.TemporaryDirectory() as folder:
            zarr.create_array(f"{folder}/x.zarr", data=mixture(rows, 28), chunks=(100_000, 28))
            command = [sys.executable, "-m", "shoalkit", "kmeans", f"{folder}/x.zarr", "-k", "8"]
            command += ["--seed", "0", "-o", f"{folder}/out.zarr", "--overwrite"]
            run = partial(subprocess.run, capture_output=True, check=True)
            turns = [
                [timed(partial(run, command + where))[0] for where in ([], ["--cluster", "local"])]
                for _ in range(options.repeats)
            ]
            threads, local = map(min, zip(*turns, strict=True))
            row(f"{rows:,}", threads, local, local - threads, local / threads)


if __name__ == "__main__":
    main()
