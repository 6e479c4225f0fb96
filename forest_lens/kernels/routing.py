"""The one routing rule, and the walk that sends rows to their leaves.

`plain` promises that no value is missing and no split is categorical, which leaves a single
comparison. Both forms are free of branches that depend on the data.
"""

from typing import Any

import numpy as np

from forest_lens.kernels.compiler import helper, inline
from forest_lens.kernels.types import Bytes, Floats2, Indices, Nodes, Out

#: Rows that advance together, so that their memory reads overlap.
LANES = 16


@inline
def goes_right(node: Any, x: float, sets: Bytes, plain: bool) -> Any:
    """Whether the value `x` of the node's feature goes to the right child. False at a leaf."""
    if plain:
        return x > node.threshold
    present = x == x
    # Numeric nodes point at the empty set, and categorical ones have a NaN threshold.
    level = np.uint32(x if (node.level_set > 0) & present else 0.0)
    in_set = (sets[node.level_set + (level >> np.uint32(3))] >> (level & np.uint32(7))) & 1
    left = (x <= node.threshold) | (present & (in_set != 0)) | ((not present) & node.missing_left)
    return not left


@inline
def child_for(node: Any, x: float, sets: Bytes, plain: bool) -> Any:
    """The index of the child that `x` goes to. A leaf is its own child."""
    return np.uint32(node.left + np.uint32(goes_right(node, x, sets, plain)))


@inline
def _advance(
    nodes: Nodes, sets: Bytes, matrix: Floats2, plain: bool, n_rows: int, at: Out[Indices]
) -> None:
    """Move each of the first `n_rows` rows of `matrix` down from node `at[row]` to a leaf."""
    # Children come after their parents, so the sum of the positions grows until all are leaves.
    before, after = np.uint64(1), np.uint64(0)
    while after != before:
        before, after = after, np.uint64(0)
        for row in range(n_rows):
            node = nodes[at[row]]
            child = child_for(node, matrix[row, node.feature], sets, plain)
            at[row] = child
            after += child


@helper
def find_leaves(
    nodes: Nodes, sets: Bytes, root: Any, matrix: Floats2, plain: bool, leaves: Out[Indices]
) -> None:
    """Fill `leaves` (rows) with the leaf that each row of `matrix` reaches from `root`."""
    leaves[:] = root
    for start in range(0, len(matrix), LANES):
        rows, at = matrix[start:], leaves[start:]
        if plain and len(rows) >= LANES:  # Constants let the compiler unroll the lanes.
            _advance(nodes, sets, rows, True, LANES, at)
        else:
            _advance(nodes, sets, rows, plain, min(len(rows), LANES), at)
