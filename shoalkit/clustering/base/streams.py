"""Random streams. Each use has its own, so that neither order nor place changes a result."""

from zlib import crc32

import numpy as np


def stream(seed: int, purpose: str, *place: int) -> np.random.Generator:
    return np.random.default_rng([seed, crc32(purpose.encode()), *place])
