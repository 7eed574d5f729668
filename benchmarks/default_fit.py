"""Millions of narrow rows, against the default fits of scikit-learn and faiss."""

import argparse

from benchmarks import fits
from benchmarks.common import header, row
from benchmarks.data import load
from shoalkit import open_data

SHAPES = {"higgs": "11000000x28", "susy": "5000000x18"}
STAND_INS = ["mixture", "higgs"]


def inputs(options):
    if options.path:
        yield options.path, open_data(options.path, label=options.label)["features"].values
        return
    for shape in options.shapes:
        for name in options.stand_ins:
            yield name, load(f"{name}-{SHAPES[shape]}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--path", help="real data, such as the full HIGGS set, for the stand-ins")
    parser.add_argument("--label", help="its column to leave out")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--stand-ins", nargs="+", choices=STAND_INS, default=STAND_INS)
    parser.add_argument("-k", nargs="+", type=int, default=[8, 64])
    fits.add_options(parser, ["scikit-learn", "faiss"])
    options = parser.parse_args()
    header(__doc__, *fits.columns(options))
    for name, X in inputs(options):
        for k in options.k:
            for cells in fits.compare(name, X, k, options):
                row(*cells)


if __name__ == "__main__":
    main()
