"""The raw output of mixtures of two rows, for games that are played through a link.

A coalition's players take their values from the explained row, and the others from the background
row. One walk of a tree serves every coalition, as it forks only where the two rows part.
"""

from typing import Any

import numpy as np

from forest_lens.arrays import Bytes, Floats2, Floats3, Floats4, Indices, Ints, Ints2, Nodes, Out
from forest_lens.kernels.compiler import inline, kernel
from forest_lens.kernels.routing import child_for


@inline
def _sum_over_subsets(table: Out[Floats2]) -> None:
    flat, step = table.reshape(-1), table.shape[1]
    while step < len(flat):
        for start in range(0, len(flat), 2 * step):
            for place in range(np.uint64(start), np.uint64(start + step)):
                flat[place + np.uint64(step)] += flat[place]
        step *= 2


@inline
def _add_term(
    table: Out[Floats2], inside: int, outside: int, first: int, value: Floats2, leaf: Any
) -> None:
    """Add a leaf's Moebius transform: it needs the players `inside`, and none of `outside`."""
    subset = outside
    while True:
        sign, bits = 1.0, subset
        while bits:
            sign, bits = -sign, bits & (bits - 1)
        for column in range(value.shape[1]):
            table[inside | subset, first + column] += sign * value[leaf, column]
        if subset == 0:
            return
        subset = (subset - 1) & outside


@kernel
def every_coalition(
    nodes: Nodes,
    sets: Bytes,
    roots: Indices,
    value: Floats2,
    first_output: Indices,
    max_depth: int,
    player_of: Ints,
    explained: Floats2,
    background: Floats2,
    raw: Out[Floats3],
) -> None:
    """Fill `raw` (pairs, coalitions, outputs), which is zero. A coalition has a bit a player."""
    pending = np.empty((max_depth + 1, 3), np.int64)
    for pair in range(len(raw)):
        x, z, table = explained[pair], background[pair], raw[pair]
        for tree in range(len(roots)):
            index, inside, outside, top = np.int64(roots[tree]), 0, 0, 0
            while True:
                node = nodes[index]
                if node.left == index:
                    _add_term(table, inside, outside, first_output[tree], value, index)
                    if top == 0:
                        break
                    top -= 1
                    index, inside, outside = pending[top, 0], pending[top, 1], pending[top, 2]
                    continue
                own = child_for(node, x[node.feature], sets, False)
                other = child_for(node, z[node.feature], sets, False)
                bit = 1 << player_of[node.feature]
                forks = (own != other) & ((inside | outside) & bit == 0)
                pending[top, 0], pending[top, 1], pending[top, 2] = other, inside, outside | bit
                top, inside = top + forks, inside | bit * forks
                index = np.int64(other if outside & bit else own)
        _sum_over_subsets(table)


@kernel
def along_orders(
    nodes: Nodes,
    sets: Bytes,
    roots: Indices,
    value: Floats2,
    first_output: Indices,
    max_depth: int,
    player_of: Ints,
    explained: Floats2,
    background: Floats2,
    turns: Ints2,
    steps: Out[Floats4],
) -> None:
    """Add to `steps` (pairs, orders, players + 2, outputs) the rise in the raw output at each turn.

    `turns` (pairs x orders, players) says when each player joins, from 1. Step 0 is the output
    of the empty coalition, and the last step is scratch.
    """
    pending = np.empty((max_depth + 1, 3), np.int64)
    n_orders, end = steps.shape[1], steps.shape[2] - 1
    for tree in range(len(roots)):
        first = first_output[tree]
        for chain in range(len(turns)):
            pair, order = divmod(chain, n_orders)
            index, low, high, top = np.int64(roots[tree]), 0, end, 0
            while True:
                node = nodes[index]
                if node.left == index:
                    for column in range(value.shape[1]):
                        steps[pair, order, low, first + column] += value[index, column]
                        steps[pair, order, high, first + column] -= value[index, column]
                    if top == 0:
                        break
                    top -= 1
                    index, low, high = pending[top, 0], pending[top, 1], pending[top, 2]
                    continue
                own = child_for(node, explained[pair, node.feature], sets, False)
                other = child_for(node, background[pair, node.feature], sets, False)
                turn = turns[chain, player_of[node.feature]]
                forks = (own != other) & (low < turn) & (turn < high)
                pending[top, 0], pending[top, 1], pending[top, 2] = other, low, turn
                top, low = top + forks, turn if forks else low
                index = np.int64(own if turn <= low else other)
