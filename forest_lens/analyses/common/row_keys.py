"""A hash of each row, as a sum over columns, so that a column can be taken out or shuffled."""

import numpy as np
import pandas as pd

from forest_lens.arrays import Floats, Floats2, Masks


def column_keys(column: Floats, position: int) -> Masks:
    bits = np.where(np.isnan(column), np.nan, column + 0.0).view(np.uint64)
    keys: Masks = pd.util.hash_array(bits ^ np.uint64(0x9E3779B97F4A7C15 * (position + 1) % 2**64))
    return keys


def row_keys(matrix: Floats2) -> Masks:
    """(rows) equal for rows with equal values."""
    keys = np.zeros(len(matrix), np.uint64)
    for position, column in enumerate(matrix.T):
        keys += column_keys(column, position)
    return keys
