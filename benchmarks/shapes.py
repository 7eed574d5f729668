"""Generated families of series with known classes. Each gives (series, classes)."""

import numpy as np


def _bump(t, center, width):
    return np.exp(-0.5 * ((t - center) / width) ** 2)


def _draw(n, k, length, seed, noise, shape):
    """`shape(classes, t, uniform)` gives clean series; `uniform` draws a number for each."""
    rng, t = np.random.default_rng(seed), np.linspace(0, 1, length, dtype=np.float32)
    classes, out = rng.integers(k, size=n), np.empty((n, length), np.float32)
    for at in range(0, n, 4096):
        c = classes[at : at + 4096, None]
        clean = shape(c, t, lambda low, high, c=c: rng.uniform(low, high, c.shape))
        out[at : at + 4096] = clean + noise * rng.standard_normal(clean.shape, np.float32)
    return out, classes


def events(n, length=128, seed=0, noise=0.2):
    """A plateau, a rising ramp, a falling ramp or two peaks, of any start and duration."""

    def shape(c, t, uniform):
        u = (t - uniform(0.1, 0.3)) / uniform(0.35, 0.6)
        kinds = [u * 0 + 1, u, 1 - u, _bump(u, 0.15, 0.1) + _bump(u, 0.85, 0.1)]
        return np.choose(c, kinds) * ((u > 0) & (u < 1))

    return _draw(n, 4, length, seed, noise, shape)


def waves(n, length=128, seed=0, noise=0.4):
    """Sines of 2, 3 and 5 cycles and a sawtooth of 4, at any phase."""

    def shape(c, t, uniform):
        x = np.array([2, 3, 5, 4])[c] * t + uniform(0, 1)
        return np.where(c == 3, 2 * (x % 1) - 1, np.sin(2 * np.pi * x))

    return _draw(n, 4, length, seed, noise, shape)


def steps(n, length=128, seed=0, noise=0.3):
    """Two steps, each up or down, at loosely fixed places."""

    def shape(c, t, uniform):
        def step(center, sign):
            return sign * np.sign(t - center) * (abs(t - center) < uniform(0.06, 0.12))

        return step(uniform(0.15, 0.4), c % 2 * 2 - 1) + step(uniform(0.6, 0.85), c // 2 * 2 - 1)

    return _draw(n, 4, length, seed, noise, shape)


def warped(n, length=128, seed=0, noise=0.3, k=6):
    """Smooth random curves, each run faster and slower at random."""
    terms = np.random.default_rng([seed, 1]).normal(size=(2, 6, k))

    def shape(c, t, uniform):
        u = t + uniform(-0.08, 0.08) * np.sin(np.pi * t) + uniform(-0.04, 0.04)
        return sum(
            size[c] * np.sin(np.pi * (j + 2) * u + 3 * phase[c]) / 2
            for j, (size, phase) in enumerate(zip(*terms, strict=True))
        )

    return _draw(n, k, length, seed, noise, shape)


def pulses(n, length=128, seed=0, noise=0.1):
    """One peak, two peaks, or a peak and a dip, anywhere in the middle half."""

    def shape(c, t, uniform):
        at = uniform(0.2, 0.7)
        return _bump(t, at, 0.025) + np.array([0, 1, -1])[c] * _bump(t, at + 0.1, 0.025)

    return _draw(n, 3, length, seed, noise, shape)


def daily_rates(classes, t, uniform):
    """Overlapping days: morning, midday, evening, two peaks, night and office hours."""
    hour = 24 * t + uniform(-0.75, 0.75)

    def peak(at, width):
        return _bump((hour - at + 12) % 24, 12, width * uniform(0.85, 1.15))

    office = 1 / (1 + ((hour - 13) / 4.5) ** 8)
    kinds = [peak(9, 2), peak(13, 2), peak(20, 2), peak(9, 1.5) + peak(18, 1.5), peak(2, 2.5)]
    return uniform(0.1, 0.3) + np.choose(classes, [*kinds, office])


def days(n, length=144, seed=0, noise=0.25):
    """Daily patterns that differ mainly in when they peak."""
    return _draw(n, 6, length, seed, noise, daily_rates)


def textures(n, length=256, seed=0):
    """Noise with no common shape, in which a value echoes the one 1, 2 or 3 steps before it."""
    rng = np.random.default_rng(seed)
    classes, noise = rng.integers(3, size=n), rng.normal(size=(n, length + 3))
    echoes = np.take_along_axis(noise, np.arange(length) + 2 - classes[:, None], axis=1)
    return noise[:, 3:] - 0.7 * echoes, classes


def lags(n, length=128, seed=0, noise=0.1):
    """As (series, time, channel): the second channel peaks before, with or after the first."""
    rng, t = np.random.default_rng(seed), np.linspace(0, 1, length)[:, None]
    classes = rng.integers(3, size=n)
    peaks = rng.uniform(0.3, 0.7, (n, 1, 1)) + np.outer(classes - 1, [0, 0.12])[:, None]
    return _bump(t, peaks, 0.04) + rng.normal(0, noise, (n, length, 2)), classes


FAMILIES = [events, waves, steps, warped, pulses, days]
