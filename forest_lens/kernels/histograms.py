"""Sums by the band of every field at once, for the search of rules."""

import numpy as np

from forest_lens.arrays import Counts2, Floats, Floats3, Ints
from forest_lens.kernels.compiler import kernel


@kernel
def band_sums(
    codes: Counts2, n_codes: int, rows: Ints, amounts: Floats, weights: Floats
) -> Floats3:
    """(fields, codes, 3) the amount, the weight and the number of the chosen `rows`."""
    sums = np.zeros((codes.shape[1], n_codes, 3))
    for row in rows:
        amount, weight = amounts[row], weights[row]
        for field in range(codes.shape[1]):
            code = codes[row, field]
            sums[field, code, 0] += amount
            sums[field, code, 1] += weight
            sums[field, code, 2] += 1.0
    return sums
