"""Many clusters and wide rows, against faiss and SuperKMeans."""

import argparse

from benchmarks import fits
from benchmarks.common import header, row
from benchmarks.data import load

TUNED_ON = [
    "tokens:1024",
    "patches:2048",
    "tokens:256",
    "mixture-300000x64:256",
    "mixture-50000x1024:512",
    "mixture-200000x128:4096",
]
HELD_OUT = ["bert_tokens:512", "uniform-100000x96:1024", "mixture-200000x64:16384"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "cases", nargs="*", default=TUNED_ON + HELD_OUT, help="such as mixture-1000000x128:65536"
    )
    fits.add_options(parser, ["faiss", "SuperKMeans"])
    options = parser.parse_args()
    header(__doc__, *fits.columns(options))
    for case in options.cases:
        name, k = case.split(":")
        for cells in fits.compare(name.split("-")[0], load(name), int(k), options):
            row(*cells)


if __name__ == "__main__":
    main()
