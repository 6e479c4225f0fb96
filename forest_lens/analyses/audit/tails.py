"""How likely it is that a sample's most extreme values lie so far out by chance.

Beyond a high threshold, almost any distribution is close to a generalised Pareto, and on the right
scale the gaps between its sorted values are then independent and exponential (Rényi). The tail's
weight is not known, so the chance is averaged over weights by how well each fits the other values.
A skewed column or target therefore needs a far wider gap than a bell-shaped one.
"""

import numpy as np
from scipy.special import softmax

from forest_lens.arrays import Floats, Ints

MAX_OUTLIERS = 5
_MAX_IN_TAIL, _MIN_IN_TAIL = 60, 8
# From an exponential tail to one heavier than Cauchy's, in units of the tail's median excess.
_BENDS = np.array([1e-6, 0.03, 0.06, 0.12, 0.25, 0.5, 1.0, 2.0])[:, None]


def upper_tail(values: Floats) -> Ints:
    """The positions of the largest finite values, largest first: enough to judge the top few."""
    finite = np.flatnonzero(np.isfinite(values))
    size = min(_MAX_IN_TAIL, len(finite) // 3) + MAX_OUTLIERS
    if size < len(finite):
        finite = finite[np.argpartition(values[finite], -size)[-size:]]
    return finite[np.argsort(-values[finite], kind="stable")]


def chance_of_gap(tail: Floats, count: int) -> float:
    """The chance of so wide a gap below the first `count` of `tail`, which is sorted downwards."""
    excess = tail[count - 1 :] - tail[-1] if len(tail) >= count + _MIN_IN_TAIL else np.zeros(2)
    rest = excess[1:][excess[1:] > 0]
    if len(rest) == 0:
        return 1.0
    # Rounded values are a step apart even when they are as close as they can be.
    steps = -np.diff(excess[1:])
    excess[0] = max(excess[0] - (steps[steps > 0].min() if (steps == 0).any() else 0), excess[1])
    bent = _BENDS * excess / np.median(rest)
    gaps = -np.diff(np.log1p(bent) / _BENDS, axis=1) * np.arange(count, len(tail))
    usual = gaps[:, 1:].sum(axis=1)
    fit = -np.log1p(bent[:, 1 : 1 + len(rest)]).sum(axis=1) - len(rest) * np.log(usual)
    return float(softmax(fit) @ (1 + gaps[:, 0] / usual) ** -float(len(rest)))
