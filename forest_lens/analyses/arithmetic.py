"""Ratios and weighted means that several analyses share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from forest_lens.kernels.types import Floats


def divide(top: Any, bottom: Any) -> Any:
    """A ratio that is infinite or NaN, without a warning, where `bottom` is zero."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return np.divide(top, bottom)


def share_of(part: Any, total: Any) -> Any:
    """`part / total`, or zero where the total is not positive."""
    return part / np.where(total > 0, total, np.inf)


def effective_rows(weights: Floats) -> float:
    """How many rows of equal weight would give as steady a mean (Kish)."""
    scaled = weights / weights.max()
    return float(scaled.sum() ** 2 / np.square(scaled).sum())


def group_means(
    groups: NDArray[Any], values: NDArray[Any], weights: Floats
) -> tuple[Floats, Floats, Floats]:
    """The weighted mean, its standard error and the weight of each group that has any."""
    total = np.bincount(groups, weights)
    mean = divide(np.bincount(groups, weights * values), total)
    error = divide(np.sqrt(np.bincount(groups, (weights * (values - mean[groups])) ** 2)), total)
    return mean[total > 0], error[total > 0], total[total > 0].astype(np.float64)
