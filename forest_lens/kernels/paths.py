"""What happens along the path from the root to a row's leaf."""

import numpy as np

from forest_lens.kernels.compiler import inline, kernel
from forest_lens.kernels.routing import LANES, child_for, rows_together
from forest_lens.kernels.types import Bytes, Floats, Floats2, Floats3, Indices, Nodes, Out


@inline
def _credit_steps(
    nodes: Nodes,
    sets: Bytes,
    value: Floats2,
    width: int,
    first_output: int,
    matrix: Floats2,
    plain: bool,
    at: Out[Indices],
    credit: Out[Floats3],
) -> None:
    moved = True
    while moved:
        moved = False
        for row in range(len(at)):
            index = at[row]
            node = nodes[index]
            child = child_for(node, matrix[row, node.feature], sets, plain)
            for column in range(width):
                change = value[child, column] - value[index, column]
                credit[row, node.feature, np.uint32(first_output + column)] += change
            moved |= child != index
            at[row] = child


@kernel
def path_contributions(
    nodes: Nodes,
    sets: Bytes,
    roots: Indices,
    value: Floats2,
    first_output: Indices,
    matrix: Floats2,
    plain: bool,
    credit: Out[Floats3],
) -> None:
    """Add the change in value at each split passed to `credit` (rows, features, outputs)."""
    lanes = np.empty(LANES, np.uint32)
    width, size = value.shape[1], rows_together(nodes, matrix)
    for batch in range(0, len(matrix), size):
        for tree in range(len(roots)):
            first = first_output[tree]
            for start in range(batch, min(batch + size, len(matrix)), LANES):
                at, rows, out = lanes[: len(matrix) - start], matrix[start:], credit[start:]
                at[:] = roots[tree]
                if plain and width == 1:  # Constants let the compiler drop the inner loop.
                    _credit_steps(nodes, sets, value, 1, first, rows, True, at, out)
                else:
                    _credit_steps(nodes, sets, value, width, first, rows, plain, at, out)


@kernel
def nodes_passed(nodes: Nodes, sets: Bytes, roots: Indices, row: Floats, most: int) -> Indices:
    """Every node on one row's paths, tree after tree. There are no more than `most`."""
    passed = np.empty(most, np.uint32)
    count = 0
    for index in roots:
        while True:
            passed[count] = index
            count += 1
            node = nodes[index]
            if node.left == index:
                break
            index = child_for(node, row[node.feature], sets, False)
    return passed[:count]
