"""`python -m benchmarks [NAME [OPTIONS]]`: run one benchmark, or the k-means ones."""

import pkgutil
import subprocess
import sys
from pathlib import Path

HELPERS = {"__main__", "common", "data", "fits", "shapes"}
DEFAULT = ["lloyd", "default_fit", "large_k", "on_dask", "memory"]


def main():
    names = sorted({m.name for m in pkgutil.iter_modules([str(Path(__file__).parent)])} - HELPERS)
    if sys.argv[1:] and sys.argv[1] not in names:
        sys.exit(f"usage: python -m benchmarks [{'|'.join(names)}] [options]")
    # A process each, so that one benchmark's thread pools and memory cannot touch the next.
    for name, *options in [sys.argv[1:]] if sys.argv[1:] else [[name] for name in DEFAULT]:
        subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *options], check=True)


main()
