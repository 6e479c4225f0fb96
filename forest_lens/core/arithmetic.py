"""Ratios, weighted means and their sampling errors, which several analyses share."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from forest_lens.arrays import Floats, Ints


def divide(top: Any, bottom: Any) -> Any:
    """A ratio that is infinite or NaN, without a warning, where `bottom` is zero."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return np.divide(top, bottom)


def share_of(part: Any, total: Any) -> Any:
    """`part / total`, or zero where the total is not positive."""
    return part / np.where(total > 0, total, np.inf)


def by_cluster(values: Floats, clusters: Ints | None) -> Floats:
    """The sum over each cluster. Without clusters, each row is one."""
    return values if clusters is None else np.bincount(clusters, values).astype(np.float64)


def effective_rows(weights: Floats, clusters: Ints | None = None) -> float:
    """How many rows of equal weight would give as steady a mean (Kish). A cluster is one row."""
    scaled = by_cluster(weights / weights.max(), clusters)
    return float(scaled.sum() ** 2 / np.square(scaled).sum())


def cluster_likeness(values: NDArray[Any], weights: Floats, clusters: Ints | None) -> float:
    """The share of the variance of (rows, columns) that rows have in common with their cluster."""
    if clusters is None:
        return 0.0
    shares = weights / weights.sum()

    def variance_within(codes: Ints) -> float:
        mass = np.bincount(codes, shares)
        means = (share_of(np.bincount(codes, shares * x), mass)[codes] for x in values.T)
        scatter = sum(shares @ (x - mean) ** 2 for x, mean in zip(values.T, means, strict=True))
        return float(share_of(scatter, 1 - share_of(np.bincount(codes, shares**2), mass).sum()))

    total = variance_within(np.zeros_like(clusters))
    return float(np.clip(1 - share_of(variance_within(clusters), total), 0, 1))


def independent_rows(weights: Floats, clusters: Ints | None, likeness: Any) -> Any:
    """`effective_rows` over the design effect: from the rows at a likeness of 0 to the clusters."""
    n_rows = effective_rows(weights)
    return n_rows / (1 + (n_rows / effective_rows(weights, clusters) - 1) * likeness)


def few_clusters_factor(n_clusters: Any) -> Any:
    """What widens a standard error from so many effective clusters, so that two still hold 95%.

    It is Bessel's correction, times Student's quantile over the normal one. One cluster gives NaN.
    """
    degrees_of_freedom = np.where(n_clusters > 1 + 1e-9, np.maximum(n_clusters - 1, 1), np.nan)
    student_quantile = special.stdtrit(degrees_of_freedom, special.ndtr(2.0))
    return np.sqrt(1 + 1 / degrees_of_freedom) * student_quantile / 2


def merge_clusters(
    groups: NDArray[Any], values: NDArray[Any], weights: Floats, clusters: Ints | None
) -> tuple[NDArray[Any], Floats, Floats]:
    """The first three arguments, with the rows that share a group and a cluster as one row."""
    if clusters is None:
        return groups, values, weights
    span = int(clusters.max()) + 1
    cells, keys = pd.factorize(groups.astype(np.int64) * span + clusters)
    weight = by_cluster(weights, cells)
    means = share_of(by_cluster(weights * values, cells), weight)
    return (keys // span).astype(groups.dtype), means, weight


class GroupMeans(NamedTuple):
    """An entry for each group that has any weight."""

    mean: Floats
    std_error: Floats
    weight: Floats
    effective_rows: Floats


def group_means(
    groups: NDArray[Any], values: NDArray[Any], weights: Floats, clusters: Ints | None = None
) -> GroupMeans:
    """The weighted mean of each group, with a standard error that allows for clusters."""
    groups, values, weights = merge_clusters(groups, values, weights, clusters)
    total = np.bincount(groups, weights).astype(np.float64)
    mean = divide(np.bincount(groups, weights * values), total)
    shares = share_of(weights, total[groups])
    error = np.sqrt(np.bincount(groups, (shares * (values - mean[groups])) ** 2))
    n_rows = divide(1, np.bincount(groups, shares**2))
    if clusters is not None:
        error *= few_clusters_factor(n_rows)
    return GroupMeans(*(column[total > 0] for column in (mean, error, total, n_rows)))
