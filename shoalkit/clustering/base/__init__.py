"""What all estimators share: the fit lifecycle, samples, searches, checkpoints and storage."""
