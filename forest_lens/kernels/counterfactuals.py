"""The cheapest change of up to three features that takes a row past a goal, by branch and bound.

Each feature that may change has a run of options, whose costs fall to a least and then rise. For a
set of features, a box is a range of options on each. A box is dropped if it is dearer than the
best change so far, or if the best leaf of every tree within it would still fall short. A small box
is evaluated in full, from a difference array. Any other is halved.

Option 0 changes nothing and costs nothing. It fills the sides of a set of fewer than three.
"""

from typing import Any, NamedTuple

import numpy as np

from forest_lens.arrays import Bytes, Floats, Floats2, Ints, Ints2, Nodes, Out
from forest_lens.kernels.compiler import helper, inline, kernel
from forest_lens.kernels.routing import child_for

SIDES = 3
_MAX_CELLS, _MAX_LEAVES, _MAX_HALVINGS = 8192, 100_000, 128
#: Stands for the number of leaves of a box whose leaves have not been listed.
_UNLISTED = -1


class Score(NamedTuple):
    """A quantity that rises with each of some sums of leaves: the first, or a softmax's log odds.

    A term is one column of one tree's values, times a factor.
    """

    nodes: Nodes
    sets: Bytes
    value: Floats2
    max_depth: int
    terms: Ints2  # (terms, 3) the root, the column, and the sum that it adds to
    factors: Floats  # (terms)
    sign: float  # 1 if the other sums are the negated scores of rival classes, and else -1


class Options(NamedTuple):
    """What one row's features may become. A lever is a feature's run of options."""

    codes: Floats  # (options) as the trees read them; ascending within a numeric lever
    costs: Floats  # (options)
    levers: Ints2  # (levers, 4) the feature, its first option, the end, and the cheapest


class _Leaves(NamedTuple):
    boxes: Ints2  # (leaves, 7) three starts, three ends, and the term
    heights: Floats  # (leaves)
    order: Ints  # (leaves) a box's own leaves come first
    pending: Ints2  # (depths, 7) a box, and a node


@inline
def _score(sums: Floats, sign: float) -> Any:
    if len(sums) == 1:
        return sums[0]
    rivals = 0.0
    for other in range(1, len(sums)):
        rivals += np.exp(-sign * sums[other] - sign * sums[0])
    return -sign * np.log(rivals)


@inline
def _copy(source: Any, target: Any, count: int) -> None:
    for place in range(count):
        target[place] = source[place]


@inline
def _run_end(node: Any, sets: Bytes, codes: Floats, low: int, high: int) -> int:
    """The first option after `low` that goes the other way, or `high`."""
    if node.level_set:
        child, end = child_for(node, codes[low], sets, False), low + 1
        while end < high and child_for(node, codes[end], sets, False) == child:
            end += 1
        return end
    if codes[low] > node.threshold or codes[high - 1] <= node.threshold:
        return high
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if codes[middle] <= node.threshold else (low, middle)
    return high


@helper
def _list_leaves(
    score: Score, codes: Floats, row: Floats, side_of: Ints, box: Ints, leaves: _Leaves
) -> tuple[int, int]:
    """List the leaves that meet `box`. Return their number, or `_UNLISTED`, and the work done."""
    count, work, pending = 0, 0, leaves.pending
    for term in range(len(score.terms)):
        _copy(box, pending[0], 2 * SIDES)
        index, top = score.terms[term, 0], 0
        while top >= 0:
            node, work = score.nodes[index], work + 4
            if node.left == index:
                if count == len(leaves.heights):
                    return _UNLISTED, work
                _copy(pending[top], leaves.boxes[count], 2 * SIDES)
                leaves.boxes[count, 6], leaves.order[count] = term, count
                height = score.value[index, score.terms[term, 1]]
                leaves.heights[count], count = score.factors[term] * height, count + 1
                top -= 1
                index = pending[top, 6]
                continue
            side, x = side_of[node.feature], row[node.feature]
            if side >= 0:
                low, high = pending[top, side], pending[top, SIDES + side]
                x, end = codes[low], _run_end(node, score.sets, codes, low, high)
                if end < high:  # The rest of the range comes back to this node.
                    _copy(pending[top], pending[top + 1], 2 * SIDES)
                    pending[top, side], pending[top, 6], top = end, index, top + 1
                    pending[top, SIDES + side] = end
            index = np.int64(child_for(node, x, score.sets, False))
    return count, work


@helper
def _narrow(
    score: Score, box: Ints, count: int, leaves: _Leaves, sums: Out[Floats], best: Out[Floats]
) -> int:
    """Keep the leaves that cover part of `box`, with each term's highest in `best`.

    Those that cover all of it go into `sums`.
    """
    kept = 0
    for term in range(len(best)):
        best[term] = -np.inf
    for place in range(count):
        leaf = leaves.order[place]
        own, meets, covers = leaves.boxes[leaf], True, True
        for side in range(SIDES):
            meets &= (own[side] < box[SIDES + side]) & (box[side] < own[SIDES + side])
            covers &= (own[side] <= box[side]) & (box[SIDES + side] <= own[SIDES + side])
        if covers:
            sums[score.terms[own[6], 2]] += leaves.heights[leaf]
        elif meets:
            best[own[6]] = max(best[own[6]], leaves.heights[leaf])
            leaves.order[place], leaves.order[kept] = leaves.order[kept], leaf
            kept += 1
    return kept


@helper
def _afford(options: Options, chosen: Ints, box: Out[Ints], limit: float, near: Out[Ints]) -> bool:
    """Shrink `box` to what can cost less than `limit`, if any can; `near` is its cheapest cell."""
    costs, least = options.costs, 0.0
    for side in range(SIDES):
        near[side] = min(max(options.levers[chosen[side], 3], box[side]), box[SIDES + side] - 1)
        least += costs[near[side]]
    if not least < limit:
        return False
    for end in range(2 * SIDES):
        side = end % SIDES
        spare, inside = limit - least + costs[near[side]], near[side]
        outside = box[end] - (end < SIDES)
        while abs(outside - inside) > 1:
            middle = (inside + outside) >> 1
            inside, outside = (middle, outside) if costs[middle] <= spare else (inside, middle)
        box[end] = outside + (end < SIDES)
    return True


@helper
def _fill(
    score: Score, box: Ints, count: int, leaves: _Leaves, sums: Floats, cells: Out[Floats2]
) -> None:
    """Give each cell of `box` its sums."""
    tall, wide, deep = box[3] - box[0], box[4] - box[1], box[5] - box[2]
    for cell in range(tall * wide * deep):
        for slot in range(len(sums)):
            cells[cell, slot] = sums[slot] if cell == 0 else 0.0
    for place in range(count):
        leaf = leaves.order[place]
        own = leaves.boxes[leaf]
        slot, height = score.terms[own[6], 2], leaves.heights[leaf]
        for a in range(1 + (own[3] < box[3])):
            i = max(own[3 * a] - box[0], 0)
            for b in range(1 + (own[4] < box[4])):
                j = max(own[1 + 3 * b] - box[1], 0)
                for c in range(1 + (own[5] < box[5])):
                    cell = (i * wide + j) * deep + max(own[2 + 3 * c] - box[2], 0)
                    cells[cell, slot] += -height if (a + b + c) & 1 else height
    for step, length in ((1, deep), (deep, wide), (deep * wide, tall)):
        for start in range(0, tall * wide * deep * (length > 1), step * length):
            for cell in range(start + step, start + step * length):
                for slot in range(len(sums)):
                    cells[cell, slot] += cells[cell - step, slot]


@helper
def _cheapest_cell(
    box: Ints, cells: Floats2, costs: Floats, sign: float, goal: float, limit: float, found: Ints
) -> float:
    cell = 0
    for i in range(box[0], box[3]):
        for j in range(box[1], box[4]):
            for k in range(box[2], box[5]):
                cost = costs[i] + costs[j] + costs[k]
                if cost < limit and _score(cells[cell], sign) > goal:
                    limit, found[0], found[1], found[2] = cost, i, j, k
                cell += 1
    return limit


@inline
def _halve(boxes: Out[Ints2], top: int, near: Ints) -> None:
    """Cut the box at `top` across its longest side, with the cheaper half above it."""
    box, side = boxes[top], 0
    for other in range(1, SIDES):
        if box[SIDES + other] - box[other] > box[SIDES + side] - box[side]:
            side = other
    _copy(box, boxes[top + 1], 7)
    middle = (box[side] + box[SIDES + side]) >> 1
    lower, upper = (top + 1, top) if near[side] < middle else (top, top + 1)
    boxes[lower, SIDES + side] = boxes[upper, side] = middle


@inline
def _new_leaves(n_terms: int, max_depth: int) -> _Leaves:
    room = _MAX_LEAVES + n_terms
    boxes, pending = np.empty((room, 7), np.int64), np.empty((max_depth + 2, 7), np.int64)
    return _Leaves(boxes, np.empty(room), np.empty(room, np.int64), pending)


@inline
def _bound(score: Score, sums: Floats, best: Floats, room: Out[Floats]) -> Any:
    """The score if every term had its best leaf."""
    _copy(sums, room, len(sums))
    for term in range(len(best)):
        room[score.terms[term, 2]] += best[term] if best[term] > -np.inf else 0.0
    return _score(room, score.sign)


@kernel
def cheapest_change(
    nodes: Nodes,
    sets: Bytes,
    value: Floats2,
    max_depth: int,
    terms: Ints2,
    factors: Floats,
    sign: float,
    codes: Floats,
    costs: Floats,
    levers: Ints2,
    row: Floats,
    start: Floats,
    goal: float,
    feature_sets: Ints2,
    allowance: float,
    found: Out[Ints],
) -> bool:
    """Put in `found` the cheapest three options that score over `goal`, if any do.

    A `Score` and `Options` come first, field by field. `start` holds the sums before any tree, and
    `feature_sets` three levers each. Of equal changes the first is kept. Returns whether the
    search ended within its `allowance` of steps.
    """
    score = Score(nodes, sets, value, max_depth, terms, factors, sign)
    options, leaves = Options(codes, costs, levers), _new_leaves(len(terms), max_depth)
    boxes, sums = np.empty((_MAX_HALVINGS, 7), np.int64), np.empty((_MAX_HALVINGS, len(start)))
    cells, best = np.empty((_MAX_CELLS, len(start))), np.empty(len(score.terms))
    side_of, near = np.empty(len(row) + 1, np.int64), np.empty(SIDES, np.int64)
    limit = np.inf
    for chosen in feature_sets:
        side_of[:] = -1
        for side in range(SIDES):
            lever = options.levers[chosen[side]]
            side_of[lever[0]], boxes[0, side], boxes[0, SIDES + side] = side, lever[1], lever[2]
        boxes[0, 6], top = _UNLISTED, 0
        _copy(start, sums[0], len(start))
        while top >= 0:
            box, top = boxes[top], top - 1
            if not _afford(options, chosen, box, limit, near):
                continue
            if allowance < 0:
                return False
            if box[6] == _UNLISTED:
                box[6], work = _list_leaves(score, options.codes, row, side_of, box, leaves)
                allowance -= work
            own = sums[top + 1]
            if box[6] != _UNLISTED:
                allowance -= 4 * box[6] + 2 * len(best)
                box[6] = _narrow(score, box, box[6], leaves, own, best)
                if not _bound(score, own, best, cells[0]) > goal:
                    continue
                size = (box[3] - box[0]) * (box[4] - box[1]) * (box[5] - box[2])
                if size <= min(64 + 8 * box[6], _MAX_CELLS):
                    allowance -= 4 * size * len(own)
                    _fill(score, box, box[6], leaves, own, cells)
                    limit = _cheapest_cell(box, cells, costs, sign, goal, limit, found)
                    continue
            _halve(boxes, top + 1, near)
            _copy(own, sums[top + 2], len(own))
            top += 2
    return True
