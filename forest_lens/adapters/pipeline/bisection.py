"""Exact search over the floating-point numbers, for many conditions at once."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from forest_lens.arrays import Flags, Floats, Ints

#: The search stays within this, so that the functions that it calls do not overflow.
_MAX_MAGNITUDE = {np.float32: 1e30, np.float64: 1e150}
_INTEGERS = {np.float32: np.int32, np.float64: np.int64}


def greatest_below(
    holds: Callable[[Ints, Any], Flags], guess: Floats, lowest: float, dtype: Any
) -> Floats:
    """For each condition, the greatest number of `dtype` for which it holds.

    `holds(which, numbers)` tests some of the conditions, each of which holds up to a point and no
    further. The answer is infinite for one that always holds, or never does from `lowest` up.
    The search widens from `guess`, so a good guess saves most of its 64 halvings.
    """
    ends = np.array([max(lowest, -_MAX_MAGNITUDE[dtype]), _MAX_MAGNITUDE[dtype]], dtype)
    first, last = _ranks(ends)
    centre = _ranks(np.nan_to_num(guess, nan=1.0).clip(*ends).astype(dtype))
    low, high = np.full(len(guess), first - 1), np.full(len(guess), last + 1)
    which = np.arange(len(guess))
    reach = 0
    while len(which):
        middle = (low[which] >> 1) + ((high[which] + 1) >> 1)
        if reach < 2**60:
            middle = middle.clip(centre[which] - reach, centre[which] + reach)
        middle = middle.clip(low[which] + 1, high[which] - 1)
        held = holds(which, _numbers(middle, dtype))
        low[which[held]], high[which[~held]] = middle[held], middle[~held]
        which = which[low[which] + 1 < high[which]]
        reach = 4 * reach + 1
    found = _numbers(low, dtype).astype(np.float64)
    return np.select([low < first, low == last], [-np.inf, np.inf], found)


def _ranks(numbers: NDArray[Any]) -> Ints:
    """Consecutive integers for consecutive floating-point numbers."""
    magnitude = np.abs(numbers).view(_INTEGERS[numbers.dtype.type]).astype(np.int64)
    return np.where(numbers < 0, -magnitude, magnitude)


def _numbers(ranks: Ints, dtype: Any) -> NDArray[Any]:
    magnitude: NDArray[Any] = np.abs(ranks).astype(_INTEGERS[dtype]).view(dtype)
    return np.where(ranks < 0, -magnitude, magnitude)
