"""Speed, memory and quality targets, as ratios to a peer in the same run."""
