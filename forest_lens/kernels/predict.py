"""Leaves and their sums."""

import numpy as np

from forest_lens.kernels.compiler import kernel
from forest_lens.kernels.routing import find_leaves, rows_together
from forest_lens.kernels.types import Bytes, Counts2, Floats2, Indices, Indices2, Nodes


@kernel
def reached_leaves(
    nodes: Nodes, sets: Bytes, roots: Indices, matrix: Floats2, plain: bool
) -> Indices2:
    """The leaf that each row reaches in each tree: (trees, rows)."""
    leaves = np.empty((len(roots), len(matrix)), np.uint32)
    size = rows_together(nodes, matrix)
    for start in range(0, len(matrix), size):
        batch = matrix[start : start + size]
        for tree in range(len(roots)):
            find_leaves(nodes, sets, roots[tree], batch, plain, leaves[tree][start : start + size])
    return leaves


@kernel
def sum_leaves(
    nodes: Nodes,
    sets: Bytes,
    roots: Indices,
    value: Floats2,
    first_output: Indices,
    n_outputs: int,
    matrix: Floats2,
    plain: bool,
    bags: Counts2,
) -> Floats2:
    """The sum of the reached leaves' values: (rows, outputs).

    `bags` is (trees, rows), and a tree skips the rows in its bag; or it is empty.
    """
    total = np.zeros((len(matrix), n_outputs))
    size = rows_together(nodes, matrix)
    reached = np.empty(min(size, len(matrix)), np.uint32)
    for start in range(0, len(matrix), size):
        batch, sums = matrix[start : start + size], total[start : start + size]
        leaves = reached[: len(batch)]
        for tree in range(len(roots)):
            find_leaves(nodes, sets, roots[tree], batch, plain, leaves)
            first, width = first_output[tree], value.shape[1]
            if width == 1 and len(bags) == 0:  # The commonest case, without its inner loop.
                for row in range(len(batch)):
                    sums[row, first] += value[leaves[row], 0]
                continue
            for row in range(len(batch)):
                counted = len(bags) == 0 or bags[tree, np.uint64(start + row)] == 0
                for column in range(width):
                    sums[row, np.uint32(first + column)] += counted * value[leaves[row], column]
    return total
