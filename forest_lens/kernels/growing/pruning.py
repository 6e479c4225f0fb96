"""Cost-complexity pruning."""

import numpy as np

from forest_lens.arrays import Flags, Floats, Nodes
from forest_lens.kernels.compiler import kernel


@kernel
def splits_worth_keeping(nodes: Nodes, gain: Floats, price: float) -> Flags:
    """(nodes) the splits of the smallest subtree with the least impurity plus `price` a leaf."""
    profit = np.zeros(len(nodes))
    for index in range(len(nodes) - 1, -1, -1):
        left = nodes[index].left
        if left != index:
            profit[index] = max(gain[index] - price + profit[left] + profit[left + 1], 0.0)
    kept = np.zeros(len(nodes), np.bool_)
    for index in range(len(nodes)):
        left = nodes[index].left
        kept[index] = profit[index] > 0
        if left != index and not kept[index]:
            profit[left] = profit[left + 1] = 0.0
    return kept
