"""One CART tree, grown by recursive binary splitting.

The tree is grown on ranks: a numeric split holds the greatest rank that goes left, and two rows
whose values lie on either side of it. The caller allocates every array.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from forest_lens.kernels import ordering, screening, splitting
from forest_lens.kernels.compiler import Kernel
from forest_lens.kernels.machine import borrowing, pasted
from forest_lens.kernels.ordering import Entries, Lists, Words
from forest_lens.kernels.routing import goes_right
from forest_lens.kernels.splitting import Classes, Levels, Parent, best_cut
from forest_lens.kernels.types import Bytes, Floats, Floats2, Indices, Ints, Layout, Nodes, Out

#: What is asked of a tree. `least_weight` and `least_gain` are shares of the root's cover.
#: `allows_zero` is whether a Poisson child may have a total of zero.
RULES = np.dtype(
    [
        *[(name, "i8") for name in ("criterion", "n_labels", "max_features", "max_depth")],
        *[(name, "i8") for name in ("max_leaves", "least_split", "least_leaf", "allows_zero")],
        *[(name, "f8") for name in ("least_weight", "least_gain")],
    ]
)
#: `missing` is the rank of a missing value, above all others. `set_bytes` is 0 for a number.
FEATURE = np.dtype([("missing", "i8"), ("set_bytes", "i8"), ("complete", "i8")])
#: A node's rows are `size` long from `start`, and `n_left` of them go left. `below` and `above`
#: are rows with the values on either side of a numeric split.
FACTS = np.dtype(
    [("cover", "f8"), ("gain", "f8")]
    + [(name, "u4") for name in ("start", "size", "n_left", "depth", "below", "above")]
)
Rules = Annotated[NDArray[Any], Layout(RULES, 1)]
Features = Annotated[NDArray[Any], Layout(FEATURE, 1)]
Facts = Annotated[NDArray[Any], Layout(FACTS, 1)]
Ranks = Annotated[NDArray[np.int32], Layout(np.int32, 2)]


class _Search(NamedTuple):
    """Everything that the search for a split reads, and its scratch space."""

    ranks: Ranks
    features: Features
    shuffled: Ints
    lists: Lists
    classes: Classes
    levels: Levels
    level_keys: Ints
    buckets: Entries
    screened: Ints


def _grow_tree(
    ranks: Ranks,
    features: Features,
    target: Floats,
    weights: Floats,
    settings: Rules,
    seed: int,
    rows: Out[Indices],
    nodes: Out[Nodes],
    facts: Out[Facts],
    value: Out[Floats2],
    sets: Out[Bytes],
    frontier: Out[Ints],
    shuffled: Out[Ints],
    entries: Out[Entries],
    labels: Out[Words],
    node_ranks: Out[Words],
    slots: Out[Words],
    keys: Out[Ints],
    spare: Out[Ints],
    counters: Out[Words],
    classes: Out[Classes],
    levels: Out[Levels],
    level_keys: Out[Ints],
    buckets: Out[Entries],
    screened: Out[Ints],
) -> tuple[int, int]:
    """Grow a tree on `rows`, and return how much of `nodes` and of `sets` it fills.

    `ranks` is (features, all rows). `target` and `weights` are (all rows), and a class is a whole
    number. `value` is (nodes, labels). The arguments from `frontier` on are scratch space, and
    `shuffled` starts as the features' positions.
    """
    rules, lists = settings[0], Lists(entries, labels, node_ranks, slots, keys, spare, counters)
    search = _Search(
        ranks, features, shuffled, lists, classes, levels, level_keys, buckets, screened
    )
    facts[0].start, facts[0].size, facts[0].depth = 0, len(rows), 0
    n_examined, n_nodes, n_bytes, n_waiting = np.int64(0), 1, np.int64(1), np.int64(0)
    while True:
        for index in range(n_examined, n_nodes):
            node, fact = nodes[index], facts[index]
            own = rows[fact.start : fact.start + fact.size]
            parent = _describe(own, target, weights, rules, facts, index, value, lists, classes)
            if _may_split(parent, fact, rules):
                seed = _next_random(seed)
                _choose_split(own, parent, rules, seed, search, node, fact, sets, n_bytes)
            if fact.gain >= rules.least_gain * facts[0].cover * (1 - 1e-12):
                feature = features[node.feature]
                _partition(own, ranks[node.feature], feature, node, fact, sets, spare)
                n_bytes += feature.set_bytes
                _enqueue(frontier, n_waiting, index, facts, rules.max_leaves > 0)
                n_waiting += 1
            else:
                _make_leaf(node, fact, index)
        if n_waiting == 0 or n_nodes == 2 * rules.max_leaves - 1:
            break
        n_waiting -= 1
        _add_children(nodes, facts, frontier[n_waiting], n_nodes)
        n_examined, n_nodes = n_nodes, n_nodes + 2
    for waiting in range(n_waiting):
        _make_leaf(nodes[frontier[waiting]], facts[frontier[waiting]], frontier[waiting])
    return n_nodes, n_bytes


grow_tree = Kernel(_grow_tree, _nrt=False)


@pasted
def _describe(
    rows: Indices,
    target: Floats,
    weights: Floats,
    rules: Any,
    facts: Facts,
    index: int,
    value: Floats2,
    lists: Lists,
    classes: Classes,
) -> Parent:
    """Record a node's cover and value, and list its rows in `entries`. A pure node has no noise."""
    entries = lists.entries[: len(rows)]
    weight, mean, noise = _list_rows(rows, target, weights, entries)
    squares = 0.0
    facts[index].cover, facts[index].gain, value[index, 0] = weight, -1.0, mean
    if rules.n_labels > 1:
        for position in range(len(rows)):
            lists.labels[position] = target[rows[position]]
        squares, noise = _share_out(entries, lists.labels, weight, rules, classes, value[index])
    return Parent(
        rules.criterion, rules.n_labels, len(rows), weight, mean, squares, noise / weight,
        rules.least_leaf, splitting.least_weight(weight, rules.least_weight * facts[0].cover),
        -np.inf if rules.allows_zero else splitting.least_weight(mean * weight, 0.0),
    )  # fmt: skip


@borrowing
def _list_rows(
    rows: Indices, target: Floats, weights: Floats, entries: Entries
) -> tuple[float, float, float]:
    """Fill `entries`. Returns the weight, the mean, and `Parent.noise` times the weight."""
    # Distances from one of the targets keep their digits under a large offset, and are exactly
    # zero in a pure node.
    first, weight, total = target[rows[0]], 0.0, 0.0
    for position in range(len(rows)):
        entry, row = entries[position], rows[position]
        own_weight, distance = weights[row], target[row] - first
        entry.weight, entry.amount = own_weight, distance
        weight += own_weight
        total += own_weight * distance
    shift, noise = total / weight, 0.0
    for position in range(len(rows)):
        entry = entries[position]
        distance = entry.amount - shift
        amount = entry.weight * distance
        entry.count, entry.amount, entry.squares = 1.0, amount, amount * distance
        noise += amount * amount
    return weight, first + shift, noise


@borrowing
def _share_out(
    entries: Entries, labels: Words, weight: float, rules: Any, classes: Classes, shares: Floats
) -> tuple[float, float]:
    """Fill in the class shares. Returns `Parent.squares`, and `Parent.noise` times the weight."""
    for label in range(len(classes)):
        shares[label] = 0.0
    squared_weight, squares, purity = 0.0, 0.0, 0.0
    for position in range(len(entries)):
        entry = entries[position]
        shares[np.uint32(labels[position])] += entry.weight
        squared_weight += entry.weight * entry.weight
    for label in range(len(classes)):
        own = classes[label]
        own.share = shares[label] = shares[label] / weight
        own.scale = 1 / own.share if rules.criterion == splitting.ENTROPY and own.share > 0 else 1.0
        squares += own.scale * own.share * own.share
        purity += own.share * own.share
    return squares, squared_weight * (1 - purity)


@borrowing
def _may_split(parent: Parent, fact: Any, rules: Any) -> Any:
    large = parent.count >= rules.least_split and parent.weight >= 2 * parent.least_weight
    return large and fact.depth < rules.max_depth and parent.noise > 0


@borrowing
def _next_random(state: int) -> int:
    """Knuth's 64-bit linear congruential generator, whose high half is random enough."""
    return int(np.int64(np.uint64(state) * np.uint64(6364136223846793005) + np.uint64(1)))


@pasted
def _choose_split(
    rows: Indices,
    parent: Parent,
    rules: Any,
    seed: int,
    search: _Search,
    node: Any,
    fact: Any,
    sets: Bytes,
    n_bytes: int,
) -> None:
    """Write the best split among randomly drawn features into `node` and `fact`.

    The draw goes on past `max_features` until some feature varies and is better than chance.
    """
    shuffled, lists, n_rows = search.shuffled, search.lists, len(rows)
    best, assured, offered, seed = -np.inf, 0.0, False, seed ^ (seed >> 29)
    n_drawn, n_screened, n_revisited = 0, 0, 0
    may_screen = parent.n_labels == 1 and n_rows >= screening.LEAST_ROWS
    while True:
        drawing = n_drawn < (rules.max_features if offered else len(shuffled))
        window, buckets = (
            (0, 0),
            search.buckets[screening.N_SLOTS * (n_screened if drawing else n_revisited) :],
        )
        if drawing:
            seed = _next_random(seed)
            pick = n_drawn + (((seed >> 32) & 0xFFFFFFFF) * (len(shuffled) - n_drawn) >> 32)
            position, shuffled[pick] = shuffled[pick], shuffled[n_drawn]
            shuffled[n_drawn] = position
            n_drawn += 1
        elif n_revisited < n_screened:
            position, has_missing = (
                search.screened[n_revisited] >> 1,
                search.screened[n_revisited] & 1,
            )
            n_revisited += 1
            window = screening.find_window(buckets, parent, has_missing > 0, max(best, assured))
            if window[0] > window[1]:
                continue
        else:
            return
        feature = search.features[position]
        least, most = ordering.gather_ranks(search.ranks[position], rows, lists.ranks)
        if least == most:
            continue
        offered |= feature.set_bytes == 0
        if not drawing:
            n_keys = screening.order_window(lists, n_rows, least, most, buckets, window)
        elif (
            may_screen
            and feature.set_bytes == 0
            and most - least > 2 * screening.count_buckets(n_rows)
        ):
            screening.fill_buckets(lists, n_rows, least, most, buckets)
            assured = best_cut(lists.keys, buckets, lists.labels, parent, search.classes, assured)[
                0
            ]
            search.screened[n_screened] = position << 1 | (most == feature.missing)
            n_screened += 1
            continue
        elif (most - least + 1) * parent.n_labels <= n_rows:
            n_keys = ordering.merge_ties(lists, n_rows, least, most, parent.n_labels)
        else:
            n_keys = n_rows
            for at in range(n_rows):
                lists.keys[at] = np.int64(lists.ranks[at]) << 32 | at
            ordering.sort_keys(lists.keys[:n_rows], most - least, lists.spare, lists.counters)
        if feature.set_bytes:
            bits = sets[n_bytes : n_bytes + feature.set_bytes]
            score, real = _try_levels(
                n_keys, feature.missing, parent, search, best, node, fact, bits
            )
            offered |= real > 0
        else:
            score = _try_cuts(n_keys, feature.missing, parent, search, best, node, fact)
        if score > best:
            best, node.feature = score, position
            node.level_set = n_bytes if feature.set_bytes else 0


@pasted
def _try_cuts(
    n_keys: int, missing: int, parent: Parent, search: _Search, best: float, node: Any, fact: Any
) -> float:
    """Keep a number's best threshold if it beats `best`, with missing values on either side."""
    lists = search.lists
    keys = lists.keys[:n_keys]
    has_missing = keys[n_keys - 1] >> 32 == missing
    for missing_left in range(1 + has_missing):
        if missing_left:
            splitting.put_missing_first(keys, lists.spare, missing)
            keys = lists.spare[:n_keys]
        gain, n_left, left_weight = best_cut(
            keys, lists.entries, lists.labels, parent, search.classes, best
        )
        if n_left:
            best = fact.gain = gain
            node.threshold, fact.above = keys[n_left - 1] >> 32, keys[n_left] >> 32
            node.missing_left = missing_left > 0 if has_missing else 2 * left_weight > parent.weight
            if node.threshold == missing or fact.above == missing:  # They alone go right.
                node.threshold, fact.above, node.missing_left = missing - 1, missing, False
    return best


@pasted
def _try_levels(
    n_keys: int,
    missing: int,
    parent: Parent,
    search: _Search,
    best: float,
    node: Any,
    fact: Any,
    bits: Bytes,
) -> tuple[float, float]:
    """Keep a category's best set of levels if the real part of its gain beats `best`.

    Returns the better score, and the share of the gain that is real.
    """
    lists, classes = search.lists, search.classes
    n_levels, real = splitting.score_levels(
        lists.keys[:n_keys], lists.entries, lists.labels, parent, classes, search.levels
    )
    if real <= 0 <= best:
        return best, real
    splitting.order_levels(search.levels[:n_levels], lists, search.level_keys)
    keys = lists.spare[:n_keys]
    to_beat = best / real if real > 0 else -np.inf
    gain, n_left, left_weight = best_cut(
        keys, lists.entries, lists.labels, parent, classes, to_beat
    )
    if n_left == 0 or gain * real <= best:
        return best, real
    heavier = 2 * left_weight > parent.weight
    node.missing_left = splitting.write_level_set(keys, n_left, heavier, missing, bits)
    node.threshold, fact.gain = np.nan, gain
    return gain * real, real


@borrowing
def _partition(
    rows: Indices, column: Words, feature: Any, node: Any, fact: Any, sets: Bytes, spare: Ints
) -> None:
    """Move the rows that go left to the front, in their order, and find the split's neighbours.

    `fact.above` comes as a rank and leaves as a row.
    """
    threshold, next_rank, below, above = node.threshold, fact.above, rows[0], rows[0]
    plain, missing = node.level_set == 0 and feature.complete > 0, feature.missing
    for position in range(len(rows)):
        row = rows[position]
        rank = column[row]
        if plain:
            right = goes_right(node, float(rank), sets, True)
        else:
            right = goes_right(node, np.nan if rank == missing else float(rank), sets, False)
        spare[position] = np.int64(row) << 1 | right
        below = row if rank == threshold else below
        above = row if rank == next_rank else above
    n_left, n_right = 0, 0
    for position in range(len(rows)):
        marked = spare[position]
        rows[np.uint32(n_left)] = spare[np.uint32(n_right)] = marked >> 1
        n_left += 1 - (marked & 1)
        n_right += marked & 1
    for position in range(n_right):
        rows[np.uint32(n_left + position)] = spare[position]
    fact.n_left, fact.below, fact.above = n_left, below, above


@borrowing
def _enqueue(frontier: Ints, n_waiting: int, index: int, facts: Facts, best_first: bool) -> None:
    """Add a split to those that wait for children. The last is taken first."""
    place = n_waiting
    while best_first and place > 0 and facts[frontier[place - 1]].gain >= facts[index].gain:
        frontier[place] = frontier[place - 1]
        place -= 1
    frontier[place] = index


@borrowing
def _add_children(nodes: Nodes, facts: Facts, index: int, first: int) -> None:
    fact, left, right = facts[index], facts[first], facts[first + 1]
    nodes[index].left = first
    left.start, left.size = fact.start, fact.n_left
    right.start, right.size = fact.start + fact.n_left, fact.size - fact.n_left
    left.depth = right.depth = fact.depth + 1


@borrowing
def _make_leaf(node: Any, fact: Any, index: int) -> None:
    node.left, node.feature, node.level_set = index, 0, 0
    node.threshold, node.missing_left, fact.gain = np.inf, True, 0.0
