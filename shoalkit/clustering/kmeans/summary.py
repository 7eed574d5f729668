"""What is said of a k-means fit."""

from shoalkit.results.summary import Summary


class KMeansSummary(Summary):
    kind, method = "kmeans", "k-means"


SUMMARY = KMeansSummary
