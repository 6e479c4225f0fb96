"""The raw output of mixtures of two rows, for games that are played through a link.

A coalition's players take their values from the explained row, and the others from the background
row. One walk of a tree serves every coalition, as it forks only where the two rows part.
"""

from typing import Any

import numpy as np

from forest_lens.arrays import (
    Bytes,
    Floats,
    Floats2,
    Floats3,
    Floats4,
    Indices,
    Indices2,
    Ints,
    Ints2,
    Nodes,
    Out,
)
from forest_lens.kernels.compiler import inline, kernel
from forest_lens.kernels.routing import child_for

_TREES_TOGETHER = 16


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
    player_of: Ints,
    explained: Floats2,
    background: Floats2,
    max_depth: int,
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


@inline
def _reach_leaves(
    nodes: Nodes,
    sets: Bytes,
    x: Floats,
    z: Floats,
    plain: bool,
    turn_of: Indices,
    n_roots: int,
    queue: Out[Indices2],
    reached: Out[Indices2],
) -> int:
    """Follow the first `n_roots` of `queue` to the leaves, and return how many are `reached`.

    An entry is a node, the first turn at which it is reached, the end of those turns, and its
    tree's first output. The queue is a ring. Its entries do not wait for each other, and nothing
    branches on the data, so the processor overlaps them.
    """
    head, tail, count = np.uint64(0), np.uint64(n_roots), np.uint64(0)
    ring = np.uint64(len(queue) - 1)
    while head < tail:
        at, head = head & ring, head + np.uint64(1)
        index, low, high, first = queue[at, 0], queue[at, 1], queue[at, 2], queue[at, 3]
        node = nodes[index]
        own = child_for(node, x[node.feature], sets, plain)
        other = child_for(node, z[node.feature], sets, plain)
        turn, is_leaf = turn_of[node.feature], node.left == index
        parting = min(max(turn, low), high) if own != other else low
        _put(reached, count, index, low, high, first)
        count += np.uint64(is_leaf)
        _put(queue, tail & ring, other, low, parting, first)
        tail += np.uint64(low < parting)
        _put(queue, tail & ring, own, parting, high, first)
        tail += np.uint64((parting < high) & (not is_leaf))
    return int(count)


@inline
def _put(entries: Out[Indices2], at: Any, index: Any, low: Any, high: Any, first: Any) -> None:
    entries[at, 0], entries[at, 1], entries[at, 2], entries[at, 3] = index, low, high, first


@kernel
def along_orders(
    nodes: Nodes,
    sets: Bytes,
    roots: Indices,
    value: Floats2,
    first_output: Indices,
    player_of: Ints,
    explained: Floats2,
    background: Floats2,
    plain: bool,
    turns: Ints2,
    steps: Out[Floats4],
) -> None:
    """Add to `steps` (pairs, orders, players + 2, outputs) the rise in the raw output at each turn.

    `turns` (pairs x orders, players) says when each player joins, from 1. Step 0 is the output
    of the empty coalition, and the last step is scratch.
    """
    n_orders, end = steps.shape[1], steps.shape[2] - 1
    # A tree's entries share out the turns, so it has at most `end` of them at a time.
    room = 2 ** int(np.ceil(np.log2(_TREES_TOGETHER * end + 2)))
    queue, reached = np.empty((room, 4), np.uint32), np.empty((room, 4), np.uint32)
    turn_of = np.empty(len(player_of), np.uint32)
    for start in range(0, len(roots), _TREES_TOGETHER):
        n_roots = min(_TREES_TOGETHER, len(roots) - start)
        for chain in range(len(turns)):
            pair, order = divmod(chain, n_orders)
            x, z, own = explained[pair], background[pair], steps[pair, order]
            for feature in range(len(turn_of)):
                turn_of[feature] = turns[chain, player_of[feature]]
            for tree in range(start, start + n_roots):
                _put(queue, tree - start, roots[tree], 0, end, first_output[tree])
            if plain:  # Constants let the compiler drop what is not needed.
                count = _reach_leaves(nodes, sets, x, z, True, turn_of, n_roots, queue, reached)
            else:
                count = _reach_leaves(nodes, sets, x, z, False, turn_of, n_roots, queue, reached)
            for column in range(np.uint64(value.shape[1])):
                for place in range(count):
                    height, output = value[reached[place, 0], column], reached[place, 3] + column
                    own[reached[place, 1], output] += height
                    own[reached[place, 2], output] -= height
