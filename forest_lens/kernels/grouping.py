"""Sums over groups of rows, for charts of experience and for rating plans."""

import numpy as np

from forest_lens.kernels.compiler import kernel
from forest_lens.kernels.types import Counts, Floats, Floats2, Indices, Ints


@kernel
def band_codes(values: Floats, edges: Floats) -> Indices:
    """(rows) how many of the ascending `edges` each value has reached; one more for NaN."""
    codes = np.empty(len(values), np.uint32)
    for row, value in enumerate(values):
        # A search whose length does not depend on the value has no branch to mispredict.
        first, length = 0, len(edges) + 1
        while length > 1:
            half = length // 2
            first += half * (edges[np.uint64(first + half - 1)] <= value)
            length -= half
        codes[row] = len(edges) + 1 if np.isnan(value) else first
    return codes


@kernel
def group_moments(codes: Indices, n_groups: int, weights: Floats, observed: Floats) -> Floats2:
    """(groups, 7) rows, rows that are not 0, and sums of w, w², w y, r² and r³.

    w is the weight, y the observed value, and r is w (y - the group's mean).
    """
    sums = np.zeros((n_groups, 7))
    for row, group in enumerate(codes):
        sums[group, 0] += 1.0
        sums[group, 1] += observed[row] != 0
        sums[group, 2] += weights[row]
        sums[group, 3] += weights[row] ** 2
        sums[group, 4] += weights[row] * observed[row]
    means = np.empty(n_groups)
    for group in range(n_groups):
        means[group] = sums[group, 4] / sums[group, 2]
    for row, group in enumerate(codes):
        residual = weights[row] * (observed[row] - means[group])
        sums[group, 5] += residual**2
        sums[group, 6] += residual**3
    return sums


@kernel
def group_extents(codes: Indices, n_groups: int, weights: Floats, values: Floats) -> Floats2:
    """(groups, 3) the least value, the greatest, and the weighted sum."""
    extents = np.zeros((n_groups, 3))
    for group in range(n_groups):
        extents[group, 0], extents[group, 1] = np.inf, -np.inf
    for row, group in enumerate(codes):
        extents[group, 0] = min(extents[group, 0], values[row])
        extents[group, 1] = max(extents[group, 1], values[row])
        extents[group, 2] += weights[row] * values[row]
    return extents


@kernel
def dealt_sums(cuts: Ints, hands: Indices, n_hands: int, terms: Floats) -> Floats2:
    """(runs, hands) sums of `terms`, for the runs of rows between `cuts`, by each row's hand."""
    sums = np.zeros((len(cuts) - 1, n_hands))
    for run in range(len(cuts) - 1):
        for row in range(np.uint64(cuts[run]), np.uint64(cuts[run + 1])):
            sums[run, hands[row]] += terms[row]
    return sums


@kernel
def lorenz_area(ordered: Floats, weights: Floats, amounts: Floats) -> float:
    """The area under the running amount against the running weight, straight across ties."""
    area = before = tied_weight = tied_amount = 0.0
    for row in range(len(ordered)):
        tied_weight += weights[row]
        tied_amount += amounts[row]
        if row + 1 == len(ordered) or ordered[row + 1] != ordered[row]:
            area += tied_weight * (before + tied_amount / 2)
            before += tied_amount
            tied_weight = tied_amount = 0.0
    return area


@kernel
def two_way_sums(
    first: Counts, n_first: int, second: Counts, n_second: int, terms: Floats
) -> Floats2:
    """(levels of the first, levels of the second) sums of `terms` by the levels of two fields."""
    sums = np.zeros((n_first, n_second))
    for row in range(len(terms)):
        sums[first[row], second[row]] += terms[row]
    return sums
