"""The rows that share leaves with a row, and their weights.

The members of leaf `node` are `members[firsts[node] : firsts[node + 1]]`, with their `shares`.
`leaves` is (rows, trees), and `votes` (rows, trees) is each tree's part in the row's weights.
"""

from typing import Any

import numpy as np

from forest_lens.arrays import Floats, Floats2, Indices, Indices2, Ints, Ints2, Out
from forest_lens.kernels.compiler import helper, inline, kernel


@kernel
def list_members(
    leaves: Indices,
    weights: Floats,
    root: int,
    sizes: Out[Ints],
    members: Out[Indices],
    shares: Out[Floats],
) -> None:
    """Sort one tree's rows of positive weight by leaf, each with its share of the leaf's weight.

    `sizes` (the tree's nodes) starts at zero and receives the number of members.
    """
    cover = np.zeros(len(sizes))
    for row in range(len(leaves)):
        sizes[leaves[row] - root] += weights[row] > 0
        cover[leaves[row] - root] += weights[row]
    place = np.zeros(len(sizes), np.int64)
    for node in range(1, len(sizes)):
        place[node] = place[node - 1] + sizes[node - 1]
    for row in range(len(leaves)):
        if weights[row] > 0:
            node = leaves[row] - root
            members[place[node]] = row
            shares[place[node]] = weights[row] / cover[node]
            place[node] += 1


@helper
def _gather(
    leaves: Indices, votes: Floats, firsts: Ints, members: Indices, shares: Floats, scratch: Any
) -> int:
    """Sum one row's weights into `weight`, list who has any in `met`, and return their number.

    Without `shares`, every member of a leaf gets the tree's whole vote.
    """
    weight, met, starts, stops = scratch
    # Reading all the bounds first lets their cache misses overlap.
    for tree in range(len(leaves)):
        starts[tree] = firsts[leaves[tree]]
        stops[tree] = firsts[leaves[tree] + 1] if votes[tree] > 0 else 0
    # So does touching each leaf's members. The sum goes to a spare slot, to keep it from being cut.
    touched = 0.0
    for tree in range(len(leaves)):
        first = min(starts[tree], np.uint64(len(members) - 1))
        touched += members[first] + (shares[first] if len(shares) else 0.0)
    met[-1] = touched > 0
    count = np.uint64(0)
    for tree in range(len(leaves)):
        vote = votes[tree]
        for place in range(starts[tree], stops[tree]):
            member = members[place]
            met[count] = member
            count += np.uint64(weight[member] == 0)
            weight[member] += vote * shares[place] if len(shares) else vote
    return int(count)


@helper
def _scratch(n_members: int, n_trees: int) -> Any:
    bounds = np.empty((2, n_trees), np.uint64)
    return np.zeros(n_members), np.empty(n_members + 1, np.uint32), bounds[0], bounds[1]


@kernel
def weighted_quantiles(
    leaves: Indices2,
    votes: Floats2,
    firsts: Ints,
    members: Indices,
    shares: Floats,
    order: Indices,
    rank: Indices,
    levels: Floats,
) -> Ints2:
    """(rows, levels) the first member, in `order`, at which the weights add up to each level.

    `rank` is the inverse of `order`. Weights are binned by rank, so no row needs a sort.
    """
    shift = np.uint32(np.log2(len(order)) / 2)
    bins = np.zeros((len(order) >> shift) + 1)
    found = np.zeros((len(leaves), len(levels)), np.int64)
    scratch = _scratch(len(order), leaves.shape[1])
    weight, met = scratch[0], scratch[1]
    for row in range(len(leaves)):
        count, total = _gather(leaves[row], votes[row], firsts, members, shares, scratch), 0.0
        for member in met[:count]:
            bins[rank[member] >> shift] += weight[member]
            total += weight[member]
        for column in range(len(levels)):
            left, bin_ = levels[column] * total * (1 - 1e-12), 0
            while bin_ + 1 < len(bins) and bins[bin_] < left:
                left -= bins[bin_]
                bin_ += 1
            position = min(bin_ << int(shift), len(order) - 1)
            while position + 1 < len(order) and weight[order[position]] < left:
                left -= weight[order[position]]
                position += 1
            found[row, column] = order[position]
        bins[:] = 0.0
        for member in met[:count]:
            weight[member] = 0.0
    return found


@inline
def _is_lighter(weight: Floats, member: Any, other: Any) -> Any:
    """Of equal weights, the later row's counts as the lighter."""
    return (weight[member] < weight[other]) | ((weight[member] == weight[other]) & (member > other))


@helper
def _sink(heap: Out[Indices], size: int, place: int, weight: Floats) -> None:
    """Restore a heap whose lightest member is first, after a change at `place`."""
    member = heap[place]
    while 2 * place + 1 < size:
        child = 2 * place + 1
        child += child + 1 < size and _is_lighter(weight, heap[child + 1], heap[child])
        if not _is_lighter(weight, heap[child], member):
            break
        heap[place], place = heap[child], child
    heap[place] = member


@helper
def _bring_heaviest_forward(met: Out[Indices], k: int, weight: Floats) -> None:
    """Reorder `met` so that it starts with its `k` heaviest, in descending order."""
    for place in range(k // 2, -1, -1):
        _sink(met, k, place, weight)
    least = weight[met[0]]
    for place in range(k, len(met)):
        if weight[met[place]] >= least and _is_lighter(weight, met[0], met[place]):
            met[0], met[place] = met[place], met[0]
            _sink(met, k, 0, weight)
            least = weight[met[0]]
    for size in range(k - 1, 0, -1):
        met[0], met[size] = met[size], met[0]
        _sink(met, size, 0, weight)


@kernel
def heaviest_members(
    leaves: Indices2,
    votes: Floats2,
    firsts: Ints,
    members: Indices,
    shares: Floats,
    n_members: int,
    as_member: Ints,
    kinds: Ints,
    importance: Floats,
    best: Out[Ints2],
    heaviest: Out[Floats2],
    counts: Out[Ints],
    closeness: Out[Floats],
) -> None:
    """Pack each row's `counts` top members end to end into `best` and `heaviest` (rows, k).

    `as_member` (rows) is each row's number as a member, or is empty for other rows. A member is no
    neighbour of itself, and its `closeness` is the sum of `importance` (members) times squared
    weight over the others of its `kinds` (members).
    """
    scratch = _scratch(n_members, leaves.shape[1])
    weight, met, end = scratch[0], scratch[1], 0
    packed_members, packed_weights = best.ravel(), heaviest.ravel()
    for row in range(len(leaves)):
        count = _gather(leaves[row], votes[row], firsts, members, shares, scratch)
        if len(as_member):
            weight[as_member[row]], kind, squares = 0.0, kinds[as_member[row]], 0.0
            for member in met[:count]:
                squares += (kinds[member] == kind) * importance[member] * weight[member] ** 2
            closeness[row] = squares
        counts[row] = min(best.shape[1], count - (len(as_member) > 0))
        if counts[row]:
            _bring_heaviest_forward(met[:count], counts[row], weight)
        for member in met[: counts[row]]:
            packed_members[end], packed_weights[end] = member, weight[member]
            end += 1
        for member in met[:count]:
            weight[member] = 0.0
