"""Small trees, taken node by node over a block of rows whose values are single bytes.

A byte is a value's rank among its feature's thresholds, or eight bits that each say whether its
level is outside one set. Every split is then `byte & mask > rank`, which a processor works out for
dozens of rows in one instruction. `core.ranked.RankedTrees` describes the arrays.
"""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from forest_lens.arrays import (
    Bytes,
    Floats,
    Floats2,
    Floats3,
    Floats4,
    Indices,
    Ints,
    Ints2,
    Layout,
    Masks,
    Nodes,
    Out,
)
from forest_lens.kernels.compiler import helper, inline, kernel
from forest_lens.kernels.lanes import trailing_zeros

#: A feature's thresholds are `size` long from `start`, and its byte columns end at `end`. A
#: category has no thresholds, and `missing` is where its tables keep the missing value.
SOURCE = np.dtype([(name, np.uint32) for name in ("feature", "start", "size", "missing", "end")])
TEST = np.dtype([("column", np.uint32), ("mask", np.uint8), ("rank", np.uint8)], align=True)
Sources = Annotated[NDArray[Any], Layout(SOURCE, 1)]
Tests = Annotated[NDArray[Any], Layout(TEST, 1)]

BLOCK = 512
_BIT_BLOCK = 2048
_WORDS, _BYTES = _BIT_BLOCK // 64, _BIT_BLOCK // 8


@helper
def _fill_columns(
    sources: Sources,
    thresholds: Floats,
    table_starts: Indices,
    tables: Bytes,
    matrix: Floats2,
    columns: Any,
) -> None:
    """Write the bytes of a block of rows into `columns` (byte columns, rows)."""
    n_rows, first = len(matrix), 0
    values, index = np.empty(n_rows), np.empty(n_rows, np.uint32)
    for source in sources:
        for row in range(n_rows):
            values[row] = matrix[row, source.feature]
        if source.size:
            # A binary search, one step for all the rows at a time, so that none waits on memory.
            edges, step = thresholds[source.start :], np.uint32(source.size // 2)
            index[:] = 0
            while step:
                for row in range(n_rows):
                    edge = edges[np.uint32(index[row] + step - np.uint32(1))]
                    index[row] += step if edge < values[row] else np.uint32(0)
                step = np.uint32(step // 2)
        else:
            for row in range(n_rows):
                index[row] = np.uint32(values[row] if values[row] >= 0 else 0.0)
        for row in range(n_rows):
            index[row] = source.missing if values[row] != values[row] else index[row]
        for column in range(first, source.end):
            table, written = tables[table_starts[column] :], columns[column]
            for row in range(n_rows):
                written[row] = table[index[row]]
        first = source.end


@inline
def _split(test: Any, columns: Any, here: Any, left: Any, at: Any) -> None:
    """Move the rows that are `at` the node `here` to its children."""
    column, mask, rank = columns[test.column], test.mask, test.rank
    for row in range(BLOCK):
        child = np.uint8(left + np.uint8(np.uint8(column[row] & mask) > rank))
        at[row] = child if at[row] == here else at[row]


@inline
def _split_level(test: Any, columns: Any, at: Any) -> None:
    """Move every row one level down an oblivious tree. `at` numbers the nodes of a level."""
    column, mask, rank = columns[test.column], test.mask, test.rank
    for row in range(BLOCK):
        at[row] = np.uint8(at[row] + at[row] + np.uint8(np.uint8(column[row] & mask) > rank))


@helper
def _route(
    nodes: Nodes, tests: Tests, test_of: Indices, root: Any, depth: int, columns: Any, at: Any
) -> None:
    """Leave in `at` each row's leaf in the one tree that `nodes` holds.

    It is counted from the root or, if the tree is oblivious and has a `depth`, from the first leaf.
    """
    at[:] = 0
    for level in range(depth):
        _split_level(tests[test_of[2**level - 1]], columns, at)
    for number in range(0 if depth else len(nodes)):
        left = nodes[number].left - root
        if left != number:
            _split(tests[test_of[number]], columns, np.uint8(number), np.uint8(left), at)


@kernel
def sum_leaves(
    sources: Sources,
    thresholds: Floats,
    table_starts: Indices,
    tables: Bytes,
    tests: Tests,
    test_of: Indices,
    oblivious_depth: Ints,
    nodes: Nodes,
    starts: Indices,
    value_by_column: Floats2,
    first_output: Indices,
    n_outputs: int,
    matrix: Floats2,
) -> Floats2:
    """(rows, outputs) as `predict.sum_leaves`, to the last bit. Values are (width, nodes)."""
    total = np.empty((len(matrix), n_outputs))
    columns = np.zeros((len(table_starts), BLOCK), np.uint8)
    at, sums = np.empty(BLOCK, np.uint8), np.empty((n_outputs, BLOCK))
    for start in range(0, len(matrix), BLOCK):
        block = matrix[start : start + BLOCK]
        _fill_columns(sources, thresholds, table_starts, tables, block, columns)
        sums[:] = 0.0
        for tree in range(len(starts) - 1):
            root, depth = np.int64(starts[tree]), oblivious_depth[tree]
            _route(nodes[root : starts[tree + 1]], tests, test_of[root:], root, depth, columns, at)
            for column in range(len(value_by_column)):
                value = value_by_column[column, root + 2**depth - 1 :]
                added_to = sums[first_output[tree] + column]
                for row in range(BLOCK):
                    added_to[row] += value[at[row]]
        for row in range(len(block)):
            for output in range(n_outputs):
                total[start + row, output] = sums[output, row]
    return total


@inline
def _below_group(
    nodes: Nodes, root: Any, group_of: Indices, group: int, entry: Any, redone: Any
) -> int:
    """List in `redone` the splits at or below one on the group, and count them.

    `entry` gets, for each node, the first such split on the way to it, or else the node itself.
    """
    count, entry[0] = 0, 0
    for number in range(len(nodes)):
        left = nodes[number].left - root
        if left == number:
            continue
        if entry[number] != number or group_of[nodes[number].feature] == group:
            entry[left] = entry[left + 1] = entry[number]
            redone[count] = number
            count += 1
        else:
            entry[left], entry[left + 1] = left, left + 1
    return count


@inline
def _add_changes(value: Floats, before: Floats, at: Any, leaf: Any, sums: Any) -> None:
    # Few rows move unless the feature matters, so they are passed over eight at a time.
    moved, stayed = at.view(np.uint64), leaf.view(np.uint64)
    for word in range(BLOCK // 8):
        if moved[word] != stayed[word]:
            for lane in range(8):
                row = np.uint32(8 * word + lane)
                sums[row] += value[at[row]] - before[row]


@kernel
def changes(
    sources: Sources,
    thresholds: Floats,
    table_starts: Indices,
    tables: Bytes,
    tests: Tests,
    test_of: Indices,
    oblivious_depth: Ints,
    nodes: Nodes,
    starts: Indices,
    value_by_column: Floats2,
    first_output: Indices,
    versions: Floats3,
    group_of: Indices,
    sums: Out[Floats4],
) -> None:
    """Add to `sums` (groups, repeats, outputs, `BLOCK`) what `permutation.changes` would.

    `versions` is (1 + repeats, at most `BLOCK` rows, features): the rows, then their other values.
    """
    columns = np.zeros((len(versions), len(table_starts), BLOCK), np.uint8)
    for version in range(len(versions)):
        _fill_columns(
            sources, thresholds, table_starts, tables, versions[version], columns[version]
        )
    leaf, start, at = (
        np.empty(BLOCK, np.uint8),
        np.empty(BLOCK, np.uint8),
        np.empty(BLOCK, np.uint8),
    )
    entry, redone = np.empty(2 * BLOCK, np.uint16), np.empty(BLOCK, np.int64)
    before, last_tree = np.empty((len(value_by_column), BLOCK)), np.full(len(sums), -1)
    for tree in range(len(starts) - 1):
        root, depth = np.int64(starts[tree]), oblivious_depth[tree]
        tree_nodes, value = (
            nodes[root : starts[tree + 1]],
            value_by_column[:, root + 2**depth - 1 :],
        )
        _route(tree_nodes, tests, test_of[root:], root, depth, columns[0], leaf)
        for column in range(len(value)):
            for row in range(BLOCK):
                before[column, row] = value[column, leaf[row]]
        for number in range(len(tree_nodes)):
            group = group_of[tree_nodes[number].feature]
            if tree_nodes[number].left == root + number or last_tree[group] == tree:
                continue
            last_tree[group], n_redone = tree, 0
            start[:] = 0
            if not depth:
                n_redone = _below_group(tree_nodes, root, group_of, group, entry, redone)
                for row in range(BLOCK):
                    start[row] = entry[leaf[row]]
            for repeat in range(len(versions) - 1):
                for row in range(BLOCK):
                    at[row] = start[row]
                for step in range(depth + n_redone):
                    split = 2**step - 1 if depth else redone[step]
                    node, test = tree_nodes[split], tests[test_of[root + split]]
                    given = columns[1 + repeat if group_of[node.feature] == group else 0]
                    if depth:
                        _split_level(test, given, at)
                    else:
                        _split(test, given, np.uint8(split), np.uint8(node.left - root), at)
                for column in range(len(value)):
                    added_to = sums[group, repeat, first_output[tree] + column]
                    leaves = value_by_column[column, root + 2**depth - 1 :]
                    _add_changes(leaves, before[column], at, leaf, added_to)


@inline
def _popcount(word: np.uint64) -> np.uint64:
    """The number of set bits, written as the compiler recognises it."""
    word -= (word >> np.uint64(1)) & np.uint64(0x5555555555555555)
    pairs = np.uint64(0x3333333333333333)
    word = (word & pairs) + ((word >> np.uint64(2)) & pairs)
    word = (word + (word >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return (word * np.uint64(0x0101010101010101)) >> np.uint64(56)


@inline
def _pack(column: Any, mask: Any, rank: Any, bits: Any) -> None:
    """Set a bit for each row that goes right. The bits' order is the same for every test."""
    bits[:] = 0
    for bit in range(8):
        part, flag = column[bit * _BYTES :], np.uint8(1 << bit)
        for row in range(_BYTES):
            bits[row] |= flag if np.uint8(part[row] & mask) > rank else np.uint8(0)


@kernel
def count_near_misses(
    sources: Sources,
    thresholds: Floats,
    table_starts: Indices,
    tables: Bytes,
    tests: Tests,
    turn_starts: Ints,
    turns: Ints2,
    matrix: Floats2,
) -> Ints:
    """How many rows reach each leaf, and how many would but for a single feature.

    `turns` is (turns, 3): the test, whether it must go right, and the feature, for each turn on
    the way to each leaf, in order of feature. Those of a leaf begin at its `turn_starts`. The
    result has an entry for each turn, set at the last turn on each feature, and then one a leaf.
    """
    counts = np.zeros(len(turns) + len(turn_starts) - 1, np.int64)
    columns = np.zeros((len(table_starts), _BIT_BLOCK), np.uint8)
    right = np.empty((len(tests) + 1, _WORDS), np.uint64)
    fails = np.empty((np.diff(turn_starts).max() + 1, _WORDS), np.uint64)
    once, twice = np.empty(_WORDS, np.uint64), np.empty(_WORDS, np.uint64)
    for start in range(0, len(matrix), _BIT_BLOCK):
        block = matrix[start : start + _BIT_BLOCK]
        _fill_columns(sources, thresholds, table_starts, tables, block, columns)
        for number, test in enumerate(tests):
            _pack(columns[test.column], test.mask, test.rank, right[number].view(np.uint8))
        spare = (np.arange(_BIT_BLOCK) >= len(block)).astype(np.uint8)
        _pack(spare, np.uint8(1), np.uint8(0), right[len(tests)].view(np.uint8))
        for leaf in range(len(turn_starts) - 1):
            first, end = turn_starts[leaf], turn_starts[leaf + 1]
            for word in range(_WORDS):  # A short block's spare rows count as failing twice.
                once[word] = twice[word] = right[len(tests), word]
                fails[0, word] = 0
            for turn in range(first, end):
                test, flip, place = turns[turn, 0], np.uint64(-turns[turn, 1]), turn - first
                if turn + 1 < end and turns[turn + 1, 2] == turns[turn, 2]:
                    for word in range(_WORDS):
                        fails[place + 1, word] = fails[place, word] | (right[test, word] ^ flip)
                        fails[place, word] = 0
                    continue
                for word in range(_WORDS):
                    failed = fails[place, word] | (right[test, word] ^ flip)
                    twice[word] |= once[word] & failed
                    once[word] |= failed
                    fails[place, word], fails[place + 1, word] = failed, 0
            for turn in range(first, end):
                count = np.uint64(0)
                for word in range(_WORDS):
                    count += _popcount(fails[turn - first, word] & ~twice[word])
                counts[turn] += count
            count = np.uint64(0)
            for word in range(_WORDS):
                count += _popcount(~once[word])
            counts[len(turns) + leaf] += count
    return counts


@kernel
def add_runs(points: Masks, slot: Ints, output: Ints, amount: Floats, steps: Out[Floats3]) -> None:
    """Add each `amount` where a run of its `points` starts, and take it off where that ends.

    `steps` is (slots, points + 1, outputs).
    """
    for entry in range(len(points)):
        edges, change = points[entry] ^ (points[entry] << np.uint64(1)), amount[entry]
        while edges:
            steps[slot[entry], trailing_zeros(edges), output[entry]] += change
            edges, change = edges & (edges - np.uint64(1)), -change
