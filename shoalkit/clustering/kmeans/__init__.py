"""k-means, seeded by a bee and fish swarm."""
