"""Rows built to land on and beside a forest's thresholds."""

import numpy as np

from forest_lens.arrays import Bytes, Floats2, Indices2, Nodes, Out
from forest_lens.kernels.compiler import kernel
from forest_lens.kernels.routing import child_for


@kernel
def place_on_thresholds(
    nodes: Nodes, sets: Bytes, roots: Indices2, choice: Floats2, matrix: Out[Floats2]
) -> None:
    """Walk each row down its `roots` (rows, walks), moving it to the edge of the splits it meets.

    A feature is moved once, at the first finite threshold on it, so earlier splits stay on the
    path. `choice` (rows, features) below 0.4 puts it on the threshold, below 0.8 on the next
    number above, and otherwise leaves it alone.
    """
    for row in range(len(matrix)):
        settled = np.zeros(matrix.shape[1], np.bool_)
        for root in roots[row]:
            index = root
            while nodes[index].left != index:
                node = nodes[index]
                feature = node.feature
                if not settled[feature] and np.isfinite(node.threshold):
                    if choice[row, feature] < 0.4:
                        matrix[row, feature] = node.threshold
                    elif choice[row, feature] < 0.8:
                        matrix[row, feature] = np.nextafter(node.threshold, np.inf)
                settled[feature] = True
                index = child_for(node, matrix[row, feature], sets, False)
