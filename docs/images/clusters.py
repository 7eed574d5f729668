"""Draws the README's picture: python docs/images/clusters.py"""

from pathlib import Path

from sklearn.datasets import make_blobs

from shoalkit import KMeans, plots

rows, _ = make_blobs([40_000] * 3 + [20_000] * 3 + [5_000] * 2, 8, cluster_std=1.5, random_state=11)
figure = plots.projection(KMeans("auto", random_state=0).fit(rows))
figure.set_size_inches(9, 3.6)
figure.savefig(Path(__file__).with_suffix(".png"), dpi=90)
