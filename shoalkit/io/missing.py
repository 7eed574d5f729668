"""Which values are missing, and when too many are."""

import re
from collections.abc import Sequence

import numpy as np

from shoalkit.errors import InputError

PLAIN_NUMBER = r"(?i)[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|inf|infinity|nan)"


def numeric_marks(na: Sequence[str] | None) -> list[float]:
    """The marks for missing values that are numbers: -999 also stands for -999.0."""
    return [float(mark) for mark in na or () if re.fullmatch(PLAIN_NUMBER, mark)]


def refuse_mostly_missing(
    rows: int, incomplete: int, missing: np.ndarray, names: Sequence[str]
) -> None:
    """Stop if missing values would exclude most rows; `missing` counts them by column."""
    if 2 * incomplete > rows:
        worst = [j for j in np.argsort(-missing, kind="stable") if missing[j] > missing.max() / 10]
        shares = ", ".join(f"{names[j]!r} ({missing[j] / rows:.0%})" for j in worst[:8])
        more = f" and {len(worst) - 8} more" if len(worst) > 8 else ""
        raise InputError(
            f"missing values would exclude {incomplete:,} of {rows:,} rows, because of {shares}"
            f"{more}; --drop those columns, fill them in with --encode, or pass --allow-missing"
        )
