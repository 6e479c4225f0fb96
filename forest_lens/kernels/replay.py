"""Training rows sent down the trees again."""

import numpy as np

from forest_lens.kernels.compiler import kernel
from forest_lens.kernels.routing import find_leaves
from forest_lens.kernels.types import Bytes, Counts2, Floats, Floats2, Indices, Nodes


@kernel
def count_misplaced(
    nodes: Nodes,
    sets: Bytes,
    starts: Indices,
    size: Indices,
    matrix: Floats2,
    plain: bool,
    bags: Counts2,
    weights: Floats,
) -> Floats:
    """How far the in-bag rows of each leaf are from its `size`, summed over the trees.

    Returns two totals: counting every in-bag row, and counting only those of positive weight.
    `bags` is (trees, rows), or empty if every tree saw every row.
    """
    misplaced = np.zeros(2)
    leaves = np.empty(len(matrix), np.uint32)
    for tree in range(len(starts) - 1):
        root = starts[tree]
        find_leaves(nodes, sets, root, matrix, plain, leaves)
        arrived = np.zeros((starts[tree + 1] - root, 2), np.int64)
        for row in range(len(matrix)):
            drawn = len(bags) == 0 or bags[tree, row] > 0
            arrived[leaves[row] - root, 0] += drawn
            arrived[leaves[row] - root, 1] += drawn & (weights[row] > 0)
        for index in range(root, starts[tree + 1]):
            is_leaf = nodes[index].left == index
            for way in range(2):
                misplaced[way] += is_leaf * abs(arrived[index - root, way] - size[index])
    return misplaced
