"""Gaussian mixtures, seeded by the k-means swarm and fitted by EM."""
