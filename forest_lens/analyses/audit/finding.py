"""One thing that the audit has to say."""

from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np

from forest_lens.arrays import Ints
from forest_lens.core.result import number
from forest_lens.core.tables import listed


@dataclass(frozen=True, eq=False)
class Finding:
    """`gain` is the gain per tree at stake, and `rows` are positions among the training rows."""

    kind: str
    feature: int | None
    gain: float
    share: float
    message: str
    value: float = np.nan
    rows: Ints = field(default_factory=lambda: np.empty(0, np.int64))


def name_rows(labels: list[Hashable]) -> str:
    return f"{'Row' if len(labels) == 1 else 'Rows'} {listed(labels, most=5)}"


def percent(share: float) -> str:
    return f"{share:.0%}" if abs(share) >= 0.095 else f"{100 * share:.2g}%"


def figure(value: float) -> str:
    """A data value, as it would be typed."""
    return number(
        value, 4 if abs(value) >= 1e11 else max(4, len(f"{abs(value):.0f}") + 1), commas=False
    )
